description: The DCGAN generator, which turns 100 random numbers into a 64x64 image.
source: Radford et al. 2015, Unsupervised Representation Learning with Deep Convolutional GANs (arXiv:1511.06434)
input: [100]
params: {width: 64, colors: 3, doublings: 3}   # The paper's figure has a width of 128.
defaults:
  conv_transpose: {kernel: 4, bias: false, init: trunc_normal}

layers:
  - reshape: [$channels, 1, 1]
  - name: project
    layers: [conv_transpose: {out: $width * 2 ** $doublings}, batch_norm, relu]
  - name: up
    repeat: $doublings
    layers: [conv_transpose: {out: $channels / 2, stride: 2, padding: 1}, batch_norm, relu]
  - {name: picture, conv_transpose: {out: $colors, stride: 2, padding: 1}}
  - tanh
