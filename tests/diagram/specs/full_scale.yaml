description: UNet 3+, in which each decoder reads every scale.
input: [3, 64, 64]
blocks:
  c: {layers: [conv_bn: {out: 16, kernel: 3}]}
layers:
  - {name: e1, conv_bn: {out: 16, kernel: 3}}
  - {name: e2, layers: [max_pool: 2, conv_bn: {out: 32, kernel: 3}]}
  - {name: e3, layers: [max_pool: 2, conv_bn: {out: 64, kernel: 3}]}
  - {name: e4, layers: [max_pool: 2, conv_bn: {out: 128, kernel: 3}]}
  - {name: d3, layers: [concat: [[from: e1, max_pool: 4, c], [from: e2, max_pool: 2, c], [from: e3, c], [from: e4, upsample: 2, c]], conv_bn: {out: 64, kernel: 3}]}
  - {name: d2, layers: [concat: [[from: e1, max_pool: 2, c], [from: e2, c], [from: d3, upsample: 2, c], [from: e4, upsample: 4, c]], conv_bn: {out: 64, kernel: 3}]}
  - {name: d1, layers: [concat: [[from: e1, c], [from: d2, upsample: 2, c], [from: d3, upsample: 4, c], [from: e4, upsample: 8, c]], conv_bn: {out: 64, kernel: 3}]}
  - conv: {out: 1, kernel: 3, padding: 1}
