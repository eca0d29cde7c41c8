description: A U-Net, whose decoder reads the encoder through long skips.
input: [3, 256, 256]
blocks:
  double_conv:
    params: {out: required}
    layers: [{conv_bn: {out: $out, kernel: 3}, repeat: 2}]
layers:
  - name: down
    for: {width: [64, 128, 256, 512]}
    layers: [{name: skip, double_conv: $width}, max_pool: 2]
  - {name: bottom, double_conv: 1024}
  - name: up
    for: {width: [512, 256, 128, 64]}
    layers:
      - conv_transpose: {out: $width, kernel: 2, stride: 2}
      - concat: [identity, from: "down[-1 - $i].skip"]
      - double_conv: $width
  - {name: classifier, conv: {out: 2, kernel: 1}}
