description: Two branches that exchange twice, as in DDRNet.
input: [3, 256, 256]
blocks:
  basic: {layers: [add: [identity, [conv_bn: {out: $channels, kernel: 3}, conv_bn: {out: $channels, kernel: 3, act: identity}]], relu]}
layers:
  - {name: stem, conv_bn: {out: 32, kernel: 3, stride: 2}, repeat: 3}
  - {name: h1, basic: {}, repeat: 2}
  - {name: l1, from: stem, layers: [conv_bn: {out: 64, kernel: 3, stride: 2}, basic]}
  - {name: h2, layers: [add: [from: h1, [from: l1, conv_bn: {out: 32, kernel: 1}, upsample: 2]], basic]}
  - {name: l2, layers: [add: [from: l1, [from: h1, conv_bn: {out: 64, kernel: 3, stride: 2}]], conv_bn: {out: 128, kernel: 3, stride: 2}, basic]}
  - {name: h3, layers: [add: [from: h2, [from: l2, conv_bn: {out: 32, kernel: 1}, upsample: 4]], basic]}
  - {name: l3, layers: [add: [from: l2, [from: h2, conv_bn: {out: 64, kernel: 3, stride: 2}, conv_bn: {out: 128, kernel: 3, stride: 2}]], aspp: 32]}
  - add: [from: h3, upsample: 4]
  - conv: {out: 19, kernel: 1}
