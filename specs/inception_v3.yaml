description: Inception v3, with factorised convolutions and one auxiliary classifier.
source: Szegedy et al. 2015, Rethinking the Inception Architecture for Computer Vision (arXiv:1512.00567)
input: [3, 299, 299]
params: {classes: 1000, dropout: 0.5}
defaults:
  batch_norm: {eps: 1e-3}
  max_pool: {kernel: 3, stride: 2}

blocks:
  shrink:
    params: {out: required}
    layers: [conv_bn: {out: $out, kernel: 3, stride: 2, padding: valid}]

  pooled:
    params: {out: required}
    layers: [avg_pool: {kernel: 3, stride: 1, padding: 1}, conv_bn: {out: $out, kernel: 1}]

  cross:
    description: A 1x3 and a 3x1 side by side.
    layers:
      - concat:
          1x3: [conv_bn: {out: 384, kernel: [1, 3]}]
          3x1: [conv_bn: {out: 384, kernel: [3, 1]}]

  inception_a:
    params: {project: required}
    layers:
      - concat:
          1x1: [conv_bn: {out: 64, kernel: 1}]
          5x5: [conv_bn: {out: 48, kernel: 1}, conv_bn: {out: 64, kernel: 5}]
          double_3x3: [conv_bn: {out: 64, kernel: 1}, {conv_bn: {out: 96, kernel: 3}, repeat: 2}]
          pool: [pooled: $project]

  inception_b:
    params: {width: required}
    layers:
      - concat:
          1x1: [conv_bn: {out: 192, kernel: 1}]
          7x7:
            - conv_bn: {out: $width, kernel: 1}
            - conv_bn: {out: $width, kernel: [1, 7]}
            - conv_bn: {out: 192, kernel: [7, 1]}
          double_7x7:
            - conv_bn: {out: $width, kernel: 1}
            - conv_bn: {out: $width, kernel: [7, 1]}
            - conv_bn: {out: $width, kernel: [1, 7]}
            - conv_bn: {out: $width, kernel: [7, 1]}
            - conv_bn: {out: 192, kernel: [1, 7]}
          pool: [pooled: 192]

  inception_c:
    layers:
      - concat:
          1x1: [conv_bn: {out: 320, kernel: 1}]
          3x3: [conv_bn: {out: 384, kernel: 1}, cross]
          double_3x3: [conv_bn: {out: 448, kernel: 1}, conv_bn: {out: 384, kernel: 3}, cross]
          pool: [pooled: 192]

layers:
  - name: stem
    layers:
      - shrink: 32
      - conv_bn: {out: 32, kernel: 3, padding: valid}
      - conv_bn: {out: 64, kernel: 3}
      - max_pool
      - conv_bn: {out: 80, kernel: 1}
      - conv_bn: {out: 192, kernel: 3, padding: valid}
      - max_pool
  - {name: stage_a, for: {project: [32, 64, 64]}, inception_a: $project}
  - name: reduction_a
    concat:
      3x3: [shrink: 384]
      double_3x3: [conv_bn: {out: 64, kernel: 1}, conv_bn: {out: 96, kernel: 3}, shrink: 96]
      pool: [max_pool]
  - {name: stage_b, for: {width: [128, 160, 160, 192]}, inception_b: $width}
  - name: aux
    head:
      training_only: true
      loss_weight: 0.4
      layers:
        - avg_pool: {kernel: 5, stride: 3}
        - conv_bn: {out: 128, kernel: 1}
        - conv_bn: {out: 768, kernel: 5, padding: valid}
        - global_avg_pool
        - flatten
        - linear: $classes
  - name: reduction_b
    concat:
      3x3: [conv_bn: {out: 192, kernel: 1}, shrink: 320]
      7x7:
        - conv_bn: {out: 192, kernel: 1}
        - conv_bn: {out: 192, kernel: [1, 7]}
        - conv_bn: {out: 192, kernel: [7, 1]}
        - shrink: 192
      pool: [max_pool]
  - {name: stage_c, repeat: 2, inception_c: {}}
  - global_avg_pool
  - dropout: $dropout
  - flatten
  - {name: classifier, linear: $classes}
