description: Inception v2 (BN-Inception), with BatchNorm and two 3x3s in place of each 5x5.
source: Ioffe and Szegedy 2015, Batch Normalization (arXiv:1502.03167)
input: [3, 224, 224]
params: {classes: 1000}
defaults:
  conv_bn: {bias: true}
  max_pool: {ceil_mode: true}

blocks:
  inception:
    params:
      {out1: required, in3: required, out3: required, in33: required, out33: required, project: 128, pool: avg_pool}
    layers:
      - concat:
          1x1: [conv_bn: {out: $out1, kernel: 1}]
          3x3: [conv_bn: {out: $in3, kernel: 1}, conv_bn: {out: $out3, kernel: 3}]
          double_3x3: [conv_bn: {out: $in33, kernel: 1}, {conv_bn: {out: $out33, kernel: 3}, repeat: 2}]
          pool: [$pool: {kernel: 3, stride: 1, padding: 1}, conv_bn: {out: $project, kernel: 1}]

  reduction:
    params: {in3: required, out3: required, in33: required, out33: required}
    layers:
      - concat:
          3x3: [conv_bn: {out: $in3, kernel: 1}, conv_bn: {out: $out3, kernel: 3, stride: 2}]
          double_3x3:
            - conv_bn: {out: $in33, kernel: 1}
            - conv_bn: {out: $out33, kernel: 3}
            - conv_bn: {out: $out33, kernel: 3, stride: 2}
          pool: [max_pool: {kernel: 3, stride: 2}]

layers:
  - name: stem
    layers:
      - conv_bn: {out: 64, kernel: 7, stride: 2}
      - max_pool: {kernel: 3, stride: 2}
      - conv_bn: {out: 64, kernel: 1}
      - conv_bn: {out: 192, kernel: 3}
      - max_pool: {kernel: 3, stride: 2}
  - {name: inception_3a, inception: {out1: 64, in3: 64, out3: 64, in33: 64, out33: 96, project: 32}}
  - {name: inception_3b, inception: {out1: 64, in3: 64, out3: 96, in33: 64, out33: 96, project: 64}}
  - {name: inception_3c, reduction: {in3: 128, out3: 160, in33: 64, out33: 96}}
  - {name: inception_4a, inception: {out1: 224, in3: 64, out3: 96, in33: 96, out33: 128}}
  - {name: inception_4b, inception: {out1: 192, in3: 96, out3: 128, in33: 96, out33: 128}}
  - {name: inception_4c, inception: {out1: 160, in3: 128, out3: 160, in33: 128, out33: 160}}
  - {name: inception_4d, inception: {out1: 96, in3: 128, out3: 192, in33: 160, out33: 192}}
  - {name: inception_4e, reduction: {in3: 128, out3: 192, in33: 192, out33: 256}}
  - {name: inception_5a, inception: {out1: 352, in3: 192, out3: 320, in33: 160, out33: 224}}
  - {name: inception_5b, inception: {out1: 352, in3: 192, out3: 320, in33: 192, out33: 224, pool: max_pool}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
