description: ResNet-50 with pre-activation, so that nothing stands on the identity path.
source: He et al. 2016, Identity Mappings in Deep Residual Networks (arXiv:1603.05027)
extends: resnet50

blocks:
  bottleneck:
    params: {width: required, stride: 1, entry: false, dilation: 1, inner: $width * $base_width // 64 * $cardinality}
    layers:
      - batch_norm
      - relu
      - add:
          main:
            - {name: reduce, conv_bn: {out: $inner, kernel: 1, stride: $stride if $early_stride else 1}}
            - name: spatial
              conv_bn: {out: $inner, kernel: 3, stride: 1 if $early_stride else $stride, groups: $cardinality,
                        dilation: ceil($dilation / 2) if $entry else $dilation}
            - {name: expand, conv: {out: 4 * $width, kernel: 1, bias: false}}
          # The projection reads the activated tensor, the identity the raw one.
          projection: {conv: {out: 4 * $width, kernel: 1, stride: $stride, bias: false}, when: $entry}
          shortcut: {from: input, when: not $entry}

edits:
  - replace: stem.conv_bn
    with: {name: conv, conv: {out: round(64 * $width_mult), kernel: 7, stride: 2, padding: same, bias: false}}
  - {after: stage, insert: [batch_norm, relu]}
