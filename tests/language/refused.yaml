# What the language refuses, and what it says. The form is explained in test_cases.py.

# Other libraries' names, and misspellings
- {name: kernel_size, layers: "[conv: {out: 8, kernel_size: 3}]", error: {mentions: ["`kernel`?"]}}
- {name: pool_size, layers: "[max_pool: {pool_size: 3}]", error: {mentions: ["`kernel`?"]}}
- {name: out_channels of a block, layers: "[conv_bn: {out_channels: 8, kernel: 3}]", error: {mentions: ["`out`?"]}}
- {name: in_channels, layers: "[conv: {in_channels: 4, out: 8, kernel: 3}]", error: {mentions: [inferred]}}
- {name: dense, layers: "[flatten, dense: 10]", error: {mentions: ["`linear`?"]}}
- {name: Conv2d, layers: "[nn.Conv2d: {out: 8, kernel: 3}]", error: {mentions: ["`conv`?"]}}
- {name: MaxPooling2D, layers: "[MaxPooling2D: 2]", error: {mentions: ["`max_pool`?"]}}
- {name: a misspelt op, layers: "[rleu]", error: {mentions: ["`relu`?"]}}
- {name: a misspelt modifier, layers: "[{relu: {}, repaet: 2}]", error: {mentions: ["`repeat`?"]}}
- {name: a modifier among the fields, layers: "[max_pool: {kernel: 2, repeat: 2}]", error: {mentions: [beside]}}
- {name: a misspelt key, spec: "input: [3]\nlayer: [relu]", error: {mentions: ["`layers`?"]}}
- {name: a misspelt parameter, layers: "[linear: $chanels]", error: {mentions: ["$channels"]}}
- {name: a misspelt option, layers: "[upsample: {scale: 2, mode: bilinar}]", error: {mentions: [bilinear, bilinar]}}
- name: a misspelt op in a parameter is blamed where it is written
  layers: "[conv_bn: {out: 2, kernel: 1, act: $act}]"
  more: "params: {act: rleu}"
  error: {line: 3, mentions: ["`relu`?", conv_bn.act]}
- name: a misspelt op in a block that is never called
  layers: "[relu]"
  more: "blocks: {spare: {layers: [rleu]}}"
  error: {line: 3, mentions: ["`relu`?"]}
- {name: a bad value in a skipped layer, layers: "[relu, {dropout: 50, when: false}]", error: {mentions: [between]}}
- {name: a misspelt train field, layers: "[relu]", more: "train: {epoch: 3}", error: {line: 3, mentions: [epochs]}}

# Fields
- {name: a missing field, layers: "[conv: 8]", error: {mentions: ["needs `kernel`"]}}
- {name: a missing argument, layers: "[projection]", error: {mentions: ["needs `out`"]}}
- {name: an argument for nothing, layers: "[relu: true]", error: {mentions: [no argument]}}
- {name: a fraction, layers: "[conv: {out: 97 / 2, kernel: 1}]", error: {mentions: [whole, "48.5"]}}
- {name: a boolean for a number, layers: "[conv: {out: true, kernel: 1}]", error: {mentions: [whole]}}
- {name: a number for a boolean, layers: "[conv: {out: 1, kernel: 1, bias: 0}]", error: {mentions: [true or false]}}
- {name: a hexadecimal, layers: "[conv: {out: 0x10, kernel: 1}]", error: {mentions: ["0x10"]}}
- {name: too many kernel sizes, layers: "[conv: {out: 1, kernel: [1, 1, 1]}]", error: {mentions: [2 spatial]}}
- {name: groups that do not divide, layers: "[conv: {out: 6, kernel: 1, groups: 3}]", error: {mentions: [4 input]}}
- {name: same without a stride, layers: "[max_pool: {kernel: 3, padding: same}]", error: {mentions: [stride]}}
- {name: more padding than torch takes, layers: "[avg_pool: {kernel: 3, padding: 2}]", error: {mentions: [half]}}
- {name: same on a transposed conv, layers: "[conv_transpose: {out: 1, kernel: 3, padding: same}]", error: {mentions: [number]}}
- {name: a start for no bias, layers: "[conv: {out: 1, kernel: 1, bias: no, bias_init: 1}]", error: {mentions: [no effect]}}
- {name: two sizes for an upsample, layers: "[upsample: {scale: 2, size: 4}]", error: {mentions: [exactly one]}}
- {name: an ambiguous pad, layers: "[pad: [1, 2]]", error: {mentions: ["[before, after]"]}}
- {name: an empty slice, layers: "[slice: {start: 4}]", error: {mentions: [empty]}}
- {name: a reshape that loses values, layers: "[reshape: [3, -1]]", error: {mentions: ["256"]}}
- {name: an uneven split, layers: "[split: {parts: 3, layers: [relu]}]", error: {mentions: [3 equal parts]}}
- {name: a batch in the input, spec: "layers: [relu]\ninput: [1, 3, 8, 8, 8]", error: {mentions: [batch]}}
- name: an error in a standard block is blamed on the user's call
  layers: "[relu,\n  projection: {out: 0}]"
  error: {line: 3, mentions: [at least 1, projection.conv_bn.conv, standard block]}
