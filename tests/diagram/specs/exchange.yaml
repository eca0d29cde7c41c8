description: Three resolutions that all feed each other, as in HRNet, and a fan of 32 branches.
input: [8, 32, 32]
layers:
  - concat: {repeat: 32, layers: [conv_bn: {out: 4, kernel: 1}, conv_bn: {out: 1, kernel: 3}]}
  - {name: high, conv_bn: {out: 8, kernel: 3}}
  - {name: middle, conv_bn: {out: 8, kernel: 3, stride: 2}}
  - {name: low, conv_bn: {out: 8, kernel: 3, stride: 2}}
  - {name: high2, add: [from: high, {from: middle, upsample: 2}, {from: low, upsample: 4}]}
  - {name: middle2, add: [{from: high, avg_pool: 2}, from: middle, {from: low, upsample: 2}]}
  - {name: low2, add: [{from: high, avg_pool: 4}, {from: middle, avg_pool: 2}, from: low]}
  - concat: [from: high2, {from: middle2, upsample: {like: high}}, {from: low2, upsample: {like: high}}]
  - multiply: [identity, identity]
