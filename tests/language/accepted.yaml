# What the language means. The form is explained in test_cases.py.

# Paths
- name: unnamed layers are counted as written and skip names that are taken
  layers: "[relu, {relu: {}, when: false}, ReLU, {name: relu_3, tanh: {}}, [relu], {layers: [relu]}]"
  paths: relu relu_4 relu_3 group.relu group_2.relu
- name: passes and unnamed branches are numbered, and a branch is a group
  layers: "[{relu: {}, repeat: 2}, add: [tanh, [abs, abs]], concat: {1x1: relu, 0x3: {layers: [abs]}, on: abs}]"
  paths: relu.0 relu.1 add.0.tanh add.1.abs add.1.abs_2 add concat.1x1.relu concat.0x3.abs concat.on.abs concat
- name: a layer in a parameter is named after the parameter
  layers: "[$act, $act, {$block: {out: 2, kernel: 1}}, $type]"
  more: "params: {act: {leaky_relu: 0.1}, block: conv_bn, type: tanh}"
  paths: act act_2 block.conv block.batch_norm block.act type_2
- name: the slices of a split and the copies of a dense block
  layers: "[split: {parts: 2, layers: [relu]}, dense_block: {count: 2, layers: [tanh]}]"
  graph: |
    input = input(): 4x8x8
    split.0.part = slice(input, stop=2): 2x8x8
    split.0.relu = relu(split.0.part): 2x8x8
    split.1.part = slice(input, start=2, stop=4): 2x8x8
    split.1.relu = relu(split.1.part): 2x8x8
    split = concat(split.0.relu, split.1.relu): 4x8x8
    dense_block.0.tanh = tanh(split): 4x8x8
    dense_block.1.input = concat(split, dense_block.0.tanh): 8x8x8
    dense_block.1.tanh = tanh(dense_block.1.input): 8x8x8
    dense_block = concat(split, dense_block.0.tanh, dense_block.1.tanh): 16x8x8
    return out = dense_block

# Modifiers and loops
- name: a false when evaluates nothing else
  layers: "[relu, {when: false, from: nowhere, conv: {out: 1 // 0, kernel: 1}}]"
  same_as: "[relu]"
- name: no passes
  layers: "[relu, {tanh: {}, repeat: 0}, {abs: {}, for: {x: []}}, dense_block: {count: 0, layers: [abs]}]"
  same_as: "[relu]"
- name: fields are evaluated on each pass
  layers: "[{conv: {out: $channels * 2 + $i, kernel: 3 if $last else 1}, repeat: 2}]"
  same_as: "[conv: {out: 8, kernel: 1}, conv: {out: 17, kernel: 3}]"
- name: lists advance together, and an inner loop sees the outer variables
  layers: "[{for: {w: [2, 3], n: [1, 2]}, layers: [{conv: {out: $w + $i, kernel: 1}, repeat: $n}]}]"
  same_as: "[conv: {out: 2, kernel: 1}, conv: {out: 3, kernel: 1}, conv: {out: 4, kernel: 1}]"
- name: a loop over layers
  layers: "[{for: {act: [relu, {elu: 2}, [abs, tanh]]}, $act: {}}]"
  same_as: "[relu, elu: 2, abs, tanh]"
- name: channels are those after from in fields, and before it in when
  layers: "[add: [conv: {out: 4, kernel: 1}, [conv: {out: 1, kernel: 1}, head: {layers: []},
    {from: input, when: $channels == 1, conv: {out: $channels, kernel: 1}}]]]"
  expect: {outputs: {out: [4, 8, 8], head: [1, 8, 8]}}

# Joins
- name: a false when on a branch leaves it out
  layers: "[add: {main: relu, shortcut: {from: input, when: false}}]"
  same_as: "[relu]"
- name: a false when inside a branch leaves an identity
  layers: "[add: {main: relu, shortcut: [{tanh: {}, when: false}]}]"
  same_as: "[add: [relu, identity]]"
