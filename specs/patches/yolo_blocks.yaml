description: The blocks of the YOLO family, from v3 to 26, for specs to extend.
source: The YOLO papers, and Ultralytics' documentation

params:
  act: silu
  rep_act: $act                   # After parallel convolutions that could be merged into one.
  block: c2f                      # What the neck is made of.
  scale: n
  scale_index: index([n, s, m, l, x], $scale)
  width: "[0.25, 0.5, 1, 1, 1.5][$scale_index]"
  depth: "[0.5, 0.5, 0.5, 1, 1][$scale_index]"
  max_channels: "[1024, 1024, 512, 512, 512][$scale_index]"
  c1: 8 * ceil(min(64, $max_channels) * $width / 8)     # The channels at P1, which has stride 2.
  c2: 8 * ceil(min(128, $max_channels) * $width / 8)
  c3: 8 * ceil(min(256, $max_channels) * $width / 8)
  c4: 8 * ceil(min(512, $max_channels) * $width / 8)
  c5: 8 * ceil(min(1024, $max_channels) * $width / 8)

defaults:
  conv_bn: {act: $act}
  detect: {act: $act}
  batch_norm: {eps: 1e-3, momentum: 0.03}

blocks:
  bottleneck:
    description: Two convolutions, with a shortcut if the channels stay the same.
    params: {out: $channels, shortcut: true, groups: 1, kernels: [3, 3], expansion: 0.5}
    layers:
      - add:
          main:
            - {name: first, conv_bn: {out: int($out * $expansion), kernel: "$kernels[0]"}}
            - {name: second, conv_bn: {out: $out, kernel: "$kernels[1]", groups: $groups}}
          shortcut: {when: $shortcut and $channels == $out, layers: [identity]}

  c3:
    description: YOLOv5's cross-stage block. Half of the channels go through the bottlenecks, and half go round them.
    params:
      out: $channels
      depth: 1
      shortcut: true
      groups: 1
      expansion: 0.5
      kernels: [1, 3]
      unit: {bottleneck: {shortcut: $shortcut, groups: $groups, kernels: $kernels, expansion: 1}}
    layers:
      - concat:
          main:
            - {name: reduce, conv_bn: {out: int($out * $expansion), kernel: 1}}
            - {name: unit, repeat: $depth, layers: [$unit]}
          bypass: [conv_bn: {out: int($out * $expansion), kernel: 1}]
      - {name: project, conv_bn: {out: $out, kernel: 1}}

  c2:
    description: A cross-stage block whose two halves come from one convolution.
    params: {out: $channels, depth: 1, shortcut: true, groups: 1, expansion: 0.5}
    layers:
      - {name: expand, conv_bn: {out: 2 * int($out * $expansion), kernel: 1}}
      - concat:
          main:
            - slice: {stop: $channels // 2}
            - {name: unit, repeat: $depth, bottleneck: {shortcut: $shortcut, groups: $groups, expansion: 1}}
          bypass: [slice: {start: $channels // 2}]
      - {name: project, conv_bn: {out: $out, kernel: 1}}

  c2f:
    description: YOLOv8's cross-stage block, which joins the output of every unit.
    params:
      out: $channels
      depth: 1
      shortcut: false
      groups: 1
      expansion: 0.5
      hidden: int($out * $expansion)
      unit: {bottleneck: {shortcut: $shortcut, groups: $groups, expansion: 1}}
    layers:
      - {name: expand, conv_bn: {out: 2 * $hidden, kernel: 1}}
      - slice: {start: $hidden}
      - {name: unit, repeat: $depth, layers: [$unit]}
      - concat: [from: expand, from: "unit[:]"]
      - {name: project, conv_bn: {out: $out, kernel: 1}}

  c3k2:
    description: YOLO11's c2f. Its unit is a bottleneck, or a c3 of two if `nested`, or a bottleneck and a psa.
    params: {out: $channels, depth: 1, nested: false, expansion: 0.5, attend: false, groups: 1, shortcut: true}
    layers:
      - c2f:
          out: $out
          depth: $depth
          expansion: $expansion
          unit:
            layers:
              - {bottleneck: {shortcut: $shortcut, groups: $groups}, when: $attend or not $nested}
              - {c3: {depth: 2, shortcut: $shortcut, groups: $groups, kernels: [3, 3]}, when: $nested and not $attend}
              - {psa: {}, when: $attend}

  sppf:
    description: Fast spatial pyramid pooling, which joins the outputs of a chain of max pools.
    params:
      {out: $channels, kernel: 5, pools: 3, shortcut: false, hidden: $channels // 2, hidden_act: $act}
    layers:
      - add:
          main:
            - {name: reduce, conv_bn: {out: $hidden, kernel: 1, act: $hidden_act}}
            - {name: pool, repeat: $pools, max_pool: {kernel: $kernel, stride: 1, padding: $kernel // 2}}
            - concat: [from: reduce, from: "pool[:]"]
            - {name: project, conv_bn: {out: $out, kernel: 1}}
          shortcut: {when: $shortcut and $channels == $out, layers: [identity]}

  spp_parallel:
    description: YOLOv3's spatial pyramid pooling, with max pools of several sizes side by side.
    params: {out: $channels, kernels: [5, 9, 13]}
    layers:
      - {name: reduce, conv_bn: {out: $channels // 2, kernel: 1}}
      - bundle: {for: {kernel: $kernels}, layers: [max_pool: {kernel: $kernel, stride: 1, padding: $kernel // 2}]}
      - concat: [from: reduce, identity]
      - {name: project, conv_bn: {out: $out, kernel: 1}}

  psa:
    description: A transformer layer of convolutions. A depthwise one on the values tells positions apart.
    params:
      heads: max(1, $channels // 64)
      key_width: $heads * ($channels // $heads // 2)
      position_kernel: 3
      areas: 1                    # Positions attend only within each of this many bands of rows.
      mlp_ratio: 2
    layers:
      - name: attend
        add:
          shortcut: identity
          main:
            - {name: qkv, conv_bn: {out: 2 * $key_width + $channels, kernel: 1, act: identity}}
            - add:
                content:
                  - {rearrange: c h w -> c (h w), when: $areas > 1}
                  - {rearrange: {pattern: c (a n) -> c a n, sizes: {a: $areas}}, when: $areas > 1}
                  - bundle:
                      query: [slice: {stop: $key_width}]
                      key: [slice: {start: $key_width, stop: 2 * $key_width}]
                      value: [slice: {start: 2 * $key_width}]
                  - attention: {heads: $heads, over: "[2] if $areas > 1 else $default"}
                  - {rearrange: c a n -> c (a n), when: $areas > 1}
                  - {rearrange: {pattern: c (h w) -> c h w, like: input}, when: $areas > 1}
                position:
                  - slice: {start: 2 * $key_width}
                  - conv_bn: {out: $channels, kernel: $position_kernel, groups: $channels, act: identity}
            - {name: project, conv_bn: {out: $channels, kernel: 1, act: identity}}
      - name: mlp
        add:
          shortcut: identity
          main:
            - {name: expand, conv_bn: {out: int($mlp_ratio * $channels), kernel: 1}}
            - {name: project, conv_bn: {out: $in_channels, kernel: 1, act: identity}}

  c2psa:
    description: A cross-stage block with attention on half of the channels.
    params: {out: $channels, depth: 1, expansion: 0.5}
    layers:
      - {name: expand, conv_bn: {out: 2 * int($out * $expansion), kernel: 1}}
      - concat:
          bypass: [slice: {stop: $channels // 2}]
          main:
            - slice: {start: $channels // 2}
            - {name: unit, repeat: $depth, psa: {}}
      - {name: project, conv_bn: {out: $out, kernel: 1}}

  a2c2f:
    description: YOLO12's block. Its unit is two layers of attention within areas, or else a c3 of two.
    params:
      {out: $channels, depth: 1, attend: true, areas: 1, residual: false, mlp_ratio: 2, expansion: 0.5, groups: 1,
       shortcut: true}
    layers:
      - add:
          main:
            - {name: reduce, conv_bn: {out: int($out * $expansion), kernel: 1}}
            - name: unit
              repeat: $depth
              layers:
                - psa:
                    {heads: $channels // 32, key_width: $channels, position_kernel: 7, areas: $areas,
                     mlp_ratio: $mlp_ratio}
                  when: $attend
                  repeat: 2
                - {c3: {depth: 2, shortcut: $shortcut, groups: $groups, kernels: [3, 3]}, when: not $attend}
            - concat: [from: reduce, from: "unit[:]"]
            - {name: project, conv_bn: {out: $out, kernel: 1}}
            - {scale: {by: 0.01, learn: true}, when: $attend and $residual}
          shortcut: {when: $attend and $residual, layers: [identity]}

  ghost_conv:
    description: GhostNet's convolution, which makes half of its channels from the other half, depthwise.
    params: {out: required, kernel: 1, stride: 1, groups: 1, act: $act}
    layers:
      - {name: primary, conv_bn: {out: $out // 2, kernel: $kernel, stride: $stride, groups: $groups, act: $act}}
      - concat: [identity, conv_bn: {out: $channels, kernel: 5, groups: $channels, act: $act}]

  ghost_bottleneck:
    description: Two ghost convolutions with a shortcut.
    params: {out: $channels, kernel: 3, stride: 1}
    layers:
      - add:
          main:
            - {name: first, ghost_conv: $out // 2}
            - conv_bn: {out: $channels, kernel: $kernel, stride: $stride, groups: $channels, act: identity}
              when: $stride == 2
            - {name: second, ghost_conv: {out: $out, act: identity}}
          shortcut:
            - when: $stride == 2
              layers:
                - conv_bn: {out: $channels, kernel: $kernel, stride: $stride, groups: $channels, act: identity}
                - conv_bn: {out: $out, kernel: 1, act: identity}

  c3_ghost:
    description: A c3 of ghost bottlenecks.
    params: {out: $channels, depth: 1, expansion: 0.5}
    layers:
      - c3: {out: $out, depth: $depth, expansion: $expansion, unit: ghost_bottleneck}

  rep_conv:
    description: RepVGG's convolution as it is trained, a 3x3 and a 1x1 side by side.
    layers:
      - add: {for: {kernel: [3, 1]}, layers: [conv_bn: {out: $channels, kernel: $kernel, act: identity}]}
      - $rep_act

  elan:
    description: YOLOv9's layer aggregation, a c2f of two units. With `depth` above 0, each starts with a c3.
    params: {out: required, hidden: required, unit_width: required, depth: 1}
    layers:
      - c2f:
          out: $out
          depth: 2
          hidden: $hidden // 2
          unit:
            layers:
              - when: $depth > 0
                c3:
                  out: $unit_width
                  depth: $depth
                  unit: {add: {main: [rep_conv, conv_bn: {out: $channels, kernel: 3}], shortcut: identity}}
              - conv_bn: {out: $unit_width, kernel: 3}

  aconv:
    description: YOLOv9's light downsampling, a blur and a strided convolution.
    params: {out: required}
    layers:
      - avg_pool: {kernel: 2, stride: 1}
      - conv_bn: {out: $out, kernel: 3, stride: 2}

  adown:
    description: YOLOv9's downsampling, by a convolution on half of the channels and a max pool on the rest.
    params: {out: required}
    layers:
      - avg_pool: {kernel: 2, stride: 1}
      - concat:
          strided: [slice: {stop: $channels // 2}, conv_bn: {out: $out // 2, kernel: 3, stride: 2}]
          pooled:
            - slice: {start: $channels // 2}
            - max_pool: {kernel: 3, stride: 2, padding: 1}
            - conv_bn: {out: $out // 2, kernel: 1}

  scdown:
    description: YOLOv10's downsampling, which changes the channels first and then the size.
    params: {out: required, kernel: 3, stride: 2}
    layers:
      - {name: mix, conv_bn: {out: $out, kernel: 1}}
      - {name: depthwise, conv_bn: {out: $out, kernel: $kernel, stride: $stride, groups: $out, act: identity}}

  cib:
    description: YOLOv10's compact inverted block, of depthwise and pointwise convolutions in turn.
    params: {shortcut: true, large_kernel: false}
    layers:
      - add:
          main:
            - {name: first, conv_bn: {out: $channels, kernel: 3, groups: $channels}}
            - {name: expand, conv_bn: {out: 2 * $channels, kernel: 1}}
            - add:
                for: {kernel: "[7, 3] if $large_kernel else [3]"}
                layers: [conv_bn: {out: $channels, kernel: $kernel, groups: $channels, act: identity}]
            - $rep_act
            - {name: project, conv_bn: {out: $in_channels, kernel: 1}}
            - {name: last, conv_bn: {out: $channels, kernel: 3, groups: $channels}}
          shortcut: {when: $shortcut, layers: [identity]}

  c2f_cib:
    description: A c2f of compact inverted blocks.
    params: {out: $channels, depth: 1, shortcut: false, large_kernel: false, expansion: 0.5}
    layers:
      - c2f:
          out: $out
          depth: $depth
          expansion: $expansion
          unit: {cib: {shortcut: $shortcut, large_kernel: $large_kernel}}

  focus:
    description: The first YOLOv5's stem, which moves each 2x2 patch into the channels.
    params: {out: required, kernel: 1, stride: 1}
    layers:
      - rearrange: {pattern: c (h p) (w q) -> (q p c) h w, sizes: {p: 2, q: 2}}
      - conv_bn: {out: $out, kernel: $kernel, stride: $stride}
