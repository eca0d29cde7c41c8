description: Skip2Net-50 for CIFAR-10, with a 3x3 stem and no pool.
source: Huang Yingcong and Meng Fanyang, Skip2Net
extends: skip2net50
input: [3, 32, 32]
params: {classes: 10}
edits:
  - {replace: stem, with: {conv_bn: {out: 64, kernel: 3}}}

train:   # SGD with momentum, the starting rate and the flips are inherited.
  epochs: 200
  batch_size: 128
  weight_decay: 5e-4
  step_epochs: 60
  step_factor: 0.2
  crop_area: 1
  crop_padding: 4
