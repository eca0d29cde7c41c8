description: Res2Net-50 (26w x 4s), ResNet-50 with each 3x3 split into a hierarchy of smaller ones.
source: "Gao et al. 2019, Res2Net: A New Multi-scale Backbone Architecture (arXiv:1904.01169)"
extends: resnet50
params: {scale: 4, base_width: 26}

blocks:
  hierarchy:
    description: Filters each slice together with the result for the slice before. The last slice passes through.
    params: {stride: 1, entry: false, dilation: 1}   # In a stage's first block, the entry, the slices stay apart.
    layers:
      - split:
          parts: $scale
          layers:
            - name: mix
              add: [identity, from: previous]
              when: not ($first or $last or $entry)
            - name: filter
              conv_bn: {out: $channels, kernel: 3, stride: $stride, dilation: $dilation, groups: $cardinality}
              when: not $last or $scale == 1
            - name: pool
              avg_pool: {kernel: 3, stride: $stride, padding: 1}
              when: $entry and $last and $scale > 1

edits:
  - in: bottleneck
    replace: reduce
    with: {conv_bn: {out: $scale * $inner, kernel: 1, stride: $stride if $early_stride else 1}}
  - in: bottleneck
    replace: spatial
    with:
      hierarchy:
        stride: 1 if $early_stride else $stride
        entry: $entry
        dilation: (ceil($dilation / 2) if $entry else $dilation) if $output_stride < 32 else $default

train:
  epochs: 90
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 1e-4
  schedule: step
  step_epochs: 30
  step_factor: 0.1
  crop_area: 0.08
  flip: true
