description: ViT-Ti/16 with axial rotary positions in place of learned ones, so that it takes images of any size.
source: After Heo et al. 2024, Rotary Position Embedding for Vision Transformer (arXiv:2403.13298)
input: [3, 224, 224]
params: {classes: 1000, patch: 16, width: 192, depth: 12, heads: 3}
defaults:
  conv: {init: trunc_normal}
  layer_norm: {eps: 1e-6}
  rotary_positions: {base: 100}

layers:
  - {name: patches, conv: {out: $width, kernel: $patch, stride: $patch}}
  - {name: block, repeat: $depth, transformer: {heads: $heads, rotary: true}}
  - layer_norm
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
