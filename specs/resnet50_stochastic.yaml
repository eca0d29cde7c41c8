description: ResNet-50 with stochastic depth, which drops later blocks more often in training.
source: Huang et al. 2016, Deep Networks with Stochastic Depth (arXiv:1603.09382)
extends: resnet50
params: {last_drop: 0.5}   # The chance of a drop grows linearly, up to this in the last block.

blocks:
  bottleneck:
    params: {width: required, stride: 1, drop: required, inner: $width * $base_width // 64 * $cardinality}
    layers:
      - add:
          main:
            - {name: reduce, conv_bn: {out: $inner, kernel: 1, stride: $stride if $early_stride else 1}}
            - name: spatial
              conv_bn: {out: $inner, kernel: 3, stride: 1 if $early_stride else $stride, groups: $cardinality}
            - {name: expand, conv_bn: {out: 4 * $width, kernel: 1, act: identity}}
            - drop_path: $drop
          shortcut:
            - projection: {out: 4 * $width, stride: $stride}
      - relu

edits:
  - replace: stage
    with:
      for: {index: range(4), width: $widths, down: [1, 2, 2, 2]}
      layers:
        - repeat: $depths[$index]
          $block:
            width: $width
            stride: $down if $first else 1
            drop: $last_drop * (sum($depths[:$index]) + $i + 1) / sum($depths)
