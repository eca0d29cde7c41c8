description: Inception v1 (GoogLeNet) as in the paper, with two auxiliary classifiers.
source: Szegedy et al. 2014, Going Deeper with Convolutions (arXiv:1409.4842)
input: [3, 224, 224]
params: {classes: 1000, dropout: 0.4}
defaults:
  max_pool: {ceil_mode: true}

blocks:
  conv_relu:
    params: {out: required, kernel: required, stride: 1}
    layers: [conv: {out: $out, kernel: $kernel, stride: $stride, padding: same, init: he}, relu]

  inception:
    description: Four views of the same input, side by side. The params are the columns of the paper's Table 1.
    params: {out1: required, reduce3: required, out3: required, reduce5: required, out5: required, project: required}
    layers:
      - concat:
          1x1: [conv_relu: {out: $out1, kernel: 1}]
          3x3: [conv_relu: {out: $reduce3, kernel: 1}, conv_relu: {out: $out3, kernel: 3}]
          5x5: [conv_relu: {out: $reduce5, kernel: 1}, conv_relu: {out: $out5, kernel: 5}]
          pool: [max_pool: {kernel: 3, stride: 1, padding: 1}, conv_relu: {out: $project, kernel: 1}]

  auxiliary:
    layers:
      - avg_pool: {kernel: 5, stride: 3}
      - conv_relu: {out: 128, kernel: 1}
      - flatten
      - {name: hidden, linear: 1024}
      - relu
      - dropout: 0.7
      - {name: classifier, linear: $classes}

layers:
  - name: stem
    layers:
      - {name: conv1, conv_relu: {out: 64, kernel: 7, stride: 2}}
      - {name: pool1, max_pool: {kernel: 3, stride: 2}}
      - {name: norm1, lrn: 5}
      - {name: reduce, conv_relu: {out: 64, kernel: 1}}
      - {name: conv2, conv_relu: {out: 192, kernel: 3}}
      - {name: norm2, lrn: 5}
      - {name: pool2, max_pool: {kernel: 3, stride: 2}}
  - {name: inception_3a, inception: {out1: 64, reduce3: 96, out3: 128, reduce5: 16, out5: 32, project: 32}}
  - {name: inception_3b, inception: {out1: 128, reduce3: 128, out3: 192, reduce5: 32, out5: 96, project: 64}}
  - {name: pool3, max_pool: {kernel: 3, stride: 2}}
  - {name: inception_4a, inception: {out1: 192, reduce3: 96, out3: 208, reduce5: 16, out5: 48, project: 64}}
  - {name: aux1, head: {layers: [auxiliary], training_only: true, loss_weight: 0.3}}
  - {name: inception_4b, inception: {out1: 160, reduce3: 112, out3: 224, reduce5: 24, out5: 64, project: 64}}
  - {name: inception_4c, inception: {out1: 128, reduce3: 128, out3: 256, reduce5: 24, out5: 64, project: 64}}
  - {name: inception_4d, inception: {out1: 112, reduce3: 144, out3: 288, reduce5: 32, out5: 64, project: 64}}
  - {name: aux2, head: {layers: [auxiliary], training_only: true, loss_weight: 0.3}}
  - {name: inception_4e, inception: {out1: 256, reduce3: 160, out3: 320, reduce5: 32, out5: 128, project: 128}}
  - {name: pool4, max_pool: {kernel: 3, stride: 2}}
  - {name: inception_5a, inception: {out1: 256, reduce3: 160, out3: 320, reduce5: 32, out5: 128, project: 128}}
  - {name: inception_5b, inception: {out1: 384, reduce3: 192, out3: 384, reduce5: 48, out5: 128, project: 128}}
  - global_avg_pool
  - flatten
  - dropout: $dropout
  - {name: classifier, linear: $classes}

train:   # The paper gives no epochs, batch size, learning rate or weight decay; those are our choice.
  epochs: 250
  batch_size: 32
  optimizer: sgd
  learning_rate: 0.01
  momentum: 0.9
  weight_decay: 2e-4
  schedule: step
  step_epochs: 8
  step_factor: 0.96
  crop_area: 0.08
  flip: true
  color_jitter: 0.4
