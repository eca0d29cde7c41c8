description: ResNet-18, four stages of residual blocks with two 3x3s each.
source: He et al. 2015, Deep Residual Learning for Image Recognition (arXiv:1512.03385)
extends: resnet50
params: {depths: [2, 2, 2, 2], block: basic}

blocks:
  basic:
    params: {width: required, stride: 1, entry: false, dilation: 1}
    layers:
      - add:
          main:
            - name: first
              conv_bn: {out: $width, kernel: 3, stride: $stride, dilation: ceil($dilation / 2) if $entry else $dilation}
            - {name: second, conv_bn: {out: $width, kernel: 3, dilation: $dilation, act: identity}}
          shortcut:
            - projection: {out: $width, stride: $stride}
      - relu
