description: YOLOv8, a detector without anchors. `scale` is n, s, m, l or x.
source: Jocher et al. 2023, Ultralytics YOLOv8 (docs.ultralytics.com/models/yolov8)
extends: yolo_blocks
input: [3, 640, 640]
params:
  classes: 80
  scale: n
  width: "[0.25, 0.5, 0.75, 1, 1.25][$scale_index]"
  depth: "[0.33, 0.33, 0.67, 1, 1][$scale_index]"
  max_channels: "[1024, 1024, 768, 512, 512][$scale_index]"
  block: {c2f: {depth: round(3 * $depth)}}

layers:
  - name: backbone
    layers:
      - {name: stem, conv_bn: {out: $c1, kernel: 3, stride: 2}}
      - {name: down2, conv_bn: {out: $c2, kernel: 3, stride: 2}}
      - {name: stage2, c2f: {out: $c2, depth: round(3 * $depth), shortcut: true}}
      - {name: down3, conv_bn: {out: $c3, kernel: 3, stride: 2}}
      - {name: stage3, c2f: {out: $c3, depth: round(6 * $depth), shortcut: true}}
      - {name: down4, conv_bn: {out: $c4, kernel: 3, stride: 2}}
      - {name: stage4, c2f: {out: $c4, depth: round(6 * $depth), shortcut: true}}
      - {name: down5, conv_bn: {out: $c5, kernel: 3, stride: 2}}
      - {name: stage5, c2f: {out: $c5, depth: round(3 * $depth), shortcut: true}}
  - name: neck
    layers:
      - {name: sppf, sppf: $c5}
      - concat: [upsample: 2, from: backbone@16]
      - {name: top_down4, $block: {out: $c4}}
      - concat: [upsample: 2, from: backbone@8]
      - {name: top_down3, $block: {out: $c3}}
      - {name: downsample4, conv_bn: {out: $c3, kernel: 3, stride: 2}}
      - concat: [identity, from: top_down4]
      - {name: bottom_up4, $block: {out: $c4}}
      - {name: downsample5, conv_bn: {out: $c4, kernel: 3, stride: 2}}
      - concat: [identity, from: sppf]
      - {name: bottom_up5, $block: {out: $c5}}
  - {name: levels, bundle: [from: neck@8, from: neck@16, from: neck@32]}
  - detect: $classes
