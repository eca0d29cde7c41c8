description: Four transformer stages, all brought to one size.
input: [3, 128, 128]
layers:
  - name: stage
    for: {width: [32, 64, 160, 256], heads: [1, 2, 5, 8]}
    layers:
      - {name: embed, conv: {out: $width, kernel: 7 if $first else 3, stride: 4 if $first else 2, padding: 3 if $first else 1}}
      - rearrange: c h w -> c (h w)
      - {transformer: {heads: $heads}, repeat: 2}
      - rearrange: {pattern: c (h w) -> c h w, like: embed}
  - concat:
      for: {level: range(4)}
      layers: [from: "stage[$level]", conv: {out: 256, kernel: 1}, {when: $level > 0, upsample: {like: stage.0, mode: bilinear}}]
  - conv_bn: {out: 256, kernel: 1}
  - conv: {out: 19, kernel: 1}
