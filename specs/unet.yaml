description: U-Net, padded so that the output has the input's size, and with BatchNorm.
source: "Ronneberger et al. 2015, U-Net: Convolutional Networks for Biomedical Image Segmentation (arXiv:1505.04597)"
input: [3, 256, 256]
params: {classes: 2, width: 64, depth: 4}

layers:
  - name: down
    for: {level: range($depth)}
    layers:
      - {name: skip, conv_bn: {out: $width * 2 ** $level, kernel: 3}, repeat: 2}
      - max_pool: 2
  - {name: bottom, conv_bn: {out: $width * 2 ** $depth, kernel: 3}, repeat: 2}
  - name: up
    repeat: $depth
    layers:
      - concat:
          skip: {from: "down[-1 - $i].skip"}
          below:
            - conv_transpose: {out: $channels // 2, kernel: 2, stride: 2}
            - upsample: {like: "down[-1 - $i].skip"}   # For an odd size, which the pool rounded down.
      - {conv_bn: {out: $channels // 2 if $first else $channels, kernel: 3}, repeat: 2}
  - {name: classifier, conv: {out: $classes, kernel: 1}}
