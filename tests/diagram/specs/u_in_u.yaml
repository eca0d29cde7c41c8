input: [3, 64, 64]
blocks:
  rsu:
    params: {depth: required}
    layers:
      - {name: stem, conv_bn: {out: 16, kernel: 3}}
      - {name: down, repeat: $depth, layers: [{name: c, conv_bn: {out: 8, kernel: 3}}, max_pool: 2]}
      - conv_bn: {out: 8, kernel: 3, dilation: 2}
      - {repeat: $depth, layers: [concat: [upsample: 2, from: "down[-1 - $i].c"], conv_bn: {out: 16 if $last else 8, kernel: 3}]}
      - add: [identity, from: stem]
layers:
  - {name: en, for: {d: [3, 2, 2]}, layers: [{name: u, rsu: $d}, max_pool: 2]}
  - rsu: 1
  - {name: de, for: {d: [2, 2, 3]}, layers: [concat: [upsample: 2, from: "en[-1 - $i].u"], rsu: $d]}
  - conv: {out: 1, kernel: 1}
