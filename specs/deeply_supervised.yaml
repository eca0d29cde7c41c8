description: A deeply supervised Network in Network for CIFAR-10, with a classifier on each hidden stage.
source: Lee et al. 2014, Deeply-Supervised Nets (arXiv:1409.5185)
input: [3, 32, 32]
params: {classes: 10, width: 192, companion_weight: 0.3, dropout: 0.5}
defaults:
  conv: {padding: same, init: he}

layers:
  - name: stage
    for: {kernel: [5, 5, 3]}
    layers:
      - {name: spatial, layers: [conv: {out: $width, kernel: $kernel}, relu]}
      - {name: pointwise, repeat: 2, layers: [conv: {out: $width, kernel: 1}, relu]}
      - name: companion
        when: not $last
        head:
          training_only: true
          loss_weight: $companion_weight
          layers: [global_avg_pool, flatten, linear: $classes]
      - name: down
        when: not $last
        layers: [max_pool: {kernel: 3, stride: 2, padding: 1}, dropout: $dropout]
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
