description: A U-Net on ResNet-18, or on any other CNN with `--set encoder=NAME`.
source: "Ronneberger et al. 2015, U-Net: Convolutional Networks for Biomedical Image Segmentation (arXiv:1505.04597)"
input: [3, 256, 256]
params: {classes: 2, encoder: resnet18}

layers:
  - {name: encoder, network: {extends: $encoder, until: "@~32"}}
  - name: up
    for:
      skip: [encoder@~16, encoder@~8, encoder@~4, encoder@~2]   # The nearest strides that it has.
      width: [256, 128, 64, 32]
    layers:
      - concat: [upsample: {like: $skip}, from: $skip]
      - {conv_bn: {out: $width, kernel: 3}, repeat: 2}
  - upsample: {like: input}
  - {name: refine, conv_bn: {out: 16, kernel: 3}, repeat: 2}
  - {name: classifier, conv: {out: $classes, kernel: 3, padding: same}}
