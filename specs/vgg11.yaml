description: VGG-11 (configuration A).
source: Simonyan and Zisserman 2014, Very Deep Convolutional Networks (arXiv:1409.1556)
extends: vgg16
params: {depths: [1, 1, 2, 2, 2]}