- name: an error in a block gives the path, the calls and the values
  layers: "[{name: stage, for: {w: [4, 6]}, unit: $w}]"
  more: "blocks: {unit: {params: {width: required}, layers: [conv: {out: $width, kernel: 1}, group_norm: $width - 2]}}"
  error: {line: 3, mentions: [stage.1.group_norm, "`unit` is called at network:2", $width is 6]}

# Forgotten dollars
- {name: in a field, layers: "[flatten, linear: classes]", error: {mentions: ["$classes"]}}
- {name: in arithmetic, layers: "[conv: {out: 2 * channels, kernel: 1}]", error: {mentions: ["$channels"]}}
- {name: in a when, layers: "[{relu: {}, when: first}]", error: {mentions: ["$first"]}}
- {name: in a comparison with a number, layers: "[{relu: {}, when: stride == 1}]", error: {mentions: ["$stride"]}}
- {name: in a comparison with text, layers: "[{relu: {}, when: act == relu}]", error: {mentions: ["$act"]}}
- {name: in a repeat, layers: "[{relu: {}, repeat: depth}]", error: {mentions: ["$depth"]}}
- {name: on a layer, layers: "[{for: {act: [relu]}, layers: [act]}]", error: {mentions: ["$act"]}}
- {name: a number as a condition, layers: "[{relu: {}, when: $channels}]", error: {mentions: [true or false]}}

# Loops and joins
- {name: repeat beside for, layers: "[{relu: {}, repeat: 2, for: {x: [1]}}]", error: {mentions: [beside]}}
- {name: a position beside its loop, layers: "[{relu: {}, repeat: 2, when: $first}]", error: {mentions: [layers]}}
- name: an outer position beside an inner loop
  layers: "[{repeat: 2, layers: [{relu: {}, repeat: 2, when: $first}]}]"
  error: {mentions: [outer]}
- {name: unequal lists, layers: "[{relu: {}, for: {a: [1], b: [1, 2]}}]", error: {mentions: [a has 1, b has 2]}}
- {name: a negative repeat, layers: "[{relu: {}, repeat: -1}]", error: {mentions: [at least 0]}}
- name: a block does not see its caller's loop
  layers: "[{unit: {}, repeat: 2}]"
  more: "blocks: {unit: {layers: [{relu: {}, when: $first}]}}"
  error: {line: 3, mentions: [argument]}