- name: one branch per pass
  layers: "[concat: {for: {k: [1, 3]}, layers: [conv: {out: $i + 1, kernel: $k, padding: same}]}]"
  same_as: "[concat: [conv: {out: 1, kernel: 1, padding: same}, conv: {out: 2, kernel: 3, padding: same}]]"
- name: one tensor twice
  layers: "[concat: [identity, identity, relu]]"
  expect: {outputs: {out: [12, 8, 8]}}
- name: multiply broadcasts both ways
  layers: "[multiply: [channel_mean, global_avg_pool]]"
  expect: {outputs: {out: [4, 8, 8]}}
- name: one part is the whole
  layers: "[split: {parts: 1, layers: [{relu: {}, when: $first and $last}]}]"
  same_as: "[relu]"

# Blocks, params and defaults
- name: the call wins over defaults, and defaults over the declared default
  layers: "[conv_bn: {out: 2, kernel: 1}, conv_bn: {out: 2, kernel: 1, act: tanh}, batch_norm: {momentum: 0.5}]"
  more: "defaults: {conv_bn: {act: abs}, batch_norm: {eps: 1e-3}}"
  same_as: "[conv_bn: {out: 2, kernel: 1, act: [] }, abs, conv_bn: {out: 2, kernel: 1, act: tanh},
    batch_norm: {momentum: 0.5}]\ndefaults: {batch_norm: 0.001}"
- name: a default can use the tensor at each use
  layers: "[group_norm]"
  more: "defaults: {group_norm: $channels // $size_of_group}\nparams: {size_of_group: 2}"
  same_as: "[group_norm: 2]"
- name: a block sees its own params before the spec's, and not its caller's
  layers: "[{outer: {width: 3}}, conv: {out: $width, kernel: 1}]"
  more: |
    params: {width: 5}
    blocks:
      outer: {params: {width: required}, layers: [conv: {out: $width, kernel: 1}, inner]}
      inner: {layers: [conv: {out: $width + $in_channels, kernel: 1}]}
  same_as: "[conv: {out: 3, kernel: 1}, conv: {out: 8, kernel: 1}, conv: {out: 5, kernel: 1}]"
- name: a block's default uses its other params, its input, and the spec's param of its own name
  layers: "[conv: {out: 6, kernel: 1}, unit]"
  more: |
    params: {ratio: 2}
    blocks:
      unit:
        params: {out: $channels * $ratio, ratio: $ratio + 1}
        layers: [conv: {out: 1, kernel: 1}, conv: {out: $out, kernel: 1}]
  expect: {outputs: {out: [18, 8, 8]}}
- name: a layer given as an argument sees its writer's params and the tensor where it runs
  layers: "[{for: {out: [2]}, conv_bn: {out: 6, kernel: 1, act: {conv: {out: $channels + $out, kernel: 1}}}}]"
  expect: {outputs: {out: [8, 8, 8]}}
- name: a layer in a parameter takes further arguments
  layers: "[$unit: {out: 2}]"
  more: "params: {unit: {conv: {kernel: 3}}}"
  same_as: "[conv: {out: 2, kernel: 3}]"
- name: a construct in a parameter
  layers: "[conv_bn: {out: 2, kernel: 1, act: {multiply: [identity, sigmoid]}}]"
  paths: conv_bn.conv conv_bn.batch_norm conv_bn.act.1.sigmoid conv_bn.act
- name: a block calls itself
  layers: "[fractal: 3]"
  more: |
    blocks:
      fractal:
        params: {depth: required}
        layers:
          - add:
              short: [conv: {out: 4, kernel: 1, bias: false}]
              long: {when: $depth > 1, layers: [{fractal: $depth - 1, repeat: 2}]}
  expect: {params: 112}
- name: a spec's own block wins over a standard one, inside standard blocks too
  layers: "[projection: 2]"
  more: "blocks: {conv_bn: {params: {out: 1, kernel: 1, stride: 1, act: relu}, layers: [conv: {out: $out, kernel: 3}]}}"
  same_as: "[conv: {out: 2, kernel: 3}]"
