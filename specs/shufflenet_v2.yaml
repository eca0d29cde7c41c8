description: ShuffleNet v2 (1.0x), where half of the channels pass each block untouched.
source: "Ma et al. 2018, ShuffleNet V2: Practical Guidelines for Efficient CNN Architecture Design (arXiv:1807.11164)"
input: [3, 224, 224]
params:
  classes: 1000
  depths: [4, 8, 4]
  widths: [116, 232, 464]   # 0.5x starts from 48, 1.5x from 176, and 2x from 244 with 2048 features.
  features: 1024

blocks:
  separable:
    params: {out: required, stride: 1}
    layers:
      - {name: depthwise, conv_bn: {out: $channels, kernel: 3, stride: $stride, groups: $channels, act: identity}}
      - {name: pointwise, conv_bn: {out: $out, kernel: 1}}

layers:
  - name: stem
    layers:
      - conv_bn: {out: 24, kernel: 3, stride: 2}
      - max_pool: {kernel: 3, stride: 2, padding: 1}
  - name: stage
    for: {depth: $depths, width: $widths}
    layers:
      - name: down
        concat:
          shortcut: [separable: {out: $width / 2, stride: 2}]
          main: [conv_bn: {out: $width / 2, kernel: 1}, separable: {out: $width / 2, stride: 2}]
      - channel_shuffle: 2
      - name: block
        repeat: $depth - 1
        layers:
          - concat:
              shortcut: [slice: {stop: $width / 2}]
              main: [slice: {start: $width / 2}, conv_bn: {out: $channels, kernel: 1}, separable: $channels]
          - channel_shuffle: 2
  - {name: features, conv_bn: {out: $features, kernel: 1}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
