# Mistakes and miscounts that people have reported against similar tools. The form is explained in test_cases.py.

- name: channels are inferred after an inserted block
  spec: |
    input: [3, 32, 32]
    layers:
      - conv: {out: 16, kernel: 3, stride: 2, padding: 1}
      - se: {reduction: 4}
      - conv: {out: 32, kernel: 3, padding: 1, bias: false}
  last: {shape: [32, 16, 16], params: 4608, receptive_field: [7, 7], global: true}

- name: shared weights count once, their work twice
  spec: |
    input: [1, 16, 16]
    layers:
      - {name: smooth, conv: {out: 1, kernel: 3, padding: 1}}
      - reuse: smooth
  expect: {params: 10, macs: 4608}

- name: a transposed conv costs by its input size
  spec: |
    input: [3, 2, 2]
    layers: [conv_transpose: {out: 1, kernel: 2, stride: 2}]
  expect: {params: 13, macs: 48, outputs: {out: [1, 4, 4]}}

- name: groups and dilation
  spec: |
    input: [8, 10, 10]
    layers: [conv: {out: 16, kernel: 3, dilation: 2, groups: 4, bias: false}]
  expect: {params: 288, macs: 10368, outputs: {out: [16, 6, 6]}}

- name: dilation widens the receptive field
  spec: |
    input: [1, 32, 32]
    layers:
      - {conv: {out: 1, kernel: 3, dilation: $d}, for: {d: [1, 2, 3]}}
  last: {receptive_field: [13, 13]}

- name: the receptive field through upsampling
  spec: |
    input: [1, 32, 32]
    layers:
      - conv: {out: 1, kernel: 3, stride: 2, padding: 1}
      - upsample: 2
      - conv: {out: 1, kernel: 3, padding: 1}
  last: {receptive_field: [5, 5]}

- name: each axis has its own field
  spec: |
    input: [1, 16, 16]
    layers: [conv: {out: 1, kernel: [1, 7], padding: same}]
  last: {shape: [1, 16, 16], receptive_field: [1, 7]}

- name: ceil_mode drops a window that starts outside the input
  spec: |
    input: [1, 32, 32]
    layers: [max_pool: {kernel: 1, stride: 2, ceil_mode: true}]
  expect: {outputs: {out: [1, 16, 16]}}

# With weights and input all 1, same_tf gives [[9, 6], [6, 4]] and same gives [[4, 6], [6, 9]].
- name: TensorFlow's padding at stride 2
  spec: |
    input: [1, 4, 4]
    layers: [conv: {out: 1, kernel: 3, stride: 2, padding: same_tf, bias: false}]
  expect: {outputs: {out: [1, 2, 2]}}

- name: a hierarchical split
  spec: |
    input: [8, 8, 8]
    layers:
      - split:
          parts: 4
          layers:
            - {add: [identity, from: previous], when: not $first and not $last}
            - {conv: {out: $channels, kernel: 3, padding: 1, bias: false}, when: not $last}
  expect: {params: 108, macs: 6912}
  last: {shape: [8, 8, 8], receptive_field: [7, 7]}

- name: dense connectivity
  spec: |
    input: [16, 8, 8]
    layers: [dense_block: {count: 4, layers: [conv: {out: 8, kernel: 1, bias: false}]}]
  expect: {params: 896, outputs: {out: [48, 8, 8]}}

- name: typed with Python and TensorFlow habits
  spec: |
    input: (3, 8, 8)
    layers:
      - conv: &small
          out: 4
          kernel: (3, 3)
          padding: SAME
          bias: False
      - batch_norm: {eps: 1e-3}
      - ReLU
      - conv: {<<: *small, bias: no}
  expect: {params: 260, outputs: {out: [4, 8, 8]}}

- name: a residual add with unequal channels
  spec: |
    input: [64, 8, 8]
    layers:
      - add:
          main: [conv: {out: 256, kernel: 1}]
          shortcut: identity
  error: {line: 3, mentions: ["256", "64", "projection"]}

- name: down and up again loses a row
  spec: |
    input: [4, 45, 80]
    layers:
      - concat:
          skip: identity
          deep: [conv: {out: 4, kernel: 3, stride: 2, padding: 1}, upsample: 2]
  error: {line: 3, mentions: ["45", "46", "skip", "deep"]}

- name: the map shrinks to nothing
  spec: |
    input: [1, 28, 28]
    layers:
      - {max_pool: 2, repeat: 5}
  error: {line: 3, mentions: ["max_pool.4"]}

- name: a field under another library's name
  spec: |
    input: [3, 8, 8]
    layers:
      - conv: {filters: 8, kernel: 3}
  error: {line: 3, mentions: ["filters", "out"]}

- name: a misspelt param in a variant
  spec: |
    extends: resnet50
    params: {clases: 100}
  error: {line: 2, mentions: ["clases", "classes"]}

- name: a duplicate key
  spec: |
    input: [3, 8, 8]
    layers:
      - conv:
          out: 8
          kernel: 3
          kernel: 5
  error: {line: 6, mentions: ["kernel"]}

- name: a comma splits an unquoted expression
  spec: |
    input: [3, 8, 8]
    layers:
      - conv: {out: max(8, $channels), kernel: 3}
  error: {line: 3, mentions: ["quot"]}

- name: a forgotten dollar sign
  spec: |
    input: [3, 32, 32]
    layers:
      - {conv: {out: 8, kernel: 3, stride: 2 if first else 1}, repeat: 2}
  error: {line: 3, mentions: ["$first"]}

- name: a layer that nothing reads
  spec: |
    input: [3, 8, 8]
    layers:
      - {name: a, conv: {out: 8, kernel: 1}}
      - conv: {out: 16, kernel: 1}
      - from: a
  error: {line: 4, mentions: ["conv"]}

- name: linear on a feature map
  spec: |
    input: [8, 4, 4]
    layers:
      - global_avg_pool
      - linear: 10
  error: {line: 4, mentions: ["flatten"]}

- name: an expression is not code
  spec: |
    input: [3, 8, 8]
    layers:
      - conv: {out: $channels.bit_length(), kernel: 1}
  error: {line: 3, mentions: []}

- name: endless work that makes no layers
  spec: |
    input: [3, 8, 8]
    layers:
      - {repeat: 9000, layers: [{repeat: 9000, layers: [{relu: {}, when: false}]}]}
  error: {line: 3, mentions: ["limit"]}
