description: DenseNet-BC-100 for CIFAR-10.
source: Huang et al. 2016, Densely Connected Convolutional Networks (arXiv:1608.06993)
extends: densenet40
params: {depth: 100, stem_width: 2 * $growth, bottleneck: true, compression: 0.5}
