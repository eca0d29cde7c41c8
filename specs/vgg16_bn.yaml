description: VGG-16 with a BatchNorm after each convolution.
source: Simonyan and Zisserman 2014, Very Deep Convolutional Networks (arXiv:1409.1556)
extends: vgg16
params: {batch_norm: true}
