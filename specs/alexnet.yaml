description: AlexNet as in the paper, with its two GPUs as two groups.
source: Krizhevsky et al. 2012, ImageNet Classification with Deep Convolutional Neural Networks
input: [3, 227, 227]
params: {classes: 1000, towers: 2, dropout: 0.5}
defaults:
  lrn: {size: 5, k: 2, beta: 0.75, alpha: 5e-4}   # The paper's 1e-4, since torch divides alpha by the size.
  max_pool: {kernel: 3, stride: 2}

layers:
  - {name: conv1, conv: {out: 96, kernel: 11, stride: 4}}
  - relu
  - lrn
  - max_pool
  - {name: conv2, conv: {out: 256, kernel: 5, padding: same, groups: $towers}}
  - relu
  - lrn
  - max_pool
  - {name: conv3, conv: {out: 384, kernel: 3, padding: same}}
  - relu
  - {name: conv4, conv: {out: 384, kernel: 3, padding: same, groups: $towers}}
  - relu
  - {name: conv5, conv: {out: 256, kernel: 3, padding: same, groups: $towers}}
  - relu
  - max_pool
  - flatten
  - {name: hidden, repeat: 2, layers: [linear: 4096, relu, dropout: $dropout]}
  - {name: classifier, linear: $classes}
