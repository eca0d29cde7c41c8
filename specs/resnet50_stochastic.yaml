description: ResNet-50 with stochastic depth, which drops later blocks more often in training.
source: Huang et al. 2016, Deep Networks with Stochastic Depth (arXiv:1603.09382)
extends: resnet50
params: {last_drop: 0.5}   # The chance of a drop grows linearly, up to this in the last block.
edits:
  - {in: bottleneck, after: expand, insert: {drop_path: $last_drop * ($run + 1) / $runs}}
