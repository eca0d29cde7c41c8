description: A temporal convolutional network, whose causal convolutions double their dilation at each level.
source: Bai et al. 2018, An Empirical Evaluation of Generic Convolutional and Recurrent Networks (arXiv:1803.01271)
input: [1, 784]
params: {classes: 10, width: 25, levels: 8, kernel: 7, dropout: 0.05}

blocks:
  temporal:
    params: {dilation: required}
    layers:
      - add:
          main:
            - name: filter
              repeat: 2
              layers:
                - conv: {out: $width, kernel: $kernel, dilation: $dilation, padding: causal}
                - relu
                - dropout: $dropout
          shortcut: [{pointwise: $width, when: $channels != $width}]
      - relu

layers:
  - {name: level, repeat: $levels, temporal: 2 ** $i}
  - {name: last_step, slice: {start: -1, dim: 1}}
  - flatten
  - {name: classifier, linear: $classes}
