# Edits that aim, and a layer's runs. The form is explained in test_cases.py.

- name: at limits an insert to some passes
  layers: "[{name: stage, repeat: 3, layers: [{name: block, repeat: 2, unit: {}}]}]"
  more: |
    blocks: {unit: {layers: [relu]}}
    edits:
      - {in: unit, at: "stage[2:]", after: relu, insert: tanh}
      - {in: unit, at: "stage[:2].block[-1]", before: relu, insert: abs}
  paths: >-
    stage.0.block.0.relu stage.0.block.1.abs stage.0.block.1.relu stage.1.block.0.relu stage.1.block.1.abs
    stage.1.block.1.relu stage.2.block.0.relu stage.2.block.0.tanh stage.2.block.1.relu stage.2.block.1.tanh
  places: [2, 2]
- name: a later edit finds what at inserted, and only where it is
  layers: "[{name: stage, repeat: 2, layers: [relu]}]"
  more: |
    edits:
      - {at: stage.1, after: relu, insert: tanh}
      - {after: tanh, insert: abs}
      - {replace: tanh, with: gelu}
  same_as: "[relu, relu, gelu, abs]"
- name: at reaches single passes of the target's own loop
  layers: "[{name: c, repeat: 4, conv: {out: 4, kernel: 1}}]"
  more: |
    params: {from_pass: 2}
    edits:
      - {at: "c[$from_pass:]", change: c, set: {out: 4 + $i}}
      - {at: "c[0]", replace: c, with: relu}
      - {at: "c[1]", remove: c}
      - {at: "c[-1]", after: c, insert: tanh}
  same_as: "[relu, conv: {out: 6, kernel: 1}, conv: {out: 7, kernel: 1}, tanh]"
  places: [2, 1, 1, 1]
- name: an insert after one pass of a group goes at its end
  layers: "[{name: stage, repeat: 2, layers: [relu]}]"
  more: 'edits: [{at: "stage[0]", after: stage, insert: relu}]'
  paths: stage.0.relu stage.0.relu_2 stage.1.relu
- name: at on a branch
  layers: "[{name: s, repeat: 3, layers: [add: {a: relu, b: tanh, c: abs}]}]"
  more: 'edits: [{at: "s[0]", remove: b}, {at: "s[1]", replace: c, with: gelu}]'
  same_as: "[add: [relu, abs], add: [relu, tanh, gelu], add: [relu, tanh, abs]]"
- name: change leaves the other fields, also a bare one and those that a param holds
  layers: "[conv: {out: 2, kernel: 3}, max_pool: 2, $act, dense_block: {count: 5, layers: [relu]}]"
  more: |
    params: {act: {leaky_relu: 0.1}}
    edits:
      - {change: conv, set: {out: 6, padding: 1}}
      - {change: max_pool, set: {stride: 1}}
      - {change: act, set: {negative_slope: 0.3}}
      - {change: dense_block, set: {count: 1}}
  same_as: "[conv: {out: 6, kernel: 3, padding: 1}, max_pool: {kernel: 2, stride: 1}, leaky_relu: 0.3, concat: [identity, relu]]"
  places: [1, 1, 1, 1]
- name: every goes into standard blocks and through params, and keeps the names
  layers: "[conv_bn: {out: 4, kernel: 1}, relu, se, $act]"
  more: |
    params: {act: ReLU}
    edits: [{replace: {every: relu}, with: silu}, {replace: {every: batch_norm}, with: {group_norm: "gcd(2, $channels)"}}]
  same_as: "[conv: {out: 4, kernel: 1, padding: same, bias: false}, group_norm: 2, silu, silu, se: {act: silu}, silu]"
  paths: >-
    conv_bn.conv conv_bn.batch_norm conv_bn.act relu se.multiply.gate.global_avg_pool se.multiply.gate.reduce
    se.multiply.gate.act se.multiply.gate.expand se.multiply.gate.gate se.multiply act
  places: [4, 1]
- name: every does not reach what it put there, even inside a block
  layers: "[relu]"
  more: "edits: [{replace: {every: relu}, with: [relu, conv_bn: {out: 2, kernel: 1}]}]"
  paths: relu.relu relu.conv_bn.conv relu.conv_bn.batch_norm relu.conv_bn.act
  places: [1]
- name: every sees what earlier edits wrote, and not what later ones do
  layers: "[relu, tanh, {name: keep, conv_bn: {out: 4, kernel: 1}}]"
  more: |
    edits:
      - {after: tanh, insert: relu}
      - {replace: {every: relu}, with: tanh}
      - {replace: {every: tanh}, with: abs}
      - {before: keep, insert: relu}
      - {change: keep, set: {act: relu}}
  same_as: "[abs, abs, abs, relu, conv_bn: {out: 4, kernel: 1}]"
- name: the layers of an every edit see the spec's params, not those of the block that it reaches into
  layers: "[conv_bn: {out: 4, kernel: 1, act: identity}]"
  more: |
    params: {groups: 2}
    edits: [{replace: {every: batch_norm}, with: {group_norm: $groups}}]
  same_as: "[conv: {out: 4, kernel: 1, padding: same, bias: false}, group_norm: 2]"
- name: every with in, whose params it sees
  layers: "[relu, unit: 0.2]"
  more: |
    blocks: {unit: {params: {slope: required}, layers: [conv_bn: {out: 4, kernel: 1}]}}
    edits: [{in: unit, replace: {every: relu}, with: {leaky_relu: $slope}}]
  same_as: "[relu, conv_bn: {out: 4, kernel: 1, act: {leaky_relu: 0.2}}]"
