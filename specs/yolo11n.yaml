description: YOLO11, with nested cross-stage blocks, attention and a separable head. `scale` is n, s, m, l or x.
source: Jocher and Qiu 2024, Ultralytics YOLO11 (docs.ultralytics.com/models/yolo11)
extends: yolo_blocks
input: [3, 640, 640]
params:
  classes: 80
  scale: n
  units: max(1, round(2 * $depth))
  nested: $scale in [m, l, x]
  block: {c3k2: {depth: $units, nested: $nested}}

layers:
  - name: backbone
    layers:
      - {name: stem, conv_bn: {out: $c1, kernel: 3, stride: 2}}
      - {name: down2, conv_bn: {out: $c2, kernel: 3, stride: 2}}
      - {name: stage2, c3k2: {out: $c3, depth: $units, nested: $nested, expansion: 0.25}}
      - {name: down3, conv_bn: {out: $c3, kernel: 3, stride: 2}}
      - {name: stage3, c3k2: {out: $c4, depth: $units, nested: $nested, expansion: 0.25}}
      - {name: down4, conv_bn: {out: $c4, kernel: 3, stride: 2}}
      - {name: stage4, c3k2: {out: $c4, depth: $units, nested: true}}
      - {name: down5, conv_bn: {out: $c5, kernel: 3, stride: 2}}
      - {name: stage5, c3k2: {out: $c5, depth: $units, nested: true}}
  - name: neck
    layers:
      - {name: sppf, sppf: $c5}
      - {name: psa, c2psa: {out: $c5, depth: $units}}
      - concat: [upsample: 2, from: backbone@16]
      - {name: top_down4, $block: {out: $c4}}
      - concat: [upsample: 2, from: backbone@8]
      - {name: top_down3, $block: {out: $c3}}
      - {name: downsample4, conv_bn: {out: $c3, kernel: 3, stride: 2}}
      - concat: [identity, from: top_down4]
      - {name: bottom_up4, $block: {out: $c4}}
      - {name: downsample5, conv_bn: {out: $c4, kernel: 3, stride: 2}}
      - concat: [identity, from: psa]
      - {name: bottom_up5, c3k2: {out: $c5, depth: $units, nested: true}}
  - {name: levels, bundle: [from: neck@8, from: neck@16, from: neck@32]}
  - detect: {classes: $classes, separable: true}