- name: params use each other in any order, and so does the input
  spec: |
    params: {width: $base * 2, base: $side // 2, side: 6}
    input: [3, $side, $side]
    layers: [conv: {out: $width, kernel: $size}]
  expect: {outputs: {out: [6, 1, 1]}}

# References
- name: a U-Net reads its way down by a computed index
  spec: |
    input: [1, 16, 16]
    layers:
      - name: down
        for: {width: [2, 3]}
        layers: [{name: skip, conv: {out: $width, kernel: 1}}, max_pool: 2]
      - name: up
        repeat: 2
        layers:
          - concat:
              - upsample: {like: "down[-1 - $i].skip"}
              - from: down[-1 - $i].skip
  graph: |
    input = input(): 1x16x16
    down.0.skip = conv(input, out=2, kernel=1): 2x16x16
    down.0.max_pool = max_pool(down.0.skip, kernel=2): 2x8x8
    down.1.skip = conv(down.0.max_pool, out=3, kernel=1): 3x8x8
    down.1.max_pool = max_pool(down.1.skip, kernel=2): 3x4x4
    up.0.concat.0.upsample = upsample(down.1.max_pool, down.1.skip, like=down[-1 - $i].skip): 3x8x8
    up.0.concat = concat(up.0.concat.0.upsample, down.1.skip): 6x8x8
    up.1.concat.0.upsample = upsample(up.0.concat, down.0.skip, like=down[-1 - $i].skip): 6x16x16
    up.1.concat = concat(up.1.concat.0.upsample, down.0.skip): 8x16x16
    return out = up.1.concat
- name: finished passes of a running loop
  layers: "[{name: s, repeat: 3, layers: [relu, {add: [identity, from: 's[-2]'], when: $last}]}]"
  same_as: "[{name: a, relu: {}}, relu, relu, add: [identity, from: a]]"
- name: a loop's name is its last output, and a path goes into a call
  layers: "[{name: s, repeat: 2, conv_bn: {out: 4, kernel: 1}}, concat: [from: s, from: s.0.conv]]"
  same_as: "[{name: a, conv: {out: 4, kernel: 1, padding: same, bias: false}}, batch_norm, relu,
    conv_bn: {out: 4, kernel: 1}, concat: [identity, from: a]]"
- name: the nearest list wins, and a unique name is found anywhere earlier
  layers: "[[{name: deep, abs: {}}], {name: a, relu: {}}, [{name: a, tanh: {}}, concat: [from: a, from: deep]]]"
  same_as: "[abs, relu, tanh, concat: [identity, from: abs]]"
- name: a running layer hides no finished one
  layers: "[add: [relu, tanh], [abs, add: [identity, from: add]]]"
  same_as: "[{name: a, add: [relu, tanh]}, abs, add: [identity, from: a]]"
- name: input is the block's, and a sibling branch can be read
  layers: "[relu, unit]"
  more: "blocks: {unit: {layers: [tanh, concat: {a: abs, b: {from: a}, c: {from: input}}]}}"
  same_as: "[relu, tanh, abs, concat: [identity, identity, from: relu]]"
- name: a parameter can hold a reference
  layers: "[{name: a, relu: {}}, {name: b, tanh: {}}, concat: {for: {tap: [b, a]}, layers: [from: $tap]}]"
  same_as: "[relu, tanh, concat: [identity, from: relu]]"
