description: DeepLab v3+ on a dilated ResNet-50.
source: Chen et al. 2018, Encoder-Decoder with Atrous Separable Convolution (arXiv:1802.02611)
input: [3, 512, 512]
params: {classes: 21, width: 256, rates: [12, 24, 36]}
defaults:
  upsample: {mode: bilinear, align_corners: true}

layers:
  - name: encoder
    network:
      extends: resnet50
      params: {output_stride: 16}
      edits:   # torchvision leaves the stage's first block undilated; segmentation-models-pytorch does not.
        - {in: bottleneck, at: "stage[3].block[0]", change: spatial, set: {dilation: 2}}
      until: stage
  - aspp: {out: $width, rates: $rates, separable: true}
  - {name: context, layers: [separable_conv: $width, batch_norm, relu]}
  - name: merge
    concat:
      context: [upsample: {like: encoder.stage.0}]
      detail: [from: encoder.stage.0, conv_bn: {out: 48, kernel: 1}]
  - {name: refine, layers: [separable_conv: $width, batch_norm, relu]}
  - {name: classifier, conv: {out: $classes, kernel: 1}}
  - upsample: {like: input}
