description: Inception v3 with squeeze-and-excitation on its last feature map.
source: Hu et al. 2017, Squeeze-and-Excitation Networks (arXiv:1709.01507)
extends: inception_v3
params: {reduction: 16}
edits:
  - {after: stage_c, insert: {se: {reduction: $reduction}}}
