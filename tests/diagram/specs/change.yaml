description: Change detection, with two images through one encoder.
input: {before: [3, 64, 64], after: [3, 64, 64]}
layers:
  - {name: a1, from: before, conv_bn: {out: 16, kernel: 3}}
  - {name: a2, layers: [max_pool: 2, conv_bn: {out: 32, kernel: 3}]}
  - {name: a3, layers: [max_pool: 2, conv_bn: {out: 64, kernel: 3}]}
  - {name: b1, from: after, reuse: a1}
  - {name: b2, reuse: a2}
  - {name: b3, reuse: a3}
  - {name: d3, layers: [bundle: {a: {from: a3}, b: {from: b3}}, formula: abs(a - b)]}
  - {name: u2, layers: [concat: [upsample: 2, [bundle: {a: {from: a2}, b: {from: b2}}, formula: abs(a - b)]], conv_bn: {out: 32, kernel: 3}]}
  - {name: u1, layers: [concat: [upsample: 2, [bundle: {a: {from: a1}, b: {from: b1}}, formula: abs(a - b)]], conv_bn: {out: 16, kernel: 3}]}
  - conv: {out: 2, kernel: 1}
