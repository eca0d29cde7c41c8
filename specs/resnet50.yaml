description: ResNet-50, four stages of residual bottleneck blocks.
source: He et al. 2015, Deep Residual Learning for Image Recognition (arXiv:1512.03385)
input: [3, 224, 224]
params:
  classes: 1000
  depths: [3, 4, 6, 3]
  widths: [64, 128, 256, 512]
  width_mult: 1.0       # Scales the stem and every stage.
  output_stride: 32     # At 16 or 8, the last stages are dilated instead of strided.
  block: bottleneck
  cardinality: 1        # Groups in each 3x3.
  base_width: 64        # Channels of one group, in a stage of width 64.
  early_stride: false   # The paper strides in the first 1x1; torchvision and timm do in the 3x3.

blocks:
  bottleneck:
    params: {width: required, stride: 1, entry: false, dilation: 1, inner: $width * $base_width // 64 * $cardinality}
    layers:
      - add:
          main:
            - {name: reduce, conv_bn: {out: $inner, kernel: 1, stride: $stride if $early_stride else 1}}
            - name: spatial
              conv_bn: {out: $inner, kernel: 3, stride: 1 if $early_stride else $stride, groups: $cardinality,
                        dilation: ceil($dilation / 2) if $entry else $dilation}
            - {name: expand, conv_bn: {out: 4 * $width, kernel: 1, act: identity}}
          shortcut: [projection: {out: 4 * $width, stride: $stride}]
      - relu

layers:
  - name: stem
    layers: [conv_bn: {out: round(64 * $width_mult), kernel: 7, stride: 2},
             max_pool: {kernel: 3, stride: 2, padding: 1}]
  - name: stage
    for: {depth: $depths, width: $widths, down: [1, 2, 2, 2], rate: [1, 1, 16 / $output_stride, 32 / $output_stride]}
    layers:
      - repeat: $depth
        $block: {width: round($width * $width_mult), stride: $down if $first and $rate <= 1 else 1, entry: $first,
                 dilation: $rate if $rate > 1 else $default}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
