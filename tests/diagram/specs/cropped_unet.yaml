description: The first U-Net, unpadded.
input: [1, 572, 572]
layers:
  - name: down
    for: {w: [64, 128, 256, 512]}
    layers: [{name: pair, repeat: 2, layers: [conv: {out: $w, kernel: 3}, relu]}, max_pool: 2]
  - {repeat: 2, layers: [conv: {out: 1024, kernel: 3}, relu]}
  - name: up
    for: {w: [512, 256, 128, 64]}
    layers:
      - {name: grown, conv_transpose: {out: $w, kernel: 2, stride: 2}}
      - concat: [[from: "down[-1 - $i].pair", crop: {like: grown}], identity]
      - {repeat: 2, layers: [conv: {out: $w, kernel: 3}, relu]}
  - conv: {out: 2, kernel: 1}
