description: MobileNet v2, with inverted residuals and linear bottlenecks.
source: "Sandler et al. 2018, MobileNetV2: Inverted Residuals and Linear Bottlenecks (arXiv:1801.04381)"
input: [3, 224, 224]
params: {classes: 1000, width: 1.0, expansion: 6, dropout: 0.2}
defaults:
  conv_bn: {act: relu6}

blocks:
  inverted:
    params: {out: required, factor: required, stride: 1}
    layers:
      - add:
          main:
            - {name: expand, conv_bn: {out: round($factor * $channels), kernel: 1}, when: $factor != 1}
            - {name: depthwise, conv_bn: {out: $channels, kernel: 3, stride: $stride, groups: $channels}}
            - {name: project, conv_bn: {out: $out, kernel: 1, act: identity}}
          shortcut: {from: input, when: $stride == 1 and $in_channels == $out}

layers:
  - {name: stem, conv_bn: {out: make_divisible(32 * $width), kernel: 3, stride: 2}}
  - name: stage
    for:   # The paper's Table 2.
      factor: [1, $expansion, $expansion, $expansion, $expansion, $expansion, $expansion]
      out:    [16, 24, 32, 64, 96, 160, 320]
      depth:  [ 1,  2,  3,  4,  3,   3,   1]
      down:   [ 1,  2,  2,  2,  1,   2,   1]
    layers:
      - name: block
        repeat: $depth
        inverted: {out: make_divisible($out * $width), factor: $factor, stride: $down if $first else 1}
  - {name: features, conv_bn: {out: "make_divisible(1280 * max(1, $width))", kernel: 1}}
  - global_avg_pool
  - flatten
  - dropout: $dropout
  - {name: classifier, linear: $classes}
