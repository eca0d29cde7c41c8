description: EfficientNet-B0, inverted residuals with squeeze-and-excitation, scaled in width and depth.
source: "Tan and Le 2019, EfficientNet: Rethinking Model Scaling for Convolutional Neural Networks (arXiv:1905.11946)"
input: [3, 224, 224]
params: {classes: 1000, width: 1.0, depth: 1.0, dropout: 0.2, drop_path: 0.2}
defaults:
  conv_bn: {act: silu}

blocks:
  mbconv:
    params: {out: required, factor: required, kernel: required, stride: 1, skip: $stride == 1 and $channels == $out}
    layers:
      - add:
          main:
            - {name: expand, conv_bn: {out: $factor * $channels, kernel: 1}, when: $factor != 1}
            - {name: depthwise, conv_bn: {out: $channels, kernel: $kernel, stride: $stride, groups: $channels}}
            - se: {hidden: "max(1, $in_channels // 4)", act: silu}
            - {name: project, conv_bn: {out: $out, kernel: 1, act: identity}}
            - drop_path: $drop_path * $run / $runs if $skip else 0
          shortcut: {from: input, when: $skip}

layers:
  - {name: stem, conv_bn: {out: make_divisible(32 * $width), kernel: 3, stride: 2}}
  - name: stage
    for:   # The paper's Table 1.
      factor: [ 1,  6,  6,  6,   6,   6,   6]
      kernel: [ 3,  3,  5,  3,   5,   5,   3]
      out:    [16, 24, 40, 80, 112, 192, 320]
      count:  [ 1,  2,  2,  3,   3,   4,   1]
      down:   [ 1,  2,  2,  2,   1,   2,   1]
    layers:
      - name: block
        repeat: ceil($count * $depth)
        mbconv: {out: make_divisible($out * $width), factor: $factor, kernel: $kernel, stride: $down if $first else 1}
  - {name: features, conv_bn: {out: 4 * $channels, kernel: 1}}
  - global_avg_pool
  - flatten
  - dropout: $dropout
  - {name: classifier, linear: $classes}
