# These layer names are state_dict keys in users' weights, so they never change.
blocks:
  conv_bn:
    description: Convolution, BatchNorm and an activation.
    params: {out: required, kernel: required, stride: 1, padding: same, dilation: 1, groups: 1, bias: false, act: relu}
    layers:
      - conv:
          {out: $out, kernel: $kernel, stride: $stride, padding: $padding, dilation: $dilation, groups: $groups,
           bias: $bias}
      - batch_norm
      - $act

  projection:
    description: A residual's shortcut, which is a 1x1 conv_bn only where the shape changes.
    params: {out: required, stride: 1}
    layers:
      - conv_bn: {out: $out, kernel: 1, stride: $stride, act: identity}
        when: max($stride) > 1 or $channels != $out

  se:
    description: Squeeze and excitation, a gate for each channel.
    params: {reduction: 16, hidden: "max(1, $channels // $reduction)", act: relu, gate: sigmoid}
    layers:
      - multiply:
          x: identity
          gate:
            - global_avg_pool
            - {name: reduce, conv: {out: $hidden, kernel: 1, bias: true}}
            - $act
            - {name: expand, conv: {out: $in_channels, kernel: 1, bias: true}}
            - $gate

  cbam:
    description: A gate for each channel, then one for each position.
    params: {reduction: 16, hidden: "max(1, $channels // $reduction)", kernel: 7}
    layers:
      - name: channel
        multiply:
          x: identity
          gate:
            - add:
                avg:
                  - global_avg_pool
                  - name: mlp
                    layers:
                      - {name: reduce, conv: {out: $hidden, kernel: 1, bias: true}}
                      - relu
                      - {name: expand, conv: {out: $in_channels, kernel: 1, bias: true}}
                max: [global_max_pool, reuse: mlp]
            - sigmoid
      - name: spatial
        multiply:
          x: identity
          gate: [concat: [channel_max, channel_mean], conv_bn: {out: 1, kernel: $kernel, act: sigmoid}]

  separable_conv:
    description: A depthwise convolution, then a pointwise one.
    params: {out: required, kernel: 3, stride: 1}
    layers:
      - name: depthwise
        conv: {out: $channels, kernel: $kernel, stride: $stride, padding: same, groups: $channels, bias: false}
      - {name: pointwise, conv: {out: $out, kernel: 1, bias: false}}

  spp:
    description: Spatial pyramid pooling, which gives one flat size for any image size.
    params: {levels: [1, 2, 4]}
    layers:
      - concat: {for: {level: $levels}, layers: [adaptive_max_pool: $level, flatten]}
