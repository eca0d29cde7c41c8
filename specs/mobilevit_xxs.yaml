description: MobileViT-XXS, inverted residuals with transformers between the patches of the last three stages.
source: "Mehta and Rastegari 2021, MobileViT: Light-weight Vision Transformer (arXiv:2110.02178)"
input: [3, 256, 256]
params: {classes: 1000, expansion: 2, patch: 2}
defaults:
  conv_bn: {act: silu}

blocks:
  inverted:
    params: {out: required, stride: 1}
    layers:
      - add:
          main:
            - {name: expand, conv_bn: {out: $expansion * $channels, kernel: 1}}
            - {name: depthwise, conv_bn: {out: $channels, kernel: 3, stride: $stride, groups: $channels}}
            - {name: project, conv_bn: {out: $out, kernel: 1, act: identity}}
          shortcut: {from: input, when: $stride == 1 and $in_channels == $out}

  mobilevit:
    description: Each pixel of a patch attends to the same pixel of every other patch.
    params: {width: required, depth: required}
    layers:
      - concat:
          shortcut: identity
          main:
            - {name: local, conv_bn: {out: $channels, kernel: 3}}
            - {name: embed, pointwise: {out: $width, bias: false}}
            - {name: unfold, rearrange: {pattern: c (h p) (w q) -> c (p q) (h w), sizes: {p: $patch, q: $patch}}}
            - {transformer: {heads: 4, expansion: 2, act: silu, over: [2]}, repeat: $depth}
            - layer_norm
            - {name: fold, rearrange: {pattern: c (p q) (h w) -> c (h p) (w q), sizes: {p: $patch}, like: input}}
            - {name: project, conv_bn: {out: $in_channels, kernel: 1}}
      - {name: fuse, conv_bn: {out: $in_channels, kernel: 3}}

layers:
  - {name: stem, conv_bn: {out: 16, kernel: 3, stride: 2}}
  - name: stage
    for:
      out:    [16, 24, 48, 64, 80]
      count:  [ 1,  3,  1,  1,  1]
      down:   [ 1,  2,  2,  2,  2]
      tokens: [ 0,  0, 64, 80, 96]   # The transformers' width
      depth:  [ 0,  0,  2,  4,  3]   # and number.
    layers:
      - {name: block, repeat: $count, inverted: {out: $out, stride: $down if $first else 1}}
      - {mobilevit: {width: $tokens, depth: $depth}, when: $depth > 0}
  - {name: features, conv_bn: {out: 4 * $channels, kernel: 1}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
