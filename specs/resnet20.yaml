description: ResNet-20 for CIFAR-10, with shortcuts that have no weights.
source: He et al. 2015, Deep Residual Learning for Image Recognition (arXiv:1512.03385)
input: [3, 32, 32]
params: {classes: 10, depth: 20, width: 16}

blocks:
  basic:
    params: {out: required, stride: 1}
    layers:
      - add:
          main:
            - {name: first, conv_bn: {out: $out, kernel: 3, stride: $stride}}
            - {name: second, conv_bn: {out: $out, kernel: 3, act: identity}}
          shortcut:   # The paper's option A: every other pixel, and zeros for the new channels.
            - when: $stride > 1
              formula:
                let: {kept: "x[:, ::2, ::2]", zeros: "0 * kept[:$channels // 2]"}
                result: concat([zeros, kept, zeros], 0)
      - relu

layers:
  - {name: stem, conv_bn: {out: $width, kernel: 3}}
  - name: stage
    for: {factor: [1, 2, 4], down: [1, 2, 2]}
    layers:
      - {name: block, repeat: ($depth - 2) / 6, basic: {out: $width * $factor, stride: $down if $first else 1}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
