# A spec as a layer. The form is explained in test_cases.py; test_files.py has the cases with files of their own.

- name: a U-Net on any ResNet
  spec: |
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
      - {conv_bn: {out: 16, kernel: 3}, repeat: 2}
      - conv: {out: $classes, kernel: 3, padding: same}
  expect: {params: 14328354, macs: 5407506432}
- name: its params are evaluated at the call, and its params, blocks and defaults are its own
  layers: |-
    [network: {params: {width: $width + $channels}, blocks: {unit: {layers: [conv: {out: $width, kernel: 1}]}},
      layers: [unit]}, unit]
  more: |
    params: {width: 1}
    defaults: {conv: {bias: false}}
    blocks: {unit: {layers: [conv: {out: $width, kernel: 1}]}}
  same_as: "[conv: {out: 5, kernel: 1}, conv: {out: 1, kernel: 1, bias: false}]"
- name: until stops inside loops and blocks
  layers: '[network: {extends: resnet18, until: "stage[-4].block.0.add.main.first.conv"}, relu]'
  paths: >-
    network.stem.conv_bn.conv network.stem.conv_bn.batch_norm network.stem.conv_bn.act network.stem.max_pool
    network.stage.0.block.0.add.main.first.conv relu
- name: its heads are left out
  layers: "[network: {layers: [head: [tanh], relu]}]"
  same_as: "[relu]"
- name: one layer can extend several specs in turn
  spec: |
    input: [3, 32, 32]
    layers:
      - concat: {for: {base: [resnet18, resnet50]}, layers: [network: {extends: $base, until: stage.0}]}
      - {network: $missing, when: false}
    params: {missing: no_such_spec}
  last: {shape: [320, 8, 8]}
- name: a spec with several inputs takes a bundle
  layers: "[bundle: {right: tanh, left: abs}, network: {spec: {input: {left: 1, right: 1}, layers: [concat: [relu, from: right]]}}]"
  graph: |
    input = input(): 4x8x8
    bundle.right.tanh = tanh(input): 4x8x8
    bundle.left.abs = abs(input): 4x8x8
    network.concat.0.relu = relu(bundle.left.abs): 4x8x8
    network.concat = concat(network.concat.0.relu, bundle.right.tanh): 8x8x8
    return out = network.concat
- name: its own edits come first, and every goes into it, also where a part is reused
  layers: |-
    [{name: n, network: {layers: [{name: a, layers: [relu, conv: {out: 4, kernel: 1}]}, relu],
      edits: [{at: a, replace: {every: relu}, with: tanh}]}}, reuse: n.a, reuse: n]
  more: "edits: [{replace: {every: tanh}, with: abs}]"
  same_as: "[{name: a, layers: [abs, conv: {out: 4, kernel: 1}]}, relu, reuse: a, reuse: a, relu]"
  places: [1, 1]
- name: a layer that is handed in keeps the caller's blocks
  layers: "[network: {params: {act: {mine: {}}}, layers: [$act]}]"
  more: "blocks: {mine: {layers: [tanh]}}"
  paths: network.act.tanh

- {name: a misspelt spec, layers: "[network: resnet81]", error: {mentions: [did you mean]}}
- {name: a misspelt until, layers: "[network: {extends: resnet18, until: stgae}]", error: {mentions: ["`stage`?"]}}
- {name: a misspelt param of a network, layers: "[network: {extends: resnet18, params: {clases: 3}}]", error: {mentions: ["`classes`?"]}}
- {name: an input for a network, layers: "[network: {extends: resnet18, input: [3]}]", error: {mentions: ["unknown key `input`"]}}
- {name: an outer param inside a network, layers: "[scale: $k, network: {layers: [scale: $k]}]", more: "params: {k: 2}", error: {mentions: [unknown parameter]}}
- {name: a mistake in a network that never runs, layers: "[relu, {network: {layers: [rleu]}, when: false}]", error: {mentions: ["`relu`?"]}}
- {name: an edit behind until, layers: "[network: {extends: resnet18, until: stem, edits: [{remove: {every: linear}}]}]", error: {mentions: [reaches nothing]}}
- name: an edit of a layer that until cuts off
  layers: "[network: {extends: resnet18, until: stem, edits: [{replace: classifier, with: relu}]}]"
  error: {mentions: [reaches nothing, until]}
- name: an insert after the last layer that runs
  layers: "[network: {extends: resnet18, until: stem, edits: [{after: stem, insert: relu}]}]"
  error: {mentions: [reaches nothing, until]}
- name: an insert before the last layer that runs
  layers: "[network: {extends: resnet18, until: stem, edits: [{before: stem, insert: relu}]}]"
  places: [1]
- name: a block of the outer spec
  layers: "[network: {layers: [unit]}, unit]"
  more: "blocks: {unit: {layers: [relu]}}"
  error: {mentions: [sees only its own blocks]}
- name: an outer edit's path does not go into a network
  layers: "[network: {layers: [relu]}]"
  more: "edits: [{remove: network.relu}]"
  error: {line: 3, mentions: [edits` of its own]}
- name: a param that chooses the network inside a network
  spec: |
    input: [3, 32, 32]
    layers: [network: {extends: unet_resnet18, params: {encoder: resnet34}}]
  expect: {params: 24436514}
- name: $default leaves a network's param as it is
  spec: |
    input: [3, 32, 32]
    layers: [network: {extends: resnet18, params: {classes: $default}}]
  expect: {outputs: {out: [1000]}}
- name: a param can hand an outer block to a network
  layers: "[network: {params: {act: unit}, layers: [$act]}]"
  more: "blocks: {unit: {layers: [abs]}}"
  same_as: "[abs]"
