description: A U-Net whose blocks all read an embedding of the time.
input: {image: [3, 32, 32], time: [16]}
blocks:
  timed:
    params: {embedding: required}
    layers:
      - add:
          - identity
          - - bundle: {h: [conv_bn: {out: $channels, kernel: 3}], t: [$embedding, linear: $in_channels]}
            - formula: h + t
            - conv_bn: {out: $channels, kernel: 3}
layers:
  - {name: embed, from: time, layers: [linear: 64, silu]}
  - {from: image, conv: {out: 16, kernel: 3, padding: 1}}
  - name: down
    repeat: 2
    layers: [{name: pair, repeat: 2, timed: {embedding: {from: embed}}}, conv_bn: {out: 2 * $channels, kernel: 3, stride: 2}]
  - timed: {embedding: {from: embed}}
  - name: up
    repeat: 2
    layers:
      - add: [conv_transpose: {out: $channels // 2, kernel: 2, stride: 2}, from: "down[-1 - $i].pair"]
      - {repeat: 2, timed: {embedding: {from: embed}}}
  - conv: {out: 3, kernel: 3, padding: 1}
