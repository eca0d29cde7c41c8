description: DenseNet-121, where each layer reads all the earlier layers of its stage.
source: Huang et al. 2016, Densely Connected Convolutional Networks (arXiv:1608.06993)
input: [3, 224, 224]
params:
  classes: 1000
  depths: [6, 12, 24, 16]
  growth: 32               # Channels that each layer adds.
  stem_width: 2 * $growth
  bottleneck: true         # The B in DenseNet-BC: a 1x1 before each 3x3.
  compression: 0.5         # The C: the share of the channels that a transition keeps.

blocks:
  bn_conv:
    params: {out: required, kernel: required}
    layers: [batch_norm, relu, conv: {out: $out, kernel: $kernel, padding: same, bias: false}]

layers:
  - name: stem
    layers:
      - conv_bn: {out: $stem_width, kernel: 7, stride: 2}
      - max_pool: {kernel: 3, stride: 2, padding: 1}
  - name: stage
    for: {count: $depths}
    layers:
      - dense_block:
          count: $count
          layers:
            - {name: reduce, bn_conv: {out: 4 * $growth, kernel: 1}, when: $bottleneck}
            - {name: spatial, bn_conv: {out: $growth, kernel: 3}}
      - name: transition
        when: not $last
        layers:
          - bn_conv: {out: floor($compression * $channels), kernel: 1}
          - avg_pool: 2
  - batch_norm
  - relu
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
