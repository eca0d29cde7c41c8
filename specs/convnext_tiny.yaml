description: ConvNeXt-T, a ResNet rebuilt with a transformer's habits.
source: Liu et al. 2022, A ConvNet for the 2020s (arXiv:2201.03545)
input: [3, 224, 224]
params: {classes: 1000, width: 96, depths: [3, 3, 9, 3], drop_path: 0.1}
defaults:
  conv: {init: trunc_normal, bias_init: 0}
  layer_norm: {eps: 1e-6}

blocks:
  convnext:
    layers:
      - add:
          main:
            - {name: depthwise, conv: {out: $channels, kernel: 7, padding: same, groups: $channels}}
            - layer_norm
            - {name: expand, pointwise: 4 * $channels}
            - gelu
            - {name: project, pointwise: $in_channels}
            - name: layer_scale
              formula: {weights: {gamma: {shape: [$channels], init: 1e-6}}, result: gamma * x}
            - drop_path: $drop_path * $run / max(1, $runs - 1)
          shortcut: identity

layers:
  - {name: stem, layers: [conv: {out: $width, kernel: 4, stride: 4}, layer_norm]}
  - name: stage
    for: {depth: $depths}
    layers:
      - {name: down, when: not $first, layers: [layer_norm, conv: {out: 2 * $channels, kernel: 2, stride: 2}]}
      - {name: block, repeat: $depth, convnext: {}}
  - global_avg_pool
  - layer_norm
  - flatten
  - {name: classifier, linear: {out: $classes, init: trunc_normal, bias_init: 0}}
