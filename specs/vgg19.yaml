description: VGG-19 (configuration E).
source: Simonyan and Zisserman 2014, Very Deep Convolutional Networks (arXiv:1409.1556)
extends: vgg16
params: {depths: [2, 2, 4, 4, 4]}
