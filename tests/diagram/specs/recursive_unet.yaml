description: pix2pix's generator, from a block that calls itself.
input: [3, 64, 64]
blocks:
  level:
    params: {depth: required}
    layers:
      - concat:
          - identity
          - - conv_bn: {out: 2 * $channels, kernel: 4, stride: 2, padding: 1, act: leaky_relu}
            - {level: $depth - 1, when: $depth > 1}
            - conv_transpose: {out: $in_channels, kernel: 4, stride: 2, padding: 1}
            - batch_norm
            - relu
layers:
  - conv: {out: 16, kernel: 3, padding: 1}
  - level: 4
  - conv: {out: 3, kernel: 3, padding: 1}
  - tanh
