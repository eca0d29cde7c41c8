description: Xception, a residual stack of depthwise separable convolutions.
source: "Chollet 2016, Xception: Deep Learning with Depthwise Separable Convolutions (arXiv:1610.02357)"
input: [3, 299, 299]
params: {classes: 1000, depth: 8}

blocks:
  separable:
    params: {out: required, activate: true}
    layers: [{relu: {}, when: $activate}, separable_conv: $out, batch_norm]

  down:
    params: {out: required, inner: $out, activate: true}
    layers:
      - add:
          main:
            - separable: {out: $inner, activate: $activate}
            - separable: $out
            - max_pool: {kernel: 3, stride: 2, padding: 1}
          shortcut:
            - projection: {out: $out, stride: 2}

layers:
  - name: stem
    layers:
      - conv_bn: {out: 32, kernel: 3, stride: 2, padding: valid}
      - conv_bn: {out: 64, kernel: 3, padding: valid}
  - name: entry
    for: {width: [128, 256, 728]}
    down: {out: $width, activate: not $first}   # The stem ends in a ReLU already.
  - name: middle
    repeat: $depth
    add:
      main: [{separable: 728, repeat: 3}]
      shortcut: identity
  - name: exit
    layers:
      - down: {out: 1024, inner: 728}
      - {name: features, for: {width: [1536, 2048]}, layers: [separable_conv: $width, batch_norm, relu]}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
