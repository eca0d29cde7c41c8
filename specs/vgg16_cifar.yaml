description: VGG-16 for CIFAR-10.
source: Simonyan and Zisserman 2014, Very Deep Convolutional Networks (arXiv:1409.1556)
extends: vgg16
input: [3, 32, 32]
params: {classes: 10}
edits:
  - remove: adaptive_avg_pool
