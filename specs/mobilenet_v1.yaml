description: MobileNet v1, a plain stack of depthwise separable convolutions.
source: "Howard et al. 2017, MobileNets: Efficient Convolutional Neural Networks (arXiv:1704.04861)"
input: [3, 224, 224]
params: {classes: 1000, width: 1.0}   # The paper's width multiplier.
defaults:
  conv_bn: {act: relu6}

blocks:
  separable:
    params: {out: required, stride: 1}
    layers:
      - {name: depthwise, conv_bn: {out: $channels, kernel: 3, stride: $stride, groups: $channels}}
      - {name: pointwise, conv_bn: {out: make_divisible($out * $width), kernel: 1}}

layers:
  - {name: stem, conv_bn: {out: make_divisible(32 * $width), kernel: 3, stride: 2}}
  - name: stage
    for:
      out:   [64, 128, 256, 512, 1024]
      depth: [ 1,   2,   2,   6,    2]
      down:  [ 1,   2,   2,   2,    2]
    layers:
      - {name: block, repeat: $depth, separable: {out: $out, stride: $down if $first else 1}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
