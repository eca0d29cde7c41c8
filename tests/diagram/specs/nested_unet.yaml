description: UNet++, whose skips are dense and nested.
input: [3, 96, 96]
blocks:
  pair: {params: {out: required}, layers: [{conv_bn: {out: $out, kernel: 3}, repeat: 2}]}
layers:
  - {name: x00, pair: 32}
  - {name: x10, layers: [max_pool: 2, pair: 64]}
  - {name: x20, layers: [max_pool: 2, pair: 128]}
  - {name: x30, layers: [max_pool: 2, pair: 256]}
  - {name: x01, layers: [concat: [from: x00, [from: x10, upsample: 2]], pair: 32]}
  - {name: x11, layers: [concat: [from: x10, [from: x20, upsample: 2]], pair: 64]}
  - {name: x21, layers: [concat: [from: x20, [from: x30, upsample: 2]], pair: 128]}
  - {name: x02, layers: [concat: [from: x00, from: x01, [from: x11, upsample: 2]], pair: 32]}
  - {name: x12, layers: [concat: [from: x10, from: x11, [from: x21, upsample: 2]], pair: 64]}
  - {name: x03, layers: [concat: [from: x00, from: x01, from: x02, [from: x12, upsample: 2]], pair: 32]}
  - conv: {out: 1, kernel: 1}
