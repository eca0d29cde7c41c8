input: [3, 32, 32]
blocks:
  fractal:
    params: {columns: required}
    layers:
      - add:
          short: [conv_bn: {out: 16, kernel: 3}]
          long: {when: $columns > 1, layers: [{fractal: $columns - 1, repeat: 2}]}
layers:
  - fractal: 4
