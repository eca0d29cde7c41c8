description: Three BiFPN layers with weighted sums, on a small backbone.
input: [3, 256, 256]
blocks:
  fuse2:
    layers:
      - formula: {weights: {w: {shape: [2], init: 1}}, let: {v: relu(w)}, result: "(v[0] * a + v[1] * b) / (sum(v, 0) + 1e-4)"}
  fuse3:
    layers:
      - formula: {weights: {w: {shape: [3], init: 1}}, let: {v: relu(w)}, result: "(v[0] * a + v[1] * b + v[2] * c) / (sum(v, 0) + 1e-4)"}
  node: {layers: [silu, separable_conv: $channels, batch_norm]}
  bifpn:
    layers:
      - {name: i3, pick: p3}
      - {name: i4, from: input, pick: p4}
      - {name: i5, from: input, pick: p5}
      - {name: td4, layers: [bundle: {a: {from: i4}, b: [from: i5, upsample: 2]}, fuse2, node]}
      - {name: o3, layers: [bundle: {a: {from: i3}, b: [from: td4, upsample: 2]}, fuse2, node]}
      - {name: o4, layers: [bundle: {a: {from: i4}, b: {from: td4}, c: [from: o3, max_pool: 2]}, fuse3, node]}
      - {name: o5, layers: [bundle: {a: {from: i5}, b: [from: o4, max_pool: 2]}, fuse2, node]}
      - bundle: {p3: {from: o3}, p4: {from: o4}, p5: {from: o5}}
layers:
  - {name: backbone, network: {extends: resnet18, until: stage}}
  - bundle:
      p3: [from: backbone.stage.1, conv_bn: {out: 64, kernel: 1}]
      p4: [from: backbone.stage.2, conv_bn: {out: 64, kernel: 1}]
      p5: [from: backbone.stage.3, conv_bn: {out: 64, kernel: 1}]
  - {name: neck, bifpn: {}, repeat: 3}
  - bundle:
      for: {level: [p3, p4, p5]}
      layers: [pick: $level, conv_bn: {out: 64, kernel: 3}, conv: {out: 36, kernel: 1}]