- name: inserts beside every call take free names, and go inside a pass
  layers: "[relu, tanh, {name: again, relu: {}, repeat: 1}, {unit: {}, repeat: 1}, {relu: {}, when: false}]"
  more: |
    blocks: {unit: {layers: [abs]}}
    edits:
      - {after: {every: relu}, insert: tanh}
      - {before: {every: relu}, insert: gelu}
      - {after: {every: unit}, insert: abs}
  paths: gelu relu tanh_2 tanh again.0.gelu again.0.relu again.0.tanh unit.0.abs unit.0.abs_2
  places: [2, 2, 1]
- name: remove and change with every and at
  layers: "[{name: s, repeat: 2, layers: [dropout, conv: {out: 4, kernel: 1}]}]"
  more: 'edits: [{remove: {every: dropout}}, {change: {every: conv}, at: "s[-1]", set: {bias: false}}]'
  same_as: "[conv: {out: 4, kernel: 1}, conv: {out: 4, kernel: 1, bias: false}]"
- name: a reused layer is edited as its first run was
  layers: "[{name: a, layers: [conv: {out: 4, kernel: 1}]}, reuse: a, conv: {out: 4, kernel: 1}]"
  more: "edits: [{at: a, after: {every: conv}, insert: batch_norm}, {at: a, change: a.conv, set: {bias: false}}]"
  expect: {params: 44}
  places: [1, 1]
- name: an edit of the text has a place in each run of its list
  layers: "[{unit: {}, repeat: 3}, tanh]"
  more: |
    blocks: {unit: {layers: [{name: twice, repeat: 2, layers: [relu]}, add: {a: [abs], b: relu}]}}
    edits: [{in: unit, after: twice.relu, insert: abs}, {in: unit, remove: a.abs}, {remove: tanh}]
  places: [6, 3, 1]

- name: run and runs count over all loops and calls
  layers: "[{for: {n: [1, 3]}, layers: [{unit: {}, repeat: $n}]}, unit]"
  more: "blocks: {unit: {layers: [dropout: 0 if $run == 0 else $run / ($runs - 1)]}}"
  same_as: "[dropout: 0, dropout: 0.25, dropout: 0.5, dropout: 0.75, dropout: 1]"
- name: run in a block's default, in defaults and in a when
  layers: "[unit, unit, dropout, dropout]"
  more: |
    defaults: {dropout: {p: ($run + 1) / $runs}}
    blocks: {unit: {params: {k: $run}, layers: [scale: $k + 2, {relu: {}, when: $run == $runs - 1}]}}
  same_as: "[scale: 2, scale: 3, relu, dropout: 0.5, dropout: 1]"
- name: a reused layer keeps its run
  layers: "[{name: a, repeat: 2, layers: [scale: 10 * $runs + $run]}, reuse: a]"
  same_as: "[scale: 20, scale: 21, scale: 20, scale: 21]"
- name: a param named run beats the built-in
  layers: "[scale: $run]"
  more: "params: {run: 7}"
  same_as: "[scale: 7]"
- {name: runs outside a layer, layers: "[scale: $k]", more: "params: {k: $runs}", error: {line: 3, mentions: [no layer runs]}}
- name: runs that decide themselves
  layers: "[unit]"
  more: "blocks: {unit: {layers: [relu, {unit: {}, when: $runs % 2 == 1 and $run < 1}]}}"
  error: {line: 3, mentions: [itself]}

- {name: every of what never runs, layers: "[tanh]", more: "edits: [{remove: {every: tnah}}]", error: {line: 3, mentions: [reaches nothing, "`tanh`?"]}}
- name: at that matches no place
  layers: "[{name: stage, repeat: 2, layers: [relu]}]"
  more: 'edits: [{at: "stage[2:]", after: relu, insert: tanh}]'
  error: {line: 3, mentions: [reaches nothing, stage.1.relu]}
- {name: an index in an edit's path, layers: "[relu]", more: 'edits: [{remove: "relu[0]"}]', error: {line: 3, mentions: ["`at:"]}}
- {name: every of a construct, layers: "[relu]", more: "edits: [{remove: {every: add}}]", error: {line: 3, mentions: [construct]}}
- {name: a misspelt field in set, layers: "[max_pool: 2]", more: "edits: [{change: max_pool, set: {strdie: 1}}]", error: {line: 3, mentions: ["`stride`?"]}}
- {name: change of a group, layers: "[{name: g, layers: [relu]}]", more: "edits: [{change: g, set: {out: 1}}]", error: {line: 3, mentions: [g.relu]}}
- {name: a name for an aimed replacement, layers: "[relu]", more: "edits: [{replace: {every: relu}, with: {name: x, tanh: {}}}]", error: {line: 3, mentions: [keeps its name]}}
- {name: at that is no path, layers: "[relu]", more: 'edits: [{at: "*.relu", remove: relu}]', error: {line: 3, mentions: [not a path]}}
- name: the fields of an op that a block hides
  layers: "[formula]"
  more: |
    blocks: {formula: {layers: [builtin.formula: x * 2]}}
    edits: [{change: {every: builtin.formula}, set: {result: x * 3}}]
  same_as: "[formula: x * 3]"
- {name: a star for every pass, layers: "[{relu: {}, repeat: 2}]", more: 'edits: [{at: "relu[*]", remove: relu}]', error: {line: 3, mentions: ["[:]"]}}
- {name: every as a key, layers: "[relu]", more: "edits: [{every: relu, with: silu}]", error: {line: 3, mentions: ["{every: relu}"]}}
- {name: an op's key as a path, layers: "[se]", more: "edits: [{replace: relu, with: silu}]", error: {line: 3, mentions: ["replace: {every: relu}"]}}
