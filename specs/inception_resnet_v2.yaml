description: Inception-ResNet v2, wider and deeper than v1, as in the authors' released code.
source: Szegedy et al. 2016, Inception-v4, Inception-ResNet and the Impact of Residual Connections (arXiv:1602.07261)
extends: inception_resnet_v1
params:
  depths: [10, 20, 9]
  widths_a: [48, 64]
  reduce_a: [256, 384]
  widths_b: [192, 160, 192]
  reduce_b: [288, 320]
  widths_c: [224, 256]

edits:
  - {replace: stem.down, with: max_pool}
  - after: stem.down
    insert:
      concat:
        1x1: [conv_bn: {out: 96, kernel: 1}]
        5x5: [conv_bn: {out: 48, kernel: 1}, conv_bn: {out: 64, kernel: 5}]
        double_3x3: [conv_bn: {out: 64, kernel: 1}, {conv_bn: {out: 96, kernel: 3}, repeat: 2}]
        pool: [avg_pool: {kernel: 3, stride: 1, padding: 1, count_include_pad: false}, conv_bn: {out: 64, kernel: 1}]
  - after: stage_c
    insert:
      - {name: last_c, residual: {branches: inception_c, scale: 1, act: identity}}
      - {name: features, conv_bn: {out: 1536, kernel: 1}}
