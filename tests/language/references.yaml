# Slices of a loop's passes, bundles as branches, and strides. The form is explained in test_cases.py.

- name: a slice of all passes, as a branch
  layers: '[{name: pool, repeat: 3, max_pool: {kernel: 3, stride: 1, padding: 1}}, concat: [from: input, from: "pool[:]"]]'
  same_as: >-
    [{name: pool, repeat: 3, max_pool: {kernel: 3, stride: 1, padding: 1}},
    concat: [from: input, from: pool.0, from: pool.1, from: pool.2]]
- name: a computed slice with a step, as the only branch
  layers: '[{name: a, repeat: 4, tanh: {}}, concat: [from: "a[$top::-2]"]]'
  more: "params: {top: 3}"
  same_as: "[{name: a, repeat: 4, tanh: {}}, concat: [from: a.3, from: a.1]]"
- name: the members of a slice count from 0
  layers: '[{name: a, repeat: 3, tanh: {}}, add: [identity, {from: "a[1:]", pick: 0}]]'
  same_as: "[{name: a, repeat: 3, tanh: {}}, add: [identity, from: a.1]]"
- name: a slice of one pass is a bundle
  layers: '[{name: a, repeat: 2, tanh: {}}, {from: "a[-1:]", pick: 0}]'
  same_as: "[tanh, tanh]"
- name: a layer inside each pass
  layers: '[{name: a, repeat: 2, layers: [tanh, relu]}, add: [identity, from: "a[:].tanh"]]'
  same_as: "[{name: a, repeat: 2, layers: [tanh, relu]}, add: [identity, from: a.0.tanh, from: a.1.tanh]]"
- name: two slices
  layers: '[{name: a, repeat: 2, layers: [{repeat: 2, tanh: {}}]}, concat: [from: "a[:].tanh[:]"]]'
  same_as: '[{repeat: 4, tanh: {}}, concat: [from: tanh.0, from: tanh.1, from: tanh.2, from: tanh.3]]'
- name: a slice of a running loop holds the finished passes
  layers: '[{name: a, repeat: 3, layers: [{concat: [from: "a[:]"], when: not $first}, tanh]}]'
  same_as: "[tanh, tanh, concat: [from: tanh, from: tanh_2], tanh]"
- name: a slice that is given to a block
  layers: '[{name: a, repeat: 3, tanh: {}}, total: {of: "a[$start:]"}]'
  more: "params: {start: 1}\nblocks: {total: {params: {of: required}, layers: [add: [from: $of]]}}"
  same_as: "[{name: a, repeat: 3, tanh: {}}, add: [from: a.1, from: a.2]]"
- name: a slice of a bundle's members
  layers: '[{name: a, layers: [bundle: [from: input, relu, tanh]]}, add: [from: "a[1:]"]]'
  same_as: "[add: [relu, tanh]]"
- name: a member of each pass
  layers: '[{name: a, repeat: 2, layers: [{pick: p, when: not $first}, bundle: {p: relu, q: tanh}, identity]}, concat: [pick: p, from: "a[:].q"]]'
  expect: {outputs: {out: [12, 8, 8]}}
- name: a join of a bundle and a tensor
  layers: "[bundle: [relu, tanh], add: [pick: 0, identity]]"
  same_as: "[bundle: [relu, tanh], add: [pick: 0, pick: 0, pick: 1]]"
- name: a bundle in a list of branches
  layers: "[bundle: [relu, bundle: {a: abs, b: tanh}]]"
  expect: {outputs: {"0": [4, 8, 8], "1": [4, 8, 8], "2": [4, 8, 8]}}
- name: a bundle in a named branch
  layers: "[bundle: {x: relu, y: {bundle: {a: abs, b: tanh}}}]"
  expect: {outputs: {x: [4, 8, 8], y_a: [4, 8, 8], y_b: [4, 8, 8]}}
- name: two members of one name
  layers: "[bundle: {y_a: relu, y: {bundle: {a: abs}}}]"
  error: {mentions: ["`y_a`"]}
- name: a member that does not fit
  layers: '[{name: a, repeat: 2, max_pool: 2}, concat: [from: "a[:]"]]'
  error: {mentions: [member 0 of branch 0 is 4x4x4, member 1 of branch 0 is 4x2x2]}
- {name: an empty slice, layers: '[{name: a, repeat: 2, tanh: {}}, from: "a[2:]"]', error: {mentions: [none of the 2]}}
- {name: a slice in the first pass, layers: '[{name: a, repeat: 2, layers: [from: "a[:]", pick: 0]}]', error: {mentions: [not $first]}}
- {name: a slice of no loop, layers: '[relu, from: "relu[:]"]', error: {mentions: [no loop]}}
- {name: a slice with a step of 0, layers: '[{name: a, repeat: 2, tanh: {}}, from: "a[::0]"]', error: {mentions: [step]}}
- {name: a slice to reuse, layers: '[{name: a, repeat: 2, tanh: {}}, reuse: "a[:]"]', error: {mentions: [not one layer]}}
- {name: a slice as a size, layers: '[{name: a, repeat: 2, tanh: {}}, upsample: {like: "a[:]"}]', error: {mentions: [one tensor]}}
- name: a slice of bundles
  layers: '[{name: a, repeat: 2, layers: [{pick: 0, when: not $first}, bundle: [relu]]}, from: "a[:]"]'
  error: {mentions: [do not nest]}

