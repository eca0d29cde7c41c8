description: Inception v1 as torchvision has it, with BatchNorm and no LRN.
source: Szegedy et al. 2014, Going Deeper with Convolutions (arXiv:1409.4842)
extends: inception_v1
params: {dropout: 0.2}
defaults:
  batch_norm: {eps: 1e-3}

edits:
  - in: conv_relu
    replace: conv
    with: {conv: {out: $out, kernel: $kernel, stride: $stride, padding: same, bias: false}}
  - {in: conv_relu, after: conv, insert: batch_norm}
  - {in: inception, replace: 5x5.conv_relu_2, with: {conv_relu: {out: $out5, kernel: 3}}}   # Not 5, in torchvision.
  - {in: auxiliary, replace: avg_pool, with: {adaptive_avg_pool: 4}}
  - {remove: stem.norm1}
  - {remove: stem.norm2}
  - {replace: pool4, with: {max_pool: 2}}
