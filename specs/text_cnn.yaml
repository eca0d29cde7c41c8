description: A text CNN, which keeps each filter's strongest response to a few words in a row. Its input is word ids.
source: Kim 2014, Convolutional Neural Networks for Sentence Classification (arXiv:1408.5882)
input: [64]
params: {classes: 2, words: 20000, width: 300, filters: 100, kernels: [3, 4, 5]}

layers:
  - embedding: {count: $words, out: $width, padding: 0}
  - name: phrases
    concat:
      for: {kernel: $kernels}
      layers: [conv: {out: $filters, kernel: $kernel}, relu, global_max_pool]
  - flatten
  - dropout: 0.5
  - {name: classifier, linear: $classes}
