description: The narrower AlexNet that torchvision ships, in one tower and without LRN.
source: Krizhevsky 2014, One Weird Trick for Parallelizing Convolutional Neural Networks (arXiv:1404.5997)
input: [3, 224, 224]
params: {classes: 1000, dropout: 0.5}
defaults:
  max_pool: {kernel: 3, stride: 2}

layers:
  - {name: conv1, conv: {out: 64, kernel: 11, stride: 4, padding: 2}}
  - relu
  - max_pool
  - {name: conv2, conv: {out: 192, kernel: 5, padding: same}}
  - relu
  - max_pool
  - {name: conv3, conv: {out: 384, kernel: 3, padding: same}}
  - relu
  - {name: conv4, conv: {out: 256, kernel: 3, padding: same}}
  - relu
  - {name: conv5, conv: {out: 256, kernel: 3, padding: same}}
  - relu
  - max_pool
  - adaptive_avg_pool: 6
  - flatten
  - {name: hidden, repeat: 2, layers: [dropout: $dropout, linear: 4096, relu]}
  - {name: classifier, linear: $classes}
