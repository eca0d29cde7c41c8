description: MLP-Mixer-S/16, where one MLP mixes the patches and another the channels.
source: "Tolstikhin et al. 2021, MLP-Mixer: An all-MLP Architecture for Vision (arXiv:2105.01601)"
input: [3, 224, 224]
params: {classes: 1000, patch: 16, width: 512, depth: 8}
defaults:
  layer_norm: {eps: 1e-6}

blocks:
  mixer:
    layers:
      - name: tokens
        add:
          shortcut: identity
          main: [layer_norm, rearrange: c n -> n c, feed_forward: {hidden: $width // 2}, rearrange: n c -> c n]
      - name: channels
        add:
          shortcut: identity
          main: [layer_norm, feed_forward]

layers:
  - {name: patches, conv: {out: $width, kernel: $patch, stride: $patch}}
  - rearrange: c h w -> c (h w)
  - {name: block, repeat: $depth, mixer: {}}
  - layer_norm
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
