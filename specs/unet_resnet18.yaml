description: A U-Net on ResNet-18, or on any ResNet.
source: "Ronneberger et al. 2015, U-Net: Convolutional Networks for Biomedical Image Segmentation (arXiv:1505.04597)"
input: [3, 256, 256]
params: {classes: 2, encoder: resnet18}

layers:
  - {name: encoder, network: {extends: $encoder, until: stage}}
  - name: up
    for:
      skip: [encoder.stage.2, encoder.stage.1, encoder.stage.0, encoder.stem.conv_bn]
      width: [256, 128, 64, 32]
    layers:
      - concat: [upsample: {like: $skip}, from: $skip]
      - {conv_bn: {out: $width, kernel: 3}, repeat: 2}
  - upsample: {like: input}
  - {name: refine, conv_bn: {out: 16, kernel: 3}, repeat: 2}
  - {name: classifier, conv: {out: $classes, kernel: 3, padding: same}}
