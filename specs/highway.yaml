description: A convolutional highway network for CIFAR-10, where gates blend each layer with its input.
source: Srivastava et al. 2015, Training Very Deep Networks (arXiv:1507.06228)
input: [3, 32, 32]
params:
  classes: 10
  depths: [4, 5, 5]
  widths: [32, 80, 128]
  gate_bias: -2   # Negative, so that each layer starts by carrying its input.

blocks:
  highway:
    description: relu(H x) * t + x * (1 - t), with t = sigmoid(T x).
    layers:
      - name: gate
        layers: [conv: {out: $channels, kernel: 3, padding: same, bias_init: $gate_bias}, sigmoid]
      - add:
          transform:
            - {from: input, conv: {out: $channels, kernel: 3, padding: same}}
            - relu
            - multiply: [identity, from: gate]
          carry:
            - scale: {by: -1, shift: 1}
            - multiply: [identity, from: input]

layers:
  - name: stage
    for: {depth: $depths, width: $widths}
    layers:
      - conv: {out: $width, kernel: 3, padding: same}
      - relu
      - {name: block, repeat: $depth, highway: {}}
      - {max_pool: 2, when: not $last}
  - {name: features, conv: {out: 100, kernel: 1}}
  - relu
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
