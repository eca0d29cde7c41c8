input: [3, 64, 64]
blocks:
  up: {params: {skip: required}, layers: [concat: [upsample: 2, $skip], conv_bn: {out: $channels // 3, kernel: 3}]}
layers:
  - {name: e, for: {w: [16, 32, 64, 128]}, layers: [conv_bn: {out: $w, kernel: 3, stride: 1 if $first else 2}]}
  - bundle:
      mask: [{repeat: 3, up: {skip: {from: "e[2 - $i]"}}}, conv: {out: 2, kernel: 1}]
      depth: [{repeat: 3, up: {skip: {from: "e[2 - $i]"}}}, conv: {out: 1, kernel: 1}]
      label: [global_avg_pool, flatten, linear: 10]
