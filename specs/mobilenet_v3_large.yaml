description: MobileNet v3 Large, searched inverted residuals with squeeze-and-excitation.
source: Howard et al. 2019, Searching for MobileNetV3 (arXiv:1905.02244)
input: [3, 224, 224]
params: {classes: 1000, width: 1.0, hidden: 1280, dropout: 0.2}
defaults:
  batch_norm: {eps: 1e-3, momentum: 0.01}

blocks:
  inverted:
    params:
      kernel: required
      inner: required
      out: required
      stride: 1
      se: false
      act: hardswish
      expanded: make_divisible($inner * $width)
      projected: make_divisible($out * $width)
    layers:
      - add:
          main:
            - {name: expand, conv_bn: {out: $expanded, kernel: 1, act: $act}, when: $expanded != $channels}
            - name: depthwise
              conv_bn: {out: $channels, kernel: $kernel, stride: $stride, groups: $channels, act: $act}
            - {se: {hidden: make_divisible($channels // 4), gate: hardsigmoid}, when: $se}
            - {name: project, conv_bn: {out: $projected, kernel: 1, act: identity}}
          shortcut: {from: input, when: $stride == 1 and $in_channels == $projected}

layers:
  - {name: stem, conv_bn: {out: make_divisible(16 * $width), kernel: 3, stride: 2, act: hardswish}}
  - name: body   # The paper's Table 1.
    layers:
      - inverted: {kernel: 3, inner: 16, out: 16, act: relu}
      - inverted: {kernel: 3, inner: 64, out: 24, act: relu, stride: 2}
      - inverted: {kernel: 3, inner: 72, out: 24, act: relu}
      - inverted: {kernel: 5, inner: 72, out: 40, act: relu, se: true, stride: 2}
      - inverted: {kernel: 5, inner: 120, out: 40, act: relu, se: true}
      - inverted: {kernel: 5, inner: 120, out: 40, act: relu, se: true}
      - inverted: {kernel: 3, inner: 240, out: 80, stride: 2}
      - inverted: {kernel: 3, inner: 200, out: 80}
      - inverted: {kernel: 3, inner: 184, out: 80}
      - inverted: {kernel: 3, inner: 184, out: 80}
      - inverted: {kernel: 3, inner: 480, out: 112, se: true}
      - inverted: {kernel: 3, inner: 672, out: 112, se: true}
      - inverted: {kernel: 5, inner: 672, out: 160, se: true, stride: 2}
      - inverted: {kernel: 5, inner: 960, out: 160, se: true}
      - inverted: {kernel: 5, inner: 960, out: 160, se: true}
  - {name: features, conv_bn: {out: 6 * $channels, kernel: 1, act: hardswish}}
  - global_avg_pool
  - flatten
  - {name: hidden, linear: make_divisible($hidden * $width)}
  - hardswish
  - dropout: $dropout
  - {name: classifier, linear: $classes}
