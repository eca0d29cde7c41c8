description: Res2Net at an eighth of its width, with three stages of two blocks, for Fashion-MNIST.
extends: res2net50_cifar
input: [1, 28, 28]
params: {depths: [2, 2, 2, 0], widths: [8, 16, 32, 64], base_width: 32}
edits:
  - {replace: stem, with: [conv_bn: {out: 16, kernel: 3}, max_pool: 2]}
train: {subset: 20000, epochs: 4, batch_size: 64, schedule: cosine, warmup_epochs: 0.5, crop_padding: 0}
