input: [3, 32, 32]
blocks:
  octave:
    layers:
      - bundle:
          high: [add: [[pick: high, conv: {out: 16, kernel: 3, padding: 1}], [pick: low, conv: {out: 16, kernel: 3, padding: 1}, upsample: 2]], batch_norm, relu]
          low: [add: [[pick: low, conv: {out: 16, kernel: 3, padding: 1}], [pick: high, avg_pool: 2, conv: {out: 16, kernel: 3, padding: 1}]], batch_norm, relu]
layers:
  - bundle: {high: [conv_bn: {out: 16, kernel: 3}], low: [avg_pool: 2, conv_bn: {out: 16, kernel: 3}]}
  - {octave: {}, repeat: 6}
  - add: [[pick: high, avg_pool: 2], pick: low]
  - global_avg_pool
  - flatten
  - linear: 10
