# How a spec's values reach formulas, patterns and attention. The form is explained in test_cases.py.

- name: a formula takes the spec's values
  layers: '[formula: "$act(x[:, : $size[0] // 2]) * $channels ** -0.5 + (2 if $flag else 1)"]'
  more: "params: {act: tanh, flag: false}"
  same_as: '[formula: "tanh(x[:, :4]) * 0.5 + 1"]'
- name: the long form of a formula, on a bundle
  spec: |
    input: [6, 4, 4]
    layers:
      - name: norm
        formula:
          weights: {gamma: {shape: [$channels], init: 0}}
          let:
            strength: sqrt(sum(x ** 2, space))
          result: x + gamma * strength
      - bundle: {map: identity, style: [global_avg_pool, flatten, linear: 6]}
      - formula: map * (1 + style)
  expect: {params: 48, outputs: {out: [6, 4, 4]}}
- name: a formula's weights can be reused
  layers: "[{name: f, formula: {weights: {w: {shape: [$channels], init: 1}}, result: w * x}}, reuse: f]"
  expect: {params: 4}
- name: rearrange with sizes and like
  spec: |
    input: [12, 16, 16]
    params: {r: 2}
    layers:
      - {name: large, rearrange: {pattern: (c p q) h w -> c (h p) (w q), sizes: {p: $r, q: $r}}}
      - rearrange: c h w -> c (h w)
      - rearrange: {pattern: c (h w) -> c h w, like: large}
  last: {shape: [3, 32, 32]}
- {name: attention on a bundle, layers: "[bundle: [identity, max_pool: 2, [max_pool: 2, slice: 2]], attention: 2]", last: {shape: [2, 8, 8]}}
- name: a block named like a later op, round that op
  layers: "[attention]"
  more: |
    defaults: {attention: {width: 2}}
    blocks: {attention: {params: {width: 1}, layers: [conv: {out: 3 * $width, kernel: 1}, builtin.attention]}}
  paths: attention.conv attention.attention
  last: {shape: [2, 8, 8]}
- name: $default counts as not given
  layers: "[{$block: {out: 2, dilation: $default}}, conv: {out: 2, kernel: 3, stride: $step}]"
  more: |
    params: {block: plain, step: $default}
    defaults: {conv: {stride: 2}}
    blocks: {plain: {params: {out: required}, layers: [conv: {out: $out, kernel: 1, stride: 1}]}}
  last: {shape: [2, 3, 3]}

- {name: $default for a required field, layers: "[linear: $default]", error: {mentions: ["needs `out`"]}}
- {name: an unknown param in a formula, layers: "[formula: x * $gian]", error: {mentions: ["$gian"]}}
- {name: a division by zero in a formula, layers: "[formula: x * (1 // ($channels - 4))]", error: {mentions: [zero]}}
- {name: a weight named like a module's attribute, layers: "[formula: {weights: {train: {shape: [1]}}, result: x * train}]", error: {mentions: [cannot be a name]}}
- {name: a misspelt key of a weight, layers: "[formula: {weights: {w: {shpae: [1]}}, result: x * w}]", error: {mentions: ["`shape`?"]}}
- {name: a formula on unnamed members, layers: "[bundle: [relu, tanh], formula: a * b]", error: {mentions: [by name]}}
- name: a mistake in a step is blamed there
  spec: |
    input: [4, 8, 8]
    layers:
      - formula:
          let:
            a: x + y
          result: a
  error: {line: 5, mentions: ["`y`"]}
- name: a function from a param cannot lose its fields
  layers: "[formula: $act(x)]"
  more: "params: {act: {leaky_relu: 0.2}}"
  error: {mentions: [just a function's name]}
- name: functions in any letter case
  layers: "[formula: ReLU(x) + $act(x)]"
  more: "params: {act: SiLU}"
  same_as: "[formula: relu(x) + silu(x)]"
- name: a weight alone
  layers: "[formula: {weights: {w: {shape: [4, 3]}}, result: w}]"
  error: {mentions: ["concat([w, x], 1)"]}
- name: sizes as einops takes them
  layers: '[rearrange: {pattern: (c p) h w -> c (h p) w, p: 2}]'
  error: {mentions: ["sizes: {p: ...}"]}
- name: only a pointwise conv runs on more than three spatial axes
  layers: "[rearrange: c h w -> c 1 1 h w, pointwise: 2, conv: {out: 2, kernel: 3, padding: 1}]"
  error: {mentions: [only a pointwise conv]}
- name: words in a list of axes
  layers: '[formula: "x - mean(x, [channels, space]) * sum(x, [channels, -1])"]'
  expect: {outputs: {out: [4, 8, 8]}}
- name: a bound is no axis
  layers: '[formula: "max(x, 0.0)"]'
  error: {mentions: ["maximum(a, b)"]}
- name: a bound beyond the axes
  layers: '[formula: "min(x, 6)"]'
  error: {mentions: ["minimum(a, b)"]}
- name: a weight with the input's size
  layers: "[formula: {weights: {w: {shape: [$channels, $size], init: log(10)}}, result: x + w}]"
  expect: {params: 256}
- name: a weight shaped as in torch
  layers: "[formula: {weights: {w: {shape: [1, 4, 1, 1]}}, result: x * w}]"
  error: {mentions: [no batch axis]}
- name: weights beside a formula
  layers: "[{formula: x * w, weights: {w: {shape: [4]}}}]"
  error: {mentions: [put it inside]}
- name: a layer is no function
  layers: "[formula: layer_norm(x)]"
  error: {mentions: [einsum, before or after the formula]}
- name: a layer of torch that is a formula here
  layers: "[nn.GLU]"
  error: {mentions: ["formula: x[:$channels // 2]"]}
- name: attention's members in another order
  layers: "[bundle: {k: relu, q: identity, v: tanh}, attention]"
  error: {mentions: ["q, k, v"]}
