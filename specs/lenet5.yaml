description: LeNet-5 as it is usually taught, with max pools and a linear output.
source: LeCun et al. 1998, Gradient-Based Learning Applied to Document Recognition
input: [1, 32, 32]
params: {classes: 10, act: tanh}

layers:
  - {name: c1, conv: {out: 6, kernel: 5}}
  - $act
  - {name: s2, max_pool: 2}
  - {name: c3, conv: {out: 16, kernel: 5}}
  - $act
  - {name: s4, max_pool: 2}
  - flatten
  - {name: f5, linear: 120}
  - $act
  - {name: f6, linear: 84}
  - $act
  - {name: classifier, linear: $classes}

train: {epochs: 10, batch_size: 128, optimizer: adamw, learning_rate: 0.004, weight_decay: 0.05, warmup_epochs: 0.25}