- name: the last layer of a stride
  layers: "[{name: a, layers: [max_pool: 2, relu, max_pool: 2]}, add: [upsample: 2, from: a@2]]"
  same_as: "[max_pool: 2, relu, max_pool: 2, add: [upsample: 2, from: relu]]"
- name: the layers of a block that gives a smaller map do not count
  layers: "[{name: a, layers: [max_pool: 2, down]}, add: [upsample: 2, from: a@2]]"
  more: "blocks: {down: {layers: [relu, max_pool: 2]}}"
  same_as: "[max_pool: 2, relu, max_pool: 2, add: [upsample: 2, from: max_pool]]"
- name: those of a block that gives a larger map do
  layers: "[{name: a, layers: [hourglass]}, add: [max_pool: 2, from: a@2]]"
  more: "blocks: {hourglass: {layers: [max_pool: 2, relu, conv_transpose: {out: 4, kernel: 2, stride: 2}]}}"
  same_as: "[max_pool: 2, relu, conv_transpose: {out: 4, kernel: 2, stride: 2}, add: [max_pool: 2, from: relu]]"
- name: a stride counts from the network's input, and may be computed
  layers: "[max_pool: 2, {name: a, layers: [relu, max_pool: 2]}, {for: {stride: [4, 2]}, layers: [add: [upsample: {like: a@$stride}, from: a@$stride]]}]"
  expect: {outputs: {out: [4, 4, 4]}}
- name: a stride in a list, and as a block's argument
  layers: "[{name: a, layers: [relu, max_pool: 2]}, {for: {skip: [a@2]}, grow: $skip}, grow: {to: a@$one}]"
  more: "params: {one: 1}\nblocks: {grow: {params: {to: required}, layers: [upsample: {like: $to}]}}"
  expect: {outputs: {out: [4, 8, 8]}}
- name: a stride follows from the ops, and not from the sizes
  layers: "[{name: a, layers: [conv: {out: 4, kernel: 5}, max_pool: {kernel: 3, stride: 2}]}, from: a@2]"
  expect: {outputs: {out: [4, 1, 1]}}
- name: a stride among a bundle's members
  layers: "[{name: a, bundle: {fine: relu, coarse: {max_pool: 2}}}, add: [[from: a@2, upsample: 2], from: a@1]]"
  expect: {outputs: {out: [4, 8, 8]}}
- name: the nearest stride
  layers: "[{name: a, layers: [max_pool: 4, max_pool: 2]}, add: [upsample: 2, from: a@~2]]"
  same_as: "[max_pool: 4, max_pool: 2, add: [upsample: 2, from: max_pool]]"
- name: until a stride
  layers: '[network: {layers: [max_pool: 2, relu, max_pool: 2, flatten, linear: 3], until: "@2"}]'
  same_as: "[max_pool: 2, relu]"
- name: until a stride, with a global pool of the same size after it
  layers: '[network: {layers: [max_pool: 8, global_avg_pool, relu], until: "@8"}]'
  same_as: "[max_pool: 8]"
- name: until a stride counts only the runs before it
  layers: '[network: {layers: [{repeat: 3, layers: [max_pool: 2, dropout: 1 / $runs]}], until: "@$stride"}]'
  more: "params: {stride: 4}"
  same_as: "[max_pool: 2, dropout: 0.5, max_pool: 2, dropout: 0.5]"
- name: until a stride, before layers that the input is too small for
  layers: '[network: {layers: [max_pool: 2, max_pool: 2, max_pool: 7], until: "@2"}]'
  same_as: "[max_pool: 2]"
- name: a mistake that may hide a later layer of the stride
  layers: '[network: {layers: [max_pool: 2, conv: {out: 2, kernel: 9}, max_pool: 2], until: "@2"}]'
  error: {mentions: [network.conv]}
- name: a stride that the backbone lacks
  layers: "[{name: a, layers: [max_pool: 2, max_pool: 4]}, from: a@4]"
  error: {mentions: ["`a` has no layer with a stride of 4", "strides are 2, 8"]}
- name: until a stride that the network lacks
  layers: '[network: {extends: resnet20, until: "@32"}]'
  error: {mentions: [resnet20 has no layer with a stride of 32, "strides are 1, 2, 4"]}
- {name: a stride without quotes, layers: "[network: {extends: resnet20, until: @4}]", error: {mentions: ['"@4"']}}
- {name: a stride without its sign, layers: "[network: {extends: resnet20, until: 4}]", error: {mentions: ['"@4"']}}
- {name: a stride of nothing, layers: '[relu, from: "@1"]', error: {mentions: [name of a layer]}}
- {name: a stride that is left out, layers: "[relu, from: relu@]", error: {mentions: [a stride is needed]}}
- {name: a stride of 0, layers: "[relu, from: relu@0]", error: {mentions: [at least 1]}}
- {name: a stride of a flat tensor, layers: "[flatten, from: flatten@1]", error: {mentions: [no map]}}
