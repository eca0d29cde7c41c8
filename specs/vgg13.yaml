description: VGG-13 (configuration B).
source: Simonyan and Zisserman 2014, Very Deep Convolutional Networks (arXiv:1409.1556)
extends: vgg16
params: {depths: [2, 2, 2, 2, 2]}
