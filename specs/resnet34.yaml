description: ResNet-34.
source: He et al. 2015, Deep Residual Learning for Image Recognition (arXiv:1512.03385)
extends: resnet18
params: {depths: [3, 4, 6, 3]}
