description: A residual U-Net on volumes, with deep supervision.
input: [1, 32, 64, 64]
blocks:
  unit: {layers: [add: [identity, [{conv_bn: {out: $channels, kernel: 3}, repeat: 2}]]]}
layers:
  - conv_bn: {out: 16, kernel: 5}
  - name: encoder
    repeat: 3
    layers: [{name: level, unit: {}}, conv_bn: {out: 2 * $channels, kernel: 2, stride: 2, padding: 0}]
  - {name: bottom, unit: {}}
  - name: decoder
    repeat: 3
    layers:
      - {name: side, when: $i > 0, head: {training_only: true, layers: [conv: {out: 2, kernel: 1}]}}
      - conv_transpose: {out: $channels // 2, kernel: 2, stride: 2}
      - add: [identity, from: "encoder[-1 - $i].level"]
      - unit
  - conv: {out: 2, kernel: 1}
