description: Fits a ResNet to CIFAR-10, with a 3x3 stem, no pool, and the usual recipe.
input: [3, 32, 32]
params: {classes: 10}
edits:
  - {replace: stem, with: {conv_bn: {out: round(64 * $width_mult), kernel: 3}}}

train:
  epochs: 200
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 5e-4
  schedule: step
  step_epochs: 60
  step_factor: 0.2
  crop_area: 1
  crop_padding: 4
  flip: true
