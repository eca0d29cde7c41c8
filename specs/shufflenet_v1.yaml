description: ShuffleNet v1 (3 groups), with grouped 1x1s and a channel shuffle between them.
source: "Zhang et al. 2017, ShuffleNet: An Extremely Efficient Convolutional Neural Network (arXiv:1707.01083)"
input: [3, 224, 224]
params:
  classes: 1000
  depths: [4, 8, 4]
  groups: 3
  widths: [240, 480, 960]   # For 1, 2, 4 and 8 groups, the paper starts from 144, 200, 272 and 384.

blocks:
  shuffled:
    params: {out: required, inner: required, stride: 1, entry_groups: $groups}
    layers:
      - {name: reduce, conv_bn: {out: $inner, kernel: 1, groups: $entry_groups}}
      - channel_shuffle: $groups
      - {name: depthwise, conv_bn: {out: $inner, kernel: 3, stride: $stride, groups: $inner, act: identity}}
      - {name: expand, conv_bn: {out: $out, kernel: 1, groups: $groups, act: identity}}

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
          shortcut: [avg_pool: {kernel: 3, stride: 2, padding: 1}]
          main:   # The stem's 24 channels are too few to group.
            - shuffled: {out: $width - $channels, inner: $width / 4, stride: 2, entry_groups: 1 if $first else $groups}
      - relu
      - name: block
        repeat: $depth - 1
        layers:
          - add: {main: [shuffled: {out: $width, inner: $width / 4}], shortcut: identity}
          - relu
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
