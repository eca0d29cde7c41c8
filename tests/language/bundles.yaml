# Several tensors at once, and names that were added later. The form is explained in test_cases.py.

- name: a bundle and a pick make no node
  layers: "[bundle: {a: relu, b: tanh}, add: [pick: b, pick: 0, pick: -1]]"
  graph: |
    input = input(): 4x8x8
    bundle.a.relu = relu(input): 4x8x8
    bundle.b.tanh = tanh(input): 4x8x8
    add = add(bundle.b.tanh, bundle.a.relu, bundle.b.tanh): 4x8x8
    return out = add
- name: a network that ends in a bundle has its members as outputs, before the heads
  layers: "[{name: aux, head: [relu]}, bundle: {small: max_pool_2, large: identity}]"
  more: "blocks: {max_pool_2: {layers: [max_pool: 2]}}"
  expect: {outputs: {small: [4, 4, 4], large: [4, 8, 8], aux: [4, 8, 8]}}
- name: a branch that is left out keeps the numbers of the others
  layers: "[bundle: [identity, {relu: {}, when: false}, tanh], pick: 2]"
  same_as: "[tanh]"
- name: the shape variables of a bundle are lists
  layers: "[bundle: [identity, [max_pool: 2, slice: 1]], both]"
  more: |
    blocks:
      both:
        params: {total: sum($channels), side: "$size[1][0]"}
        layers: [pick: 1, conv: {out: "$total + $in_channels[0]", kernel: $side}]
  last: {shape: [11, 1, 1]}
- name: from, reuse, when and identity carry a bundle
  layers: |-
    [{name: pair, bundle: [conv: {out: 2, kernel: 1}, identity]}, identity, {relu: {}, when: false},
      concat: [pick: 0, [{from: input, reuse: pair}, pick: 0], [from: pair, pick: 1], from: pair.0]]
  expect: {params: 10, outputs: {out: [10, 8, 8]}}
- name: a block that takes and gives a bundle can be repeated
  spec: |
    input: [3, 64, 64]
    blocks:
      exchange:
        layers:
          - bundle:
              for: {to: range(len($channels))}
              layers:
                - add:
                    for: {source: range(len($in_channels))}
                    layers:
                      - pick: $source
                      - {conv_bn: {out: "$in_channels[$to]", kernel: 1, act: identity}, when: $source > $to}
                      - {upsample: 2 ** ($source - $to), when: $source > $to}
                      - {conv_bn: {out: "$in_channels[$to]", kernel: 3, stride: 2}, repeat: "max(0, $to - $source)"}
                - relu
    layers:
      - bundle:
          for: {width: [18, 36, 72], down: [2, 4, 8]}
          layers: [conv_bn: {out: $width, kernel: 3, stride: $down}]
      - {exchange: {}, repeat: 2}
  expect: {outputs: {"0": [18, 32, 32], "1": [36, 16, 16], "2": [72, 8, 8]}}

- {name: an op on a bundle, layers: "[bundle: {a: relu, b: tanh}, relu]", error: {mentions: ["`a` (4x8x8)", "`b`", "pick: a"]}}
- {name: a split of a bundle, layers: "[bundle: [relu, tanh], split: {parts: 2, layers: [relu]}]", error: {mentions: [bundle of]}}
- {name: a dense block on a bundle, layers: "[bundle: [relu, tanh], dense_block: {count: 1, layers: [pick: 0]}]", error: {mentions: [bundle of]}}
- {name: a head that ends in a bundle, layers: "[head: [bundle: [relu, tanh]]]", error: {mentions: [one tensor]}}
- {name: like a bundle, layers: "[bundle: [relu, tanh], pick: 0, upsample: {like: bundle}]", error: {mentions: ["`like`"]}}
- {name: a pick from a tensor, layers: "[pick: 0]", error: {mentions: [needs a bundle]}}
- {name: a misspelt member, layers: "[bundle: {left: relu, right: tanh}, pick: rigth]", error: {mentions: ["`right`?"]}}
- {name: a member past the last, layers: "[bundle: {a: relu, b: tanh}, pick: 2]", error: {mentions: ["`2` is not in"]}}
- {name: a member that was left out, layers: "[bundle: [identity, {relu: {}, when: false}, tanh], pick: 1]", error: {mentions: ["`1` is not in"]}}
- {name: a member that nothing picks, layers: "[bundle: [relu, tanh], pick: 0]", error: {mentions: [reaches no output]}}
- {name: a head with a member's name, layers: "[{name: a, head: [relu]}, bundle: {a: relu, b: tanh}]", error: {mentions: [both a head]}}

# A spec's own names beat those that were added later
- name: a block named like a later construct
  layers: "[bundle: {out: 2}, pick, network: 3]"
  more: |
    blocks:
      bundle: {params: {out: required}, layers: [conv: {out: $out, kernel: 1}]}
      pick: {layers: [relu]}
      network: {params: {k: required}, layers: [max_pool: $k]}
  paths: bundle.conv pick.relu network.max_pool
- name: the construct that a block hides is still there
  layers: "[bundle, pick: 0]"
  more: "blocks: {bundle: {layers: [builtin.bundle: [relu]]}}"
  paths: bundle.bundle.0.relu
- {name: gcd, layers: '[conv: {out: "gcd(32, 24, 20)", kernel: 1}]', last: {shape: [4, 8, 8]}}
- name: a path can end in a member of the bundle that a block or a loop gives
  layers: |-
    [{name: both, pair: {}, repeat: 1}, concat: [from: both.low, [from: "both.0[0]", upsample: {like: both.0.low}]]]
  more: "blocks: {pair: {layers: [bundle: {high: relu, low: [max_pool: 2]}]}}"
  expect: {outputs: {out: [8, 4, 4]}}
- name: a member of a block's input
  layers: "[bundle: [relu, max_pool: 2], merge]"
  more: |
    blocks: {merge: {layers: [add: {repeat: 2, layers: [from: "input[$i]", upsample: {like: input.0}]}]}}
  expect: {outputs: {out: [4, 8, 8]}}
- name: after a loop, a number is a pass and never a member
  layers: "[{name: both, bundle: [relu, tanh], repeat: 1}, concat: [pick: 0, from: both.1]]"
  error: {mentions: [no finished `1`]}
- name: a join without branches after a bundle
  layers: "[bundle: [relu, tanh], add]"
  error: {mentions: ["add: [identity]"]}
- name: a standard block that needs one tensor
  layers: "[bundle: [relu, tanh], self_attention]"
  error: {mentions: [it gets a bundle]}