- {name: in_channels outside a block, layers: "[conv: {out: $in_channels, kernel: 1}]", error: {mentions: [outside]}}
- {name: a loop on a branch, layers: "[add: [identity, {relu: {}, repeat: 2}]]", error: {mentions: [list]}}
- {name: one branch, layers: "[add: [relu]]", error: {mentions: [two branches]}}
- {name: no live branch, layers: "[add: [{relu: {}, when: no}, {abs: {}, when: no}]]", error: {mentions: [no live]}}
- {name: add does not broadcast, layers: "[add: [global_avg_pool, relu]]", error: {mentions: [4x1x1, 4x8x8]}}
- {name: multiply needs equal rank, layers: "[multiply: [flatten, relu]]", error: {mentions: ["256", 4x8x8]}}
- name: a missing stride on the shortcut suggests a projection, and no input size
  layers: "[add: [conv: {out: 8, kernel: 1, stride: 2}, identity]]"
  error: {mentions: ["projection: {out: 8, stride: 2}"]}
- name: the nearest sizes that work, each axis by itself
  spec: |
    input: [1, 50, 70]
    layers: [concat: [identity, [{max_pool: 2, repeat: 4}, upsample: 16]]]
  error: {mentions: [1x48x64 and 1x64x80]}
- name: the smallest input that does not shrink to nothing
  layers: "[{conv: {out: 1, kernel: 3, stride: 2}, repeat: 5}]"
  error: {mentions: [works is 4x63x63]}
- {name: one value to normalise, layers: "[global_avg_pool, group_norm: $channels]", error: {mentions: [single value]}}
- {name: channels for a norm, layers: "[batch_norm: 64]", error: {mentions: [channels are inferred]}}
- {name: a list against its number, layers: "[{relu: {}, when: '[1, 1] == 1'}]", error: {mentions: [never equals]}}
- name: a default that every standard block overrides
  spec: "{extends: resnet18, defaults: {conv: {bias: true}}}"
  error: {line: 1, mentions: [no effect, "defaults: {conv_bn: {bias"]}
- name: a misspelt replacement for a block
  spec: "{extends: resnet50, blocks: {botleneck: {layers: [relu]}}}"
  error: {line: 1, mentions: ["replace `bottleneck`"]}
- name: channels last
  spec: "{input: [32, 32, 3], layers: [max_pool: 4]}"
  error: {line: 1, mentions: [is 3x32x32 meant]}
- name: a batch size
  spec: "{input: [1, 3, 32, 32], layers: [max_pool: 4]}"
  error: {line: 1, mentions: [no batch size, is 3x32x32 meant]}
- name: an edit of a layer that several blocks have
  spec: "{extends: resnet18, edits: [{replace: relu, with: gelu}]}"
  error: {line: 1, mentions: ["`in: basic`"]}

