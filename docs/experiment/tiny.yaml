description: A Res2Net of two stages with two blocks each, for Fashion-MNIST.
extends: res2net50_cifar
input: [1, 28, 28]
params: {depths: [2, 2, 0, 0], widths: [8, 16, 32, 64], base_width: 48}
edits:
  - {replace: stem, with: [conv_bn: {out: 16, kernel: 3, stride: 2}, max_pool: 2]}
train: {subset: 6000, epochs: 3, batch_size: 64, schedule: cosine, warmup_epochs: 0.5, crop_padding: 0}