- name: two inputs share an encoder
  spec: |
    input: {left: [3, 8], right: [3, 8]}
    layers:
      - concat:
          - {name: encoder, conv_bn: {out: 2, kernel: 1}}
          - {from: right, reuse: encoder}
  graph: |
    left = input(): 3x8
    right = input(): 3x8
    concat.0.encoder.conv = conv(left, out=2, kernel=1, padding=same, bias=false): 2x8
    concat.0.encoder.batch_norm = batch_norm(concat.0.encoder.conv): 2x8
    concat.0.encoder.act = relu(concat.0.encoder.batch_norm): 2x8
    concat.1.reuse.conv = conv(right, out=2, kernel=1, padding=same, bias=false, weights=concat.0.encoder.conv): 2x8
    concat.1.reuse.batch_norm = batch_norm(concat.1.reuse.conv, weights=concat.0.encoder.batch_norm): 2x8
    concat.1.reuse.act = relu(concat.1.reuse.batch_norm): 2x8
    concat = concat(concat.0.encoder.act, concat.1.reuse.act): 4x8
    return out = concat
- name: a from inside a reused layer reads what it names, inside or outside
  layers: "[{name: step, layers: [{name: a, relu: {}}, add: [from: a, from: input]]}, {reuse: step, repeat: 2}]"
  same_as: "[relu, add: [identity, from: input], relu, add: [identity, from: input], relu, add: [identity, from: input]]"
- name: a reuse sees nothing that came after the first run, and leaves no names behind
  layers: "[{name: a, abs: {}}, [{name: step, layers: [{name: b, tanh: {}}, add: [identity, from: a]]},
    {name: a, relu: {}}, reuse: step], add: [identity, from: b]]"
  same_as: "[abs, tanh, add: [identity, from: abs], relu, tanh, add: [identity, from: abs], add: [identity, from: tanh]]"
- name: a loop, one pass and a reuse can be reused
  layers: "[{name: s, repeat: 2, conv: {out: 4, kernel: 1}}, reuse: s, {name: again, reuse: s.1}, reuse: again]"
  expect: {params: 40, macs: 6144}

# Heads
- name: heads in loops are numbered, and the main path goes on
  layers: "[{name: p, repeat: 2, head: {layers: [channel_max]}}, {repeat: 2, layers: [max_pool: 2, {name: q, head: []}]}]"
  expect: {outputs: {out: [4, 2, 2], p.0: [1, 8, 8], p.1: [1, 8, 8], q.0: [4, 4, 4], q.1: [4, 2, 2]}}
- name: a training-only head costs nothing in inference
  layers: "[{name: aux, head: {training_only: yes, loss_weight: 0.3, layers: [conv: {out: 1, kernel: 1}]}}, relu]"
  expect: {params: 5, inference_params: 0, macs: 0}
- name: weights of a training-only head that the main path reuses are needed in inference
  layers: "[head: {training_only: true, layers: [{name: c, conv: {out: 1, kernel: 1}}]}, reuse: c]"
  expect: {params: 5, inference_params: 5, macs: 256}

# Edits
- name: inherited layers keep their names, and an inserted one takes the next free name
  layers: "[relu, relu, tanh]"
  more: "edits: [{before: relu, insert: [relu, abs]}, {remove: relu}, {after: tanh, insert: tanh}]"
  paths: relu_3 abs relu_2 tanh tanh_2
- name: a replacement keeps the name and modifiers that it does not give
  layers: "[{name: a, repeat: 2, relu: {}}, {name: b, repeat: 2, relu: {}}, {name: c, when: false, relu: {}}]"
  more: "edits: [{replace: a, with: [abs]}, {replace: b, with: {name: d, for: {x: [1]}, abs: {}}}, {replace: c, with: abs}]"
  paths: a.0.abs a.1.abs d.0
- name: an edit of a standard block reaches every use, and sees the spec's params
  layers: "[projection: 2, conv_bn: {out: 2, kernel: 1}]"
  more: "params: {p: 0.1}\nedits: [{in: conv_bn, replace: batch_norm, with: {dropout: $p}}, {in: conv_bn, remove: act}]"
  paths: projection.conv_bn.conv projection.conv_bn.batch_norm conv_bn.conv conv_bn.batch_norm
- name: branches are removed and replaced, and the others keep their numbers
  layers: "[concat: [relu, tanh, abs]]"
  more: "edits: [{remove: concat.0}, {replace: concat.2, with: [mish, mish]}]"
  paths: concat.1.tanh concat.2.mish concat.2.mish_2 concat
