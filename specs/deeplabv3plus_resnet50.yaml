description: DeepLab v3+ on a dilated ResNet-50, or on any other CNN with `--set encoder=NAME`.
source: Chen et al. 2018, Encoder-Decoder with Atrous Separable Convolution (arXiv:1802.02611)
input: [3, 512, 512]
params:
  classes: 21
  width: 256
  rates: [12, 24, 36]
  encoder: resnet50
  dilated: $encoder in [resnet50, resnet101, resnet152]   # Others run as they are, mostly to stride 32.
defaults:
  upsample: {mode: bilinear, align_corners: true}

layers:
  - name: encoder
    network: {extends: "[$encoder, dilated] if $dilated else $encoder", until: "@~32"}
  - aspp: {out: $width, rates: $rates, separable: true}
  - {name: context, layers: [separable_conv: $width, batch_norm, relu]}
  - name: merge
    concat:
      context: [upsample: {like: encoder@~4}]
      detail: [from: encoder@~4, conv_bn: {out: 48, kernel: 1}]
  - {name: refine, layers: [separable_conv: $width, batch_norm, relu]}
  - {name: classifier, conv: {out: $classes, kernel: 1}}
  - upsample: {like: input}
