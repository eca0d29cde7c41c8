description: DenseNet-201.
source: Huang et al. 2016, Densely Connected Convolutional Networks (arXiv:1608.06993)
extends: densenet121
params: {depths: [6, 12, 48, 32]}
