description: Inception-ResNet v1, whose Inception blocks are scaled down and added to their input.
source: Szegedy et al. 2016, Inception-v4, Inception-ResNet and the Impact of Residual Connections (arXiv:1602.07261)
input: [3, 299, 299]
params:
  classes: 1000
  depths: [5, 10, 5]
  dropout: 0.2
  # The widths that differ in v2.
  widths_a: [32, 32]
  reduce_a: [192, 256]
  widths_b: [128, 128, 128]
  reduce_b: [256, 256]
  widths_c: [192, 192]
defaults:
  batch_norm: {eps: 1e-3}
  max_pool: {kernel: 3, stride: 2}

blocks:
  shrink:
    params: {out: required}
    layers: [conv_bn: {out: $out, kernel: 3, stride: 2, padding: valid}]

  residual:
    params: {branches: required, scale: required, act: relu}
    layers:
      - add:
          main: [$branches, conv: {out: $in_channels, kernel: 1}, scale: $scale]
          shortcut: identity
      - $act

  inception_a:
    layers:
      - concat:
          1x1: [conv_bn: {out: 32, kernel: 1}]
          3x3: [conv_bn: {out: 32, kernel: 1}, conv_bn: {out: 32, kernel: 3}]
          double_3x3:
            - conv_bn: {out: 32, kernel: 1}
            - conv_bn: {out: "$widths_a[0]", kernel: 3}
            - conv_bn: {out: "$widths_a[1]", kernel: 3}

  inception_b:
    layers:
      - concat:
          1x1: [conv_bn: {out: "$widths_b[0]", kernel: 1}]
          7x7:
            - conv_bn: {out: 128, kernel: 1}
            - conv_bn: {out: "$widths_b[1]", kernel: [1, 7]}
            - conv_bn: {out: "$widths_b[2]", kernel: [7, 1]}

  inception_c:
    layers:
      - concat:
          1x1: [conv_bn: {out: 192, kernel: 1}]
          3x3:
            - conv_bn: {out: 192, kernel: 1}
            - conv_bn: {out: "$widths_c[0]", kernel: [1, 3]}
            - conv_bn: {out: "$widths_c[1]", kernel: [3, 1]}

layers:
  - name: stem
    layers:
      - shrink: 32
      - conv_bn: {out: 32, kernel: 3, padding: valid}
      - conv_bn: {out: 64, kernel: 3}
      - max_pool
      - conv_bn: {out: 80, kernel: 1}
      - conv_bn: {out: 192, kernel: 3, padding: valid}
      - {name: down, shrink: 256}
  - {name: stage_a, repeat: "$depths[0]", residual: {branches: inception_a, scale: 0.17}}
  - name: reduction_a
    concat:
      3x3: [shrink: 384]
      double_3x3:
        - conv_bn: {out: "$reduce_a[0]", kernel: 1}
        - conv_bn: {out: $channels, kernel: 3}
        - shrink: $reduce_a[1]
      pool: [max_pool]
  - {name: stage_b, repeat: "$depths[1]", residual: {branches: inception_b, scale: 0.1}}
  - name: reduction_b
    concat:
      wide_3x3: [conv_bn: {out: 256, kernel: 1}, shrink: 384]
      3x3: [conv_bn: {out: 256, kernel: 1}, shrink: "$reduce_b[0]"]
      double_3x3: [conv_bn: {out: 256, kernel: 1}, conv_bn: {out: "$reduce_b[0]", kernel: 3}, shrink: "$reduce_b[1]"]
      pool: [max_pool]
  - {name: stage_c, repeat: "$depths[2]", residual: {branches: inception_c, scale: 0.2}}
  - global_avg_pool
  - flatten
  - dropout: $dropout
  - {name: classifier, linear: $classes}
