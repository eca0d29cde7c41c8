input: [3, 64, 64]
blocks:
  res: {layers: [add: [identity, [conv: {out: $channels, kernel: 3, padding: 1}, relu, conv: {out: $channels, kernel: 3, padding: 1}]]]}
layers:
  - {name: e1, layers: [conv: {out: 16, kernel: 3, padding: 1}, {res: {}, repeat: 4}]}
  - {name: e2, layers: [add: [conv: {out: 32, kernel: 3, stride: 2, padding: 1}, [from: input, avg_pool: 2, conv: {out: 32, kernel: 1}]], {res: {}, repeat: 4}]}
  - {name: e3, layers: [add: [conv: {out: 64, kernel: 3, stride: 2, padding: 1}, [from: input, avg_pool: 4, conv: {out: 64, kernel: 1}]], {res: {}, repeat: 4}]}
  - {name: d2, layers: [add: [conv_transpose: {out: 32, kernel: 2, stride: 2}, from: e2], res]}
  - {name: d1, layers: [add: [conv_transpose: {out: 16, kernel: 2, stride: 2}, from: e1], res]}
  - add: [conv: {out: 3, kernel: 3, padding: 1}, from: input]
