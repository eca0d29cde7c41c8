description: ResNet-101.
source: He et al. 2015, Deep Residual Learning for Image Recognition (arXiv:1512.03385)
extends: resnet50
params: {depths: [3, 4, 23, 3]}
