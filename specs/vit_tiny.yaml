description: ViT-Ti/16, a transformer on patches of 16x16 pixels.
source: "Dosovitskiy et al. 2020, An Image is Worth 16x16 Words (arXiv:2010.11929)"
input: [3, 224, 224]
params: {classes: 1000, patch: 16, width: 192, depth: 12, heads: 3}
defaults:
  conv: {init: trunc_normal}
  layer_norm: {eps: 1e-6}

layers:
  - {name: patches, conv: {out: $width, kernel: $patch, stride: $patch}}
  - {name: tokens, rearrange: c h w -> c (h w)}
  - name: embed
    formula:
      weights:
        class_token: {shape: [$width, 1], init: 0}
        positions: {shape: [$width, "$size[0] + 1"], init: trunc_normal}
      result: concat([class_token, x], 1) + positions
  - {name: block, repeat: $depth, transformer: {heads: $heads}}
  - layer_norm
  - {name: class_token, formula: "x[:, 0]"}
  - flatten
  - {name: classifier, linear: $classes}
