description: VGG-16 (configuration D), five stages of 3x3 convolutions.
source: Simonyan and Zisserman 2014, Very Deep Convolutional Networks (arXiv:1409.1556)
input: [3, 224, 224]
params:
  classes: 1000
  depths: [2, 2, 3, 3, 3]
  widths: [64, 128, 256, 512, 512]
  batch_norm: false
  dropout: 0.5
defaults:
  conv: {init: he}   # From PyTorch's default start, the signal dies out in so deep a plain stack.

layers:
  - name: stage
    for: {depth: $depths, width: $widths}
    layers:
      - name: block
        repeat: $depth
        layers:
          - conv: {out: $width, kernel: 3, padding: same}
          - {batch_norm: {}, when: $batch_norm}
          - relu
      - max_pool: 2
  - adaptive_avg_pool: 7
  - flatten
  - {name: hidden, repeat: 2, layers: [linear: 4096, relu, dropout: $dropout]}
  - {name: classifier, linear: $classes}