- name: SE-ResNet-101 for CIFAR-100
  spec: |
    extends: resnet50
    input: [3, 32, 32]
    params: {classes: 100, depths: [3, 4, 23, 3]}
    edits:
      - {replace: stem, with: {conv_bn: {out: 64, kernel: 3}}}
      - {in: bottleneck, after: expand, insert: se}
  expect: {params: 47475092, outputs: {out: [100]}}

# As typed
- name: JSON
  spec: '{"input": [4, 8, 8], "params": {"n": 2}, "layers": [{"conv": {"out": "$n", "kernel": 1.0}}, {"relu": null}]}'
  same_as: "[conv: {out: 2, kernel: 1}, relu]"
- name: YAML's guesses at types are not made
  layers: "[conv: {out: 010, kernel: 1, bias: NO}, {relu: {}, when: not $off}, {abs: {}, when: $act == relu}]"
  more: "params: {off: no, act: ReLU}"
  same_as: "[conv: {out: 10, kernel: 1, bias: false}, relu, abs]"
- name: an alias of a layer is another layer
  layers: "[&one {conv: {out: 4, kernel: 1}}, *one, {<<: *one, name: third}]"
  expect: {params: 60}
  paths: conv conv_2 third
- name: ceil_mode in defaults does not disturb a pool that keeps the size
  layers: "[max_pool: {kernel: 3, stride: 2, padding: same}, conv_bn: {out: 1, kernel: 1}]"
  more: "defaults: {max_pool: {ceil_mode: true}, conv: {bias_init: 0}}"
  expect: {outputs: {out: [1, 4, 4]}}

# Near to what is refused
- name: a block that is called through a param may ignore an argument, and a loop its only variable
  layers: "[{for: {pass: [1, 2]}, $block: {stride: 2}}]"
  more: "params: {block: unit}\nblocks: {unit: {params: {stride: 1}, layers: [relu]}}"
  same_as: "[relu, relu]"
- name: an edit may take away the only use of a variable
  layers: "[{for: {w: [4], s: [2]}, layers: [unit: {stride: $s}, scale: $w]}]"
  more: |
    blocks: {unit: {params: {stride: 1}, layers: [max_pool: $stride]}}
    edits: [{in: unit, replace: max_pool, with: relu}, {remove: scale}]
  same_as: "[relu]"
- name: a quoted word is text, even if a param has that name
  layers: "[{scale: $se, when: \"$kind == 'se'\"}]"
  more: "params: {kind: se, se: 2}"
  same_as: "[scale: 2]"
- name: a name that only the caller has is the caller's, through any number of blocks
  layers: "[{name: a, relu: {}}, tanh, outer: [a]]"
  more: |
    blocks:
      outer: {params: {skips: required}, layers: [gate: "$skips[0]"]}
      gate: {params: {skip: required}, layers: [multiply: [identity, from: $skip]]}
  same_as: "[{name: a, relu: {}}, tanh, multiply: [identity, from: a]]"
- name: JSON's escape for an emoji
  spec: '{"description": "\ud83d\ude00", "input": [3], "layers": ["relu"]}'
  paths: relu
- name: a name that is given to a block has its index computed at the call
  layers: '[{name: down, tanh: {}, repeat: 2}, {merge: "down[-1 - $i]", repeat: 2}]'
  more: "blocks: {merge: {params: {skip: required}, layers: [concat: [identity, from: $skip]]}}"
  same_as: "[{name: a, tanh: {}}, {name: b, tanh: {}}, concat: [identity, from: b], concat: [identity, from: a]]"
- name: a word that names a standard block does not bind the spec's own blocks to it
  layers: "[{feed_forward: {}, when: $kind == transformer}]"
  more: |
    params: {kind: transformer}
    blocks: {feed_forward: {layers: [relu]}}
  same_as: "[relu]"
