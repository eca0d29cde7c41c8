description: LeNet-5 as published, with trained subsampling, a sparse C3 and RBF outputs.
source: LeCun et al. 1998, Gradient-Based Learning Applied to Document Recognition
input: [1, 32, 32]
params: {classes: 10}

blocks:
  squash:
    description: 1.7159 tanh(2x / 3).
    layers: [scale: 2 / 3, tanh, scale: 1.7159]

  subsample:
    description: The mean of each 2x2, with one weight and one bias for each map.
    layers: [avg_pool: 2, scale: {by: 1, shift: 0, learn: true}]

layers:
  - {name: c1, conv: {out: 6, kernel: 5}}
  - squash
  - {name: s2, subsample: {}}
  - squash
  - name: c3
    conv:
      out: 16
      kernel: 5
      connections: [   # The paper's Table I: the maps of S2 that each map of C3 reads.
        [0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5], [4, 5, 0], [5, 0, 1],
        [0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5], [3, 4, 5, 0], [4, 5, 0, 1], [5, 0, 1, 2],
        [0, 1, 3, 4], [1, 2, 4, 5], [0, 2, 3, 5],
        [0, 1, 2, 3, 4, 5]]
  - squash
  - {name: s4, subsample: {}}
  - squash
  - {name: c5, conv: {out: 120, kernel: 5}}
  - squash
  - flatten
  - {name: f6, linear: 84}
  - squash
  - {name: classifier, rbf: $classes}
