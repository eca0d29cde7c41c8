description: SPP-net (ZF-5), whose pyramid of pools lets it take images of any size.
source: He et al. 2014, Spatial Pyramid Pooling in Deep Convolutional Networks for Visual Recognition (arXiv:1406.4729)
input: [3, 224, 224]
params: {classes: 1000, levels: [6, 3, 2, 1], dropout: 0.5}
defaults:
  max_pool: {kernel: 3, stride: 2, ceil_mode: true}

layers:
  - {name: conv1, conv: {out: 96, kernel: 7, stride: 2, padding: 1}}
  - relu
  - lrn: 5
  - max_pool
  - {name: conv2, conv: {out: 256, kernel: 5, stride: 2}}
  - relu
  - lrn: 5
  - max_pool
  - {name: conv3, conv: {out: 384, kernel: 3, padding: same}}
  - relu
  - {name: conv4, conv: {out: 384, kernel: 3, padding: same}}
  - relu
  - {name: conv5, conv: {out: 256, kernel: 3, padding: same}}
  - relu
  - spp: {levels: $levels}
  - {name: hidden, repeat: 2, layers: [linear: 4096, relu, dropout: $dropout]}
  - {name: classifier, linear: $classes}
