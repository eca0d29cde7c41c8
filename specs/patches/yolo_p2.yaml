description: Gives a YOLO a fourth level at stride 4, for small objects.

edits:
  - after: top_down3
    insert:
      - concat: [upsample: 2, from: backbone@4]
      - {name: top_down2, $block: {out: $c2}}
      - {name: downsample3, conv_bn: {out: $c2, kernel: 3, stride: 2}}
      - concat: [identity, from: top_down3]
      - {name: bottom_up3, $block: {out: $c3}}
  - replace: levels
    with: {bundle: [from: neck@4, from: neck@8, from: neck@16, from: neck@32]}
