description: RetinaNet, with five levels.
input: [3, 512, 512]
blocks:
  subnets:
    layers:
      - concat:
          classes: [{layers: [conv: {out: 256, kernel: 3, padding: 1}, relu], repeat: 4}, conv: {out: 720, kernel: 3, padding: 1}]
          boxes: [{layers: [conv: {out: 256, kernel: 3, padding: 1}, relu], repeat: 4}, conv: {out: 36, kernel: 3, padding: 1}]
layers:
  - {name: resnet, network: {extends: resnet50, until: stage}}
  - {name: m5, conv: {out: 256, kernel: 1}}
  - {name: m4, add: [upsample: 2, {from: resnet.stage.2, conv: {out: 256, kernel: 1}}]}
  - {name: m3, add: [upsample: 2, {from: resnet.stage.1, conv: {out: 256, kernel: 1}}]}
  - {name: p6, from: resnet.stage.3, conv: {out: 256, kernel: 3, stride: 2, padding: 1}}
  - {name: p7, layers: [relu, conv: {out: 256, kernel: 3, stride: 2, padding: 1}]}
  - bundle:
      level3: [from: m3, conv: {out: 256, kernel: 3, padding: 1}, subnets]
      level4: [from: m4, conv: {out: 256, kernel: 3, padding: 1}, subnets]
      level5: [from: m5, conv: {out: 256, kernel: 3, padding: 1}, subnets]
      level6: [from: p6, subnets]
      level7: [from: p7, subnets]
