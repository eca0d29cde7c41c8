description: ResNet-50 with squeeze-and-excitation in each block.
source: Hu et al. 2017, Squeeze-and-Excitation Networks (arXiv:1709.01507)
extends: resnet50
params: {reduction: 16}
edits:
  - {in: bottleneck, after: expand, insert: {se: {reduction: $reduction}}}
