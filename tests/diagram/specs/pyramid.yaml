description: A feature pyramid with one shared detection head on each level.
input: [3, 256, 256]
blocks:
  basic:
    params: {out: required, stride: 1}
    layers:
      - add:
          main: [conv_bn: {out: $out, kernel: 3, stride: $stride}, conv_bn: {out: $out, kernel: 3, act: identity}]
          shortcut: [projection: {out: $out, stride: $stride}]
      - relu
layers:
  - {name: stem, conv_bn: {out: 32, kernel: 7, stride: 4}}
  - name: stage
    for: {width: [64, 128, 256]}
    layers: [{basic: {out: $width, stride: 2 if $first else 1}, repeat: 2}]
  - {name: top, conv: {out: 64, kernel: 1}}
  - name: p5
    head:
      layers:
        - {name: detect, layers: [conv: {out: 64, kernel: 3, padding: 1}, relu, conv: {out: 36, kernel: 1}]}
  - name: merge4
    add: [upsample: 2, {from: stage.1, conv: {out: 64, kernel: 1}}]
  - {name: p4, head: {layers: [reuse: detect]}}
  - name: merge3
    add: [upsample: 2, {from: stage.0, conv: {out: 64, kernel: 1}}]
  - reuse: detect
