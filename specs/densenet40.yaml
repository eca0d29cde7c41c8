description: DenseNet-40 for CIFAR-10, without bottlenecks or compression.
source: Huang et al. 2016, Densely Connected Convolutional Networks (arXiv:1608.06993)
extends: densenet121
input: [3, 32, 32]
params:
  classes: 10
  depth: 40
  per_stage: ($depth - 4) / (6 if $bottleneck else 3)
  depths: [$per_stage, $per_stage, $per_stage]
  growth: 12
  stem_width: 16
  bottleneck: false
  compression: 1
edits:
  - {replace: stem, with: {conv: {out: $stem_width, kernel: 3, padding: same, bias: false}}}
