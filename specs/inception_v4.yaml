description: Inception v4, deeper and more regular than v3.
source: Szegedy et al. 2016, Inception-v4, Inception-ResNet and the Impact of Residual Connections (arXiv:1602.07261)
input: [3, 299, 299]
params: {classes: 1000, depths: [4, 7, 3], dropout: 0.2}
defaults:
  batch_norm: {eps: 1e-3}
  max_pool: {kernel: 3, stride: 2}

blocks:
  shrink:
    params: {out: required}
    layers: [conv_bn: {out: $out, kernel: 3, stride: 2, padding: valid}]

  pooled:
    params: {out: required}
    layers: [avg_pool: {kernel: 3, stride: 1, padding: 1, count_include_pad: false}, conv_bn: {out: $out, kernel: 1}]

  cross:
    description: A 1x3 and a 3x1 side by side.
    layers:
      - concat:
          1x3: [conv_bn: {out: 256, kernel: [1, 3]}]
          3x1: [conv_bn: {out: 256, kernel: [3, 1]}]

  inception_a:
    layers:
      - concat:
          1x1: [conv_bn: {out: 96, kernel: 1}]
          3x3: [conv_bn: {out: 64, kernel: 1}, conv_bn: {out: 96, kernel: 3}]
          double_3x3: [conv_bn: {out: 64, kernel: 1}, {conv_bn: {out: 96, kernel: 3}, repeat: 2}]
          pool: [pooled: 96]

  inception_b:
    layers:
      - concat:
          1x1: [conv_bn: {out: 384, kernel: 1}]
          7x7:
            - conv_bn: {out: 192, kernel: 1}
            - conv_bn: {out: 224, kernel: [1, 7]}
            - conv_bn: {out: 256, kernel: [7, 1]}
          double_7x7:
            - conv_bn: {out: 192, kernel: 1}
            - conv_bn: {out: 192, kernel: [7, 1]}
            - conv_bn: {out: 224, kernel: [1, 7]}
            - conv_bn: {out: 224, kernel: [7, 1]}
            - conv_bn: {out: 256, kernel: [1, 7]}
          pool: [pooled: 128]

  inception_c:
    layers:
      - concat:
          1x1: [conv_bn: {out: 256, kernel: 1}]
          3x3: [conv_bn: {out: 384, kernel: 1}, cross]
          double_3x3:
            - conv_bn: {out: 384, kernel: 1}
            - conv_bn: {out: 448, kernel: [3, 1]}
            - conv_bn: {out: 512, kernel: [1, 3]}
            - cross
          pool: [pooled: 256]

layers:
  - name: stem
    layers:
      - shrink: 32
      - conv_bn: {out: 32, kernel: 3, padding: valid}
      - conv_bn: {out: 64, kernel: 3}
      - concat: {pool: [max_pool], 3x3: [shrink: 96]}
      - concat:
          3x3: [conv_bn: {out: 64, kernel: 1}, conv_bn: {out: 96, kernel: 3, padding: valid}]
          7x7:
            - conv_bn: {out: 64, kernel: 1}
            - conv_bn: {out: 64, kernel: [1, 7]}
            - conv_bn: {out: 64, kernel: [7, 1]}
            - conv_bn: {out: 96, kernel: 3, padding: valid}
      - concat: {3x3: [shrink: 192], pool: [max_pool]}
  - {name: stage_a, repeat: "$depths[0]", inception_a: {}}
  - name: reduction_a
    concat:
      3x3: [shrink: 384]
      double_3x3: [conv_bn: {out: 192, kernel: 1}, conv_bn: {out: 224, kernel: 3}, shrink: 256]
      pool: [max_pool]
  - {name: stage_b, repeat: "$depths[1]", inception_b: {}}
  - name: reduction_b
    concat:
      3x3: [conv_bn: {out: 192, kernel: 1}, shrink: 192]
      7x7:
        - conv_bn: {out: 256, kernel: 1}
        - conv_bn: {out: 256, kernel: [1, 7]}
        - conv_bn: {out: 320, kernel: [7, 1]}
        - shrink: 320
      pool: [max_pool]
  - {name: stage_c, repeat: "$depths[2]", inception_c: {}}
  - global_avg_pool
  - flatten
  - dropout: $dropout
  - {name: classifier, linear: $classes}
