description: ResNet-50 with channel and spatial attention in each block.
source: "Woo et al. 2018, CBAM: Convolutional Block Attention Module (arXiv:1807.06521)"
extends: resnet50
params: {reduction: 16}
edits:
  - {in: bottleneck, after: expand, insert: {cbam: {reduction: $reduction}}}
