description: ResNeXt-50 (32 x 4d), ResNet-50 with grouped 3x3s.
source: Xie et al. 2016, Aggregated Residual Transformations for Deep Neural Networks (arXiv:1611.05431)
extends: resnet50
params: {cardinality: 32, base_width: 4}
