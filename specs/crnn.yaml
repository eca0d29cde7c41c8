description: A CRNN for signals such as a 12-lead ECG. Convolutions shorten it, and a GRU reads it both ways.
source: After Zihlmann et al. 2017, Convolutional Recurrent Neural Networks for ECG Classification (arXiv:1710.06122)
input: [12, 1000]
params: {classes: 5, widths: [32, 64, 128], kernel: 7, hidden: 64}

layers:
  - {name: features, for: {width: $widths}, conv_bn: {out: $width, kernel: $kernel, stride: 2}}
  - gru: {out: $hidden, bidirectional: true, last: true}
  - dropout: 0.2
  - {name: classifier, linear: $classes}
