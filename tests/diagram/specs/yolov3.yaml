input: [3, 416, 416]
defaults: {conv_bn: {act: leaky_relu}}
blocks:
  res: {layers: [add: [identity, [conv_bn: {out: $channels // 2, kernel: 1}, conv_bn: {out: $in_channels, kernel: 3}]]]}
  five:
    params: {out: required}
    layers:
      - {repeat: 2, layers: [conv_bn: {out: $out, kernel: 1}, conv_bn: {out: 2 * $out, kernel: 3}]}
      - conv_bn: {out: $out, kernel: 1}
layers:
  - conv_bn: {out: 32, kernel: 3}
  - name: darknet
    for: {w: [64, 128, 256, 512, 1024], n: [1, 2, 8, 8, 4]}
    layers: [conv_bn: {out: $w, kernel: 3, stride: 2}, {res: {}, repeat: $n}]
  - five: 512
  - {name: large, head: [conv_bn: {out: 1024, kernel: 3}, conv: {out: 255, kernel: 1}]}
  - concat: [[conv_bn: {out: 256, kernel: 1}, upsample: 2], from: darknet.3]
  - five: 256
  - {name: medium, head: [conv_bn: {out: 512, kernel: 3}, conv: {out: 255, kernel: 1}]}
  - concat: [[conv_bn: {out: 128, kernel: 1}, upsample: 2], from: darknet.2]
  - five: 128
  - conv_bn: {out: 256, kernel: 3}
  - conv: {out: 255, kernel: 1}
