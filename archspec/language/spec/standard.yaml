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

  pointwise:
    description: A linear layer on each position or token.
    params: {out: required, bias: true}
    layers:
      - conv: {out: $out, kernel: 1, bias: $bias}

  # The blocks below spell `pointwise` out, since many specs have a block of that name with a norm in it.
  self_attention:
    description: Multi-head self-attention between the positions of a map, with its two projections.
    params: {heads: 1, bias: true, dropout: 0, over: $default, causal: $default, rotary: false}
    layers:
      - {name: qkv, conv: {out: 3 * $channels, kernel: 1, bias: $bias}}
      - name: rotary
        when: $rotary
        bundle:
          query: [slice: {stop: $in_channels}, rotary_positions: $heads]
          key: [slice: {start: $in_channels, stop: 2 * $in_channels}, rotary_positions: $heads]
          value: [slice: {start: 2 * $in_channels}]
      - attention: {heads: $heads, dropout: $dropout, over: $over, causal: $causal}
      - {name: project, conv: {out: $channels, kernel: 1}}

  feed_forward:
    description: A two-layer MLP on each position or token.
    params: {expansion: 4, hidden: int($expansion * $channels), act: gelu, dropout: 0}
    layers:
      - {name: expand, conv: {out: $hidden, kernel: 1}}
      - $act
      - {dropout: $dropout, when: $dropout > 0}
      - {name: project, conv: {out: $in_channels, kernel: 1}}

  transformer:
    description: A pre-norm transformer layer, self-attention and then an MLP, each with a skip.
    params:
      {heads: 1, expansion: 4, act: gelu, dropout: 0, drop_path: 0, over: $default, causal: $default, rotary: $default}
    layers:
      - name: attend
        add:
          shortcut: identity
          main:
            - layer_norm
            - self_attention: {heads: $heads, over: $over, causal: $causal, rotary: $rotary}
            - {dropout: $dropout, when: $dropout > 0}
            - {drop_path: $drop_path, when: $drop_path > 0}
      - name: mlp
        add:
          shortcut: identity
          main:
            - layer_norm
            - feed_forward: {expansion: $expansion, act: $act, dropout: $dropout}
            - {dropout: $dropout, when: $dropout > 0}
            - {drop_path: $drop_path, when: $drop_path > 0}

  relative_bias:
    description: A learned bias for attention's scores, by head and by the offset between a query and a key.
    params: {heads: required, window: required, mirrored: false, stride: 1, class_token: false}
    layers:
      - {name: zero, formula: "0 * mean(x, space)[0]"}
      - flatten
      - name: offsets
        formula:
          weights:
            table:
              shape:
                - $heads
                - $window[0] if $mirrored else 2 * $window[0] - 1
                - $window[1] if $mirrored else 2 * $window[1] - 1
              init: 0
          result: table + x
      - {pad: {amount: [["$window[0] - 1", 0], ["$window[1] - 1", 0]], mode: reflect}, when: $mirrored}
      - for: {axis: [2, 1], side: ["$window[1]", "$window[0]"]}
        concat:
          for: {start: "range($side - 1, -1, -$stride)"}
          layers: [slice: {start: $start, stop: $start + $side, dim: $axis}]
      - rearrange: {pattern: (n g) h w -> g n (h w), sizes: {g: $heads}}
      - name: class_token
        when: $class_token
        formula:
          weights: {ends: {shape: [$heads, 3], init: 0}}
          let: {row: "concat([ends[:, 0], ends[:, 1] + 0 * x[:, 0]], 2)", column: "ends[:, 2] + 0 * x[:, :, 0]"}
          result: concat([row, concat([column, x], 2)], 1)

  relative_attention:
    description: Attention with a `relative_bias`, on channels x windows x positions. `shift` masks as Swin does.
    params: {heads: required, window: required, mirrored: false, stride: 1, class_token: false, shift: 0, rows: 1}
    layers:
      - when: len($size) == 2
        bundle: {for: {n: range(3)}, layers: [slice: {start: $n * $channels // 3, stop: ($n + 1) * $channels // 3}]}
      - name: inputs
        bundle:
          query: [pick: 0, rearrange: {pattern: (g c) w n -> g c w n, sizes: {g: $heads}}]
          key: [pick: 1, rearrange: {pattern: (g c) w n -> g c w n, sizes: {g: $heads}}]
          value: [pick: 2, rearrange: {pattern: (g c) w n -> g c w n, sizes: {g: $heads}}]
          bias:
            - pick: 0
            - relative_bias:
                {heads: $heads, window: $window, mirrored: $mirrored, stride: $stride, class_token: $class_token}
          mask:
            when: $shift > 0
            layers:
              - pick: 0
              - {name: one, formula: "1 + 0 * x[0, :, 0]"}
              - rearrange: {pattern: 1 (h w) 1 -> 1 h w, sizes: {h: $rows}}
              - upsample: {scale: $window}
              - pad: [[0, -$shift], [0, -$shift]]
              - pad: [[0, $shift], [0, $shift]]
              - {name: region, formula: "max(x, 1) + 2 * max(x, 2)"}
              - rearrange: {pattern: 1 (h p) (w q) -> (p q) (h w), sizes: {p: "$window[0]", q: "$window[1]"}}
              - bundle: {query: [rearrange: n w -> 1 n 1 w], key: [rearrange: n w -> 1 1 n w]}
              - formula: -100 * minimum(abs(query - key), 1)
      - formula:
          let: {scores: 'einsum("g c w i, g c w j -> g i j w", query, key) / sqrt(count(query, 1)) + bias'}
          result: einsum("g i j w, g c w j -> g c w i", softmax(scores + mask if $shift > 0 else scores, 2), value)
      - rearrange: g c w n -> (g c) w n

  non_local:
    description: A non-local block in its embedded Gaussian form. It starts as the identity.
    params: {reduction: 2, hidden: "max(1, $channels // $reduction)"}
    layers:
      - add:
          shortcut: identity
          main:
            - bundle:
                query: [conv: {out: $hidden, kernel: 1}]
                key: [conv: {out: $hidden, kernel: 1}]
                value: [conv: {out: $hidden, kernel: 1}]
            - attention: {scale: 1}
            - {name: project, conv: {out: $in_channels, kernel: 1}}
            - batch_norm: {init: 0}

  eca:
    description: Efficient channel attention, a gate from a convolution across the channels.
    params: {kernel: "max(3, int((log2($channels) + 1) / 2) // 2 * 2 + 1)"}
    layers:
      - bundle:
          x: identity
          gate:
            - global_avg_pool
            - flatten
            - rearrange: c -> 1 c
            - conv: {out: 1, kernel: $kernel, padding: same, bias: false}
            - flatten
      - formula: x * sigmoid(gate)

  coordinate_attention:
    description: A gate for each row and one for each column, from their means.
    params: {reduction: 32, hidden: "max(8, $channels // $reduction)", act: hardswish}
    layers:
      - name: mean
        bundle:
          rows: [formula: "mean(x, 2)"]
          columns: [formula: "mean(x, 1)", rearrange: c 1 w -> c w 1]
      - formula: concat([rows, columns], 1)
      - {name: reduce, conv_bn: {out: $hidden, kernel: 1, bias: true, act: $act}}
      - name: gate
        bundle:
          x: {from: input}
          rows: [crop: {like: mean.rows, keep: first}, conv: {out: $in_channels, kernel: 1}]
          columns:
            - crop: {like: mean.columns, keep: last}
            - rearrange: c w 1 -> c 1 w
            - conv: {out: $in_channels, kernel: 1}
      - formula: x * sigmoid(columns) * sigmoid(rows)

  simam:
    description: A gate without weights, open for the values that stand out in their map.
    params: {eps: 1e-4}
    layers:
      - formula:
          let:
            energy: (x - mean(x, space)) ** 2
            variance: sum(energy, space) / (count(x, space) - 1)
          result: x * sigmoid(energy / (4 * (variance + $eps)) + 0.5)

  grn:
    description: Global response normalisation, from ConvNeXt V2.
    params: {eps: 1e-6}
    layers:
      - formula:
          weights: {gamma: {shape: [$channels], init: 0}, beta: {shape: [$channels], init: 0}}
          let:
            strength: sqrt(sum(x ** 2, space))
          result: x + gamma * x * strength / (mean(strength, channels) + $eps) + beta

  aspp:
    description: Atrous spatial pyramid pooling, from DeepLab v3.
    params: {out: 256, rates: [6, 12, 18], separable: false, dropout: 0.5}
    layers:
      - concat:
          point: [conv_bn: {out: $out, kernel: 1}]
          atrous:
            - concat:
                for: {rate: $rates}
                layers:
                  - name: depthwise
                    conv: {out: $channels, kernel: 3, padding: same, dilation: $rate, groups: $channels, bias: false}
                    when: $separable
                  - conv_bn: {out: $out, kernel: 1 if $separable else 3, dilation: 1 if $separable else $rate}
          image: [global_avg_pool, conv_bn: {out: $out, kernel: 1}, upsample: {like: input}]
      - {name: project, conv_bn: {out: $out, kernel: 1}}
      - {dropout: $dropout, when: $dropout > 0}

  pixel_shuffle:
    description: Trades channels for resolution, as torch's PixelShuffle does.
    params: {scale: 2}
    layers:
      - {name: signal, when: len($size) == 1, rearrange: {pattern: (c p) w -> c (w p), sizes: {p: $scale}}}
      - name: picture
        when: len($size) not in [1, 3]
        rearrange: {pattern: (c p q) h w -> c (h p) (w q), sizes: {p: $scale, q: $scale}}
      - name: volume
        when: len($size) == 3
        rearrange: {pattern: (c p q r) d h w -> c (d p) (h q) (w r), sizes: {p: $scale, q: $scale, r: $scale}}

  pixel_unshuffle:
    description: Trades resolution for channels, as torch's PixelUnshuffle does.
    params: {scale: 2}
    layers:
      - {name: signal, when: len($size) == 1, rearrange: {pattern: c (w p) -> (c p) w, sizes: {p: $scale}}}
      - name: picture
        when: len($size) not in [1, 3]
        rearrange: {pattern: c (h p) (w q) -> (c p q) h w, sizes: {p: $scale, q: $scale}}
      - name: volume
        when: len($size) == 3
        rearrange: {pattern: c (d p) (h q) (w r) -> (c p q r) d h w, sizes: {p: $scale, q: $scale, r: $scale}}

  sinusoidal_positions:
    description: Adds the Transformer's fixed sines and cosines. In a map, each axis has an equal share of the channels.
    params: {base: 10000}
    layers:
      - formula:
          let:
            width: count(x, 0) / len($size)
            axis: floor((position(x, 0) + 0.5) / width)
            channel: position(x, 0) - axis * width
            pair: floor((channel + 0.5) / 2)
            place: where(axis < 1, position(x, 1), where(axis < len($size) - 1, position(x, -2), position(x, -1)))
            angle: place * $base ** (-2 * pair / width)
          result: x + where(channel - 2 * pair < 0.5, sin(angle), cos(angle))

  rotary_positions:
    description: Turns pairs of a query's or key's channels by their position. Each axis has an equal share of a head.
    params: {heads: 1, base: 10000, interleaved: true}
    layers:
      - name: pairs
        rearrange: {pattern: (g f t) ... -> g f t ..., sizes: {g: $heads, t: 2}}
        when: $interleaved
      - name: halves
        rearrange: {pattern: (g t f) ... -> g f t ..., sizes: {g: $heads, t: 2}}
        when: not $interleaved
      - name: turn
        formula:
          let:
            width: count(x, 1) / (len($size) - 2)
            axis: floor((position(x, 1) + 0.5) / width)
            place: where(axis < 1, position(x, 3), where(axis < len($size) - 3, position(x, -2), position(x, -1)))
            angle: place * $base ** (axis - position(x, 1) / width) * (2 * position(x, 2) - 1)
          result: x * cos(angle) + flip(x, 2) * sin(angle)
      - {name: from_pairs, rearrange: g f t ... -> (g f t) ..., when: $interleaved}
      - {name: from_halves, rearrange: g f t ... -> (g t f) ..., when: not $interleaved}

  coord_conv:
    description: CoordConv, a convolution that also reads each position's coordinates, from -1 to 1 along each axis.
    params: {out: required, kernel: required, stride: 1, padding: same, bias: true}
    layers:
      - concat:
          x: identity
          coordinates:
            - concat:
                for: {axis: "range(1, len($size) + 1)"}
                layers:
                  - formula:
                      let: {zeros: "0 * (position(x, 1) + position(x, min(2, len($size))) + position(x, -1))"}
                      result: zeros + 2 * position(x, $axis) / maximum(count(x, $axis) - 1, 1) - 1
      - conv: {out: $out, kernel: $kernel, stride: $stride, padding: $padding, bias: $bias}

  deform_conv:
    description: torchvision's deformable convolution, after a convolution that gives its offsets, which start at 0.
    params:
      {out: required, kernel: 3, stride: 1, padding: $dilation * ($kernel - 1) // 2, dilation: 1, groups: 1, bias: true,
       offset_groups: 1, modulated: false}
    layers:
      - name: offsets
        conv:
          {out: 2 * $offset_groups * $kernel ** 2, kernel: $kernel, stride: $stride, padding: $padding,
           dilation: $dilation, bias: true, init: zeros, bias_init: 0}
      - {name: taps, rearrange: {pattern: (g p q t) h w -> (g t) p q h w, sizes: {p: $kernel, q: $kernel, t: 2}}}
      - name: mask
        from: input
        when: $modulated
        layers:
          - conv:
              {out: $offset_groups * $kernel ** 2, kernel: $kernel, stride: $stride, padding: $padding,
               dilation: $dilation, bias: true, init: zeros, bias_init: 0}
          - sigmoid
          - rearrange: {pattern: (g p q) h w -> g (h p) (w q), sizes: {p: $kernel, q: $kernel}}
      - {name: grouped, from: input, rearrange: {pattern: (g c) h w -> g c h w, sizes: {g: $offset_groups}}}
      - name: sample
        concat:
          for: {group: range($offset_groups)}
          layers:
            - bundle:
                map: [slice: {start: $group, stop: $group + 1}, rearrange: 1 c h w -> c h w]
                grid:
                  - bundle: {x: {from: input}, taps: {from: taps}}
                  - formula:
                      let:
                        row: taps[2 * $group] + ($dilation * position(taps, 1) + $stride * position(taps, 3))
                        column: taps[2 * $group + 1] + ($dilation * position(taps, 2) + $stride * position(taps, 4))
                      result: >-
                        concat([(2 * (column - $padding) + 1) / count(x, 2), (2 * (row - $padding) + 1) / count(x, 1)],
                        0) - 1
                  - rearrange: t p q h w -> t (h p) (w q)
            - grid_sample: {mode: bilinear, padding: zeros, align_corners: false}
            - {when: $modulated, multiply: [identity, [from: mask, slice: {start: $group, stop: $group + 1}]]}
      - conv: {out: $out, kernel: $kernel, stride: $kernel, padding: 0, dilation: 1, groups: $groups, bias: $bias}

  dysample:
    description: DySample, which upsamples at learned offsets for each group of channels. It starts as bilinear.
    params: {scale: 2, groups: 4}
    layers:
      - {name: offsets, conv: {out: 2 * $groups * $scale ** 2, kernel: 1, bias: true, init: zeros, bias_init: 0}}
      - {name: spread, rearrange: {pattern: (t g p q) h w -> (t g) (h p) (w q), sizes: {t: 2, p: $scale, q: $scale}}}
      - {name: grouped, from: input, rearrange: {pattern: (g c) h w -> g c h w, sizes: {g: $groups}}}
      - name: sample
        concat:
          for: {group: range($groups)}
          layers:
            - bundle:
                map: [slice: {start: $group, stop: $group + 1}, rearrange: 1 c h w -> c h w]
                grid:
                  - from: spread
                  - formula:
                      let:
                        column: 0.25 * $scale * x[$group] + position(x, 2)
                        row: 0.25 * $scale * x[$groups + $group] + position(x, 1)
                      result: concat([(2 * column + 1) / count(x, 2), (2 * row + 1) / count(x, 1)], 0) - 1
            - grid_sample: {mode: bilinear, padding: border, align_corners: false}

  spatial_transformer:
    description: Warps a map by an affine transform that `localization` finds in it. It starts as the identity.
    params:
      localization:
        layers:
          - {repeat: 2, layers: [conv: {out: 16, kernel: 5, stride: 2, padding: 2}, relu]}
          - adaptive_avg_pool: 4
          - flatten
          - linear: 32
          - relu
      padding: zeros
    layers:
      - bundle:
          map: identity
          grid:
            - bundle:
                x: identity
                change:
                  - {name: localization, layers: [$localization]}
                  - flatten
                  - {name: affine, linear: {out: 6, bias: true, init: zeros, bias_init: 0}}
            - formula:
                let:
                  across: (2 * position(x, 2) + 1) / count(x, 2) - 1
                  down: (2 * position(x, 1) + 1) / count(x, 1) - 1
                  column: (1 + change[0]) * across + change[1] * down + change[2]
                  row: change[3] * across + (1 + change[4]) * down + change[5]
                result: concat([column, row], 0)
      - grid_sample: {mode: bilinear, padding: $padding, align_corners: false}

  detect:
    description: Ends a detector. It reads one map or a bundle of them, and gives a `detect_level` for each.
    params: {classes: required, bins: 16, separable: false, nms_free: false, width: min($channels), act: silu}
    layers:
      - bundle: [identity]
      - name: one_to_many
        when: $nms_free
        for: {level: range(len($channels))}
        head:
          training_only: true
          layers:
            - pick: $level
            - detect_level: {classes: $classes, bins: $bins, separable: $separable, width: $width, act: $act}
      - name: level
        bundle:
          for: {level: range(len($channels))}
          layers:
            - pick: $level
            - {formula: detach(x), when: $nms_free}
            - detect_level: {classes: $classes, bins: $bins, separable: $separable, width: $width, act: $act}

  detect_level:
    description: At each position, `bins` logits for the distance to each side of a box, then a logit for each class.
    params:
      classes: required
      bins: 16
      separable: false
      width: $channels
      act: silu
      box_width: max(16, $width // 4, 4 * $bins)
      class_width: max($width, min($classes, 100))
    layers:
      - concat:
          box:
            - {name: hidden, repeat: 2, conv_bn: {out: $box_width, kernel: 3, act: $act}}
            - {name: distances, conv: {out: 4 * $bins, kernel: 1, bias_init: 2}}
          score:
            - name: hidden
              repeat: 2
              layers:
                - name: depthwise
                  when: $separable
                  conv_bn: {out: $channels, kernel: 3, groups: $channels, act: $act}
                - conv_bn: {out: $class_width, kernel: 1 if $separable else 3, act: $act}
            - {name: classifier, conv: {out: $classes, kernel: 1, bias_init: log(0.01 / $classes)}}