# Names
- {name: a module's attribute, layers: "[{name: train, relu: {}}]", error: {mentions: [train_layer]}}
- {name: a keyword, layers: "[add: {if: relu, b: abs}]", error: {mentions: [keyword]}}
- {name: digits, layers: "[{name: 3, relu: {}}]", error: {mentions: [layer3]}}
- {name: a dash, layers: "[{name: conv-1, relu: {}}]", error: {mentions: [conv_1]}}
- {name: the same name twice, layers: "[{name: a, relu: {}}, {name: a, abs: {}}]", error: {mentions: [two layers]}}
- {name: a built-in variable, layers: "[{relu: {}, for: {channels: [1]}}]", error: {mentions: [built in]}}
- {name: a block named as an op, layers: "[abs]", more: "blocks: {relu: {layers: []}}", error: {line: 3, mentions: [built]}}
- {name: a head named out, layers: "[{name: out, head: [relu]}]", error: {mentions: [main output]}}
- {name: two heads of one name, layers: "[[head: [relu]], [head: [abs]]]", error: {mentions: [two heads]}}

# References
- {name: a later layer, layers: "[add: [identity, from: b], {name: b, relu: {}}]", error: {mentions: [no earlier]}}
- {name: a running layer, layers: "[{name: a, layers: [relu, from: a]}]", error: {mentions: [running]}}
- {name: an ambiguous name, layers: "[{repeat: 2, layers: [relu]}, from: relu]", error: {mentions: [group.0.relu]}}
- {name: a pass that does not exist, layers: "[{relu: {}, repeat: 2}, from: 'relu[-3]']", error: {mentions: ["-3"]}}
- {name: a list of sources, layers: "[relu, from: [relu, input]]", error: {mentions: [concat]}}
- {name: previous in the first slice, layers: "[split: {parts: 2, layers: [from: previous]}]", error: {mentions: [$first]}}
- {name: part outside a split, layers: "[from: part]", error: {mentions: [split]}}
- name: a name outside the block
  layers: "[{name: a, relu: {}}, unit]"
  more: "blocks: {unit: {layers: [from: a]}}"
  error: {line: 3, mentions: [never leaves]}
- {name: a name inside a called block, layers: "[se, add: [identity, from: reduce]]", error: {mentions: [reduce]}}
- {name: reuse on other channels, layers: "[conv: {out: 2, kernel: 1}, reuse: conv]", error: {mentions: [4x8x8, 2x8x8]}}
- name: the main path reads a training-only head
  layers: "[head: {training_only: true, layers: [{name: a, relu: {}}]},\n  add: [identity, from: a]]"
  error: {line: 3, mentions: [training-only]}

# Without effect
- {name: a param, layers: "[relu]", more: "params: {width: 8}", error: {line: 3, mentions: [width]}}
- name: a param that a standard block has too
  layers: "[conv_bn: {out: 2, kernel: 1}]"
  more: "params: {act: gelu}"
  error: {line: 3, mentions: ["defaults: {conv_bn: {act"]}
- {name: a param of an uncalled block, spec: "extends: resnet18\nparams: {cardinality: 32}", error: {mentions: [never calls]}}
- {name: a default, layers: "[relu]", more: "defaults: {batch_norm: {eps: 0.1}}", error: {line: 3, mentions: [no effect]}}
- {name: an edit, spec: "extends: resnet50\nedits: [{in: se, remove: reduce}]", error: {mentions: [never called]}}
- {name: an input, spec: "layers: [relu]\ninput: {a: [3], b: [3]}", error: {mentions: ["input `b`"]}}
- {name: a from before a from, layers: "[{name: a, relu: {}}, from: input, from: a]", error: {mentions: [no output]}}
- {name: a standard block, layers: "[se, {from: input, relu: {}}]", error: {mentions: ["`se`", no output]}}

# Params and edits
- {name: a cycle of params, layers: "[linear: $a]", more: "params: {a: $b, b: $a}", error: {line: 3, mentions: [itself]}}
- {name: a param from its inherited self, spec: "extends: resnet50\nparams: {classes: $classes * 2}", error: {mentions: [itself]}}
- {name: a shape in a param, layers: "[dropout: $p]", more: "params: {p: 1 / $channels}", error: {line: 3, mentions: [tensor]}}
- name: an argument given twice
  layers: "[$unit: {p: 0.1}]"
  more: "params: {unit: {dropout: 0.2}}"
  error: {line: 3, mentions: [again]}
- {name: an edit without its block, spec: "extends: resnet50\nedits: [{remove: spatial}]", error: {mentions: ["in: bottleneck"]}}
- {name: an edit with an index, spec: "extends: resnet50\nedits: [{remove: stage.1}]", error: {mentions: [indexes]}}
- {name: an edit through a call, spec: "extends: resnet50\nedits: [{remove: stage.block.relu}]", error: {mentions: ["in:"]}}
- {name: an edit of two forms, spec: "extends: resnet50\nedits: [{after: stem, with: relu}]", error: {mentions: [insert]}}
- name: an ambiguous edit
  layers: "[[relu], [relu]]"
  more: "edits: [{remove: relu}]"
  error: {line: 3, mentions: [group.relu, group_2.relu]}
- name: an insert beside a branch
  spec: "extends: resnet50\nedits: [{in: bottleneck, after: main, insert: se}]"
  error: {mentions: [main.expand]}
- {name: a misspelt parent, spec: "\nextends: resnet5", error: {mentions: [resnet50]}}
- {name: a later format, spec: "\nformat: 2\nlayers: 1", error: {mentions: [upgrade]}}

# YAML as mistyped
- {name: a tag, spec: "input: [3]\nlayers:\n  - relu:\n    when: ! $first", error: {line: 4, mentions: [tag, not]}}
- {name: a Python tag, layers: "!!python/object/apply:os.getcwd []", error: {mentions: [tag]}}
- {name: an unquoted index, layers: "[conv: {out: $size[0], kernel: 1}]", error: {mentions: [quotes]}}
- {name: an unquoted tuple, layers: "[conv: {out: 1, kernel: (3, 3)}]", error: {mentions: [quotes]}}
- {name: an indexed list, spec: "input: [3]\nlayers:\n  - linear: [1, 2][0]", error: {line: 3, mentions: [quotes]}}
- {name: a tab, spec: "input: [3]\nlayers:\n\t- relu", error: {line: 3, mentions: [tab]}}
- {name: a curly quote, layers: "[linear: “4”]", error: {mentions: [curly quote]}}
- {name: a code fence, spec: "```yaml\ninput: [3]\nlayers: [relu]\n```", error: {line: 1, mentions: [Markdown]}}
- {name: a full-width colon in a field, layers: "[conv: {out：1, kernel: 1}]", error: {mentions: [full-width colon]}}
- {name: a full-width colon after a key, spec: "input: [3]\nlayers：\n  - relu", error: {mentions: [full-width colon]}}
- {name: a full-width colon on the first line, spec: "input： [3]\nlayers: [relu]", error: {line: 1, mentions: [full-width]}}
- {name: a non-breaking space, spec: "input: [3]\nlayers:\n\u00a0\u00a0- relu", error: {line: 3, mentions: [non-breaking]}}
- {name: no space after a colon, spec: "input: [3]\nlayers:\n  - linear:10", error: {line: 3, mentions: [space]}}
- {name: no space after a dash, spec: "input: [3]\nlayers:\n  -relu", error: {line: 3, mentions: [space]}}
- {name: an open bracket, spec: "layers: [relu]\ninput: [3, 8\nname: x", error: {mentions: [not closed]}}
- {name: a layer indented too far, spec: "input: [3]\nlayers:\n  - relu\n    - abs", error: {line: 3, mentions: [indent]}}
- {name: fields not indented, spec: "input: [3]\nlayers:\n  - linear:\n    out: 3", error: {line: 4, mentions: [indent]}}
- {name: a forgotten dash, spec: "input: [3]\nlayers:\n  - linear: 3\n    dropout: 0.1", error: {line: 4, mentions: ["`- `"]}}
- {name: two documents, spec: "input: [3]\nlayers: [relu]\n---\nname: b", error: {line: 4, mentions: [second]}}
- {name: an empty file, spec: "# nothing\n", error: {line: 1, mentions: [empty]}}
- {name: a control character, spec: "input: [3]\nlayers: [re\alu]", error: {mentions: [control character]}}

- name: mistakes of every stage, and none that follows from another
  spec: |
    input: [3, 8, 8]
    params: {unused: 1}
    layers:
      - concat:
          a: [linear: 10]
          b: [max_pool: 9]
          b: [relu]
      - {name: broken, layers: [{name: inner, conv: {filters: 8, kernel: 3}}]}
      - conv: {out: $channels, kernel: 0}
      - {repeat: 50, layers: [dropout: 1 + $i / 100]}
      - add: [from: inner, from: broken.inner, from: nowhere]
  lines: [5, 6, 7, 8, 9, 10, 11]
- name: an unused param beside another mistake
  layers: "[rleu]"
  more: "params: {unused: 1}"
  lines: [2, 3]

# Another network, in silence
- name: an argument that its block never uses
  layers: "[unit: {stride: 2}]"
  more: "blocks: {unit: {params: {stride: 1, step: $stride}, layers: [relu]}}"
  error: {mentions: [never uses `stride`]}
- name: an argument that a loop's variable hides
  layers: "[unit: 2]"
  more: "blocks: {unit: {params: {k: 1}, layers: [{for: {k: [3]}, scale: $k}]}}"
  error: {mentions: [never uses `k`]}
- name: a default that its block never uses
  layers: "[unit]"
  more: "blocks: {unit: {params: {stride: 1}, layers: [relu]}}\ndefaults: {unit: {stride: 2}}"
  error: {line: 4, mentions: [never uses `stride`]}
- {name: a loop's unused variable, layers: "[{for: {w: [4, 8], s: [1, 2]}, conv: {out: $w, kernel: 1}}]", error: {mentions: ["`$s`"]}}
- name: a compared word that is a param
  layers: "[$want, {relu: {}, when: '$act in [abs, want]'}]"
  more: "params: {act: tanh, want: tanh}"
  error: {mentions: ["`$want`"]}
- name: a branch that holds a layer with a false when
  layers: "[add: [relu, $extra]]"
  more: "params: {extra: {tanh: {}, when: false}}"
  error: {mentions: [leave it out, "[$extra]"]}
- name: a name that both the caller and the block have
  layers: "[{name: a, relu: {}}, tanh, gate: {skip: a}]"
  more: "blocks: {gate: {params: {skip: required}, layers: [{name: a, abs: {}}, multiply: [identity, from: $skip]]}}"
  error: {mentions: [another inside `gate`]}

# Hints that must not mislead
- {name: a pooled map added to its input, layers: "[add: [identity, global_avg_pool]]", error: {mentions: [formula]}}
- {name: dim among the branches, layers: "[concat: {dim: 1, a: relu, b: tanh}]", error: {mentions: [another axis]}}
- {name: dim in a list of branches, layers: "[concat: [relu, tanh, dim: 1]]", error: {mentions: [another axis]}}
- {name: axis beside a join, layers: "[{concat: [relu, tanh], axis: 1}]", error: {mentions: [another axis]}}
- name: an edit's hint names no block that is never called
  layers: "[relu]"
  more: "edits: [{remove: spatial}]"
  error: {line: 3, mentions: [the names there are relu]}
- name: a compared word that lost its $, inside a choice
  layers: "[$act, $want, {tanh: {}, when: $act == (want if 1 > 0 else gelu)}]"
  more: "params: {act: relu, want: relu}"
  error: {mentions: [$want]}
- name: a compared word that lost its $, in a formula
  layers: "[$act, $want, formula: x if $act == want else -x]"
  more: "params: {act: relu, want: relu}"
  error: {mentions: [$want]}
- name: a compared argument that lost its $
  layers: "[$act, unit: {act: act}]"
  more: |
    params: {act: relu}
    blocks: {unit: {params: {act: required}, layers: [{tanh: {}, when: $act == relu}]}}
  error: {mentions: [$act]}
- name: an indexed argument that lost its $
  layers: '[{conv_bn: {out: "widths[0]", kernel: "$widths[1]"}, when: false}]'
  more: "params: {widths: [4, 1]}"
  error: {mentions: [$widths]}
- name: an own block that a standard one cannot call is blamed at the call
  layers: "[transformer]"
  more: "blocks: {feed_forward: {layers: [relu]}}"
  error: {mentions: [inside the standard block]}
- name: a mode given as the padding
  layers: "[conv: {out: 1, kernel: 3, padding: reflect}]"
  error: {mentions: ["padding_mode: reflect"]}
