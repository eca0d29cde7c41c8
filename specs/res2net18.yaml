description: ResNet-18 with the second 3x3 of each block split as in Res2Net.
source: "Gao et al. 2019, Res2Net: A New Multi-scale Backbone Architecture (arXiv:1904.01169)"
extends: res2net50
params: {depths: [2, 2, 2, 2], block: basic}

# Our reading, since the paper splits bottleneck blocks only. The stride is before the split, so slices always mix.
blocks:
  basic:
    params: {width: required, stride: 1, entry: false, dilation: 1}
    layers:
      - add:
          main:
            - name: first
              conv_bn: {out: $width, kernel: 3, stride: $stride, dilation: ceil($dilation / 2) if $entry else $dilation}
            - {name: second, hierarchy: {dilation: $dilation if $dilation > 1 else $default}}
          shortcut:
            - projection: {out: $width, stride: $stride}
      - relu
