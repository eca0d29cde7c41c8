description: ResNet-50, four stages of residual bottleneck blocks.
source: He et al. 2015, Deep Residual Learning for Image Recognition (arXiv:1512.03385)
input: [3, 224, 224]
params:
  classes: 1000
  depths: [3, 4, 6, 3]
  widths: [64, 128, 256, 512]
  block: bottleneck
  cardinality: 1        # Groups in each 3x3.
  base_width: 64        # Channels of one group, in a stage of width 64.
  early_stride: false   # The paper strides in the first 1x1; torchvision and timm do in the 3x3.

blocks:
  bottleneck:
    params: {width: required, stride: 1, entry: false, inner: $width * $base_width // 64 * $cardinality}
    layers:
      - add:
          main:
            - {name: reduce, conv_bn: {out: $inner, kernel: 1, stride: $stride if $early_stride else 1}}
            - name: spatial
              conv_bn: {out: $inner, kernel: 3, stride: 1 if $early_stride else $stride, groups: $cardinality}
            - {name: expand, conv_bn: {out: 4 * $width, kernel: 1, act: identity}}
          shortcut: [projection: {out: 4 * $width, stride: $stride}]
      - relu

layers:
  - name: stem
    layers: [conv_bn: {out: 64, kernel: 7, stride: 2}, max_pool: {kernel: 3, stride: 2, padding: 1}]
  - name: stage
    for: {depth: $depths, width: $widths, down: [1, 2, 2, 2]}
    layers:
      - {repeat: $depth, $block: {width: $width, stride: $down if $first else 1, entry: $first}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
