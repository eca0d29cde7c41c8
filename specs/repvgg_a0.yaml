description: RepVGG-A0 as it trains, with three branches in each block that add up to one 3x3.
source: "Ding et al. 2021, RepVGG: Making VGG-style ConvNets Great Again (arXiv:2101.03697)"
input: [3, 224, 224]
params: {classes: 1000, depths: [2, 4, 14, 1], widths: [48, 96, 192, 1280]}

blocks:
  repvgg:
    params: {out: required, stride: 1}
    layers:
      - add:
          1x1: [conv_bn: {out: $out, kernel: 1, stride: $stride, act: identity}]
          3x3: [conv_bn: {out: $out, kernel: 3, stride: $stride, act: identity}]
          shortcut: {batch_norm: {}, when: $stride == 1 and $in_channels == $out}
      - relu

layers:
  - {name: stem, repvgg: {out: "min(64, $widths[0])", stride: 2}}
  - name: stage
    for: {depth: $depths, width: $widths}
    layers:
      - {name: block, repeat: $depth, repvgg: {out: $width, stride: 2 if $first else 1}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
