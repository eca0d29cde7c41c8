description: Gated, dilated 1-D convolutions.
input: [1, 16000]
layers:
  - conv: {out: 32, kernel: 1}
  - name: layer
    for: {dilation: [1, 2, 4, 8, 16, 32]}
    add:
      main:
        - pad: {amount: [[$dilation, 0]]}
        - multiply:
            filter: [conv: {out: 32, kernel: 2, dilation: $dilation}, tanh]
            gate: [conv: {out: 32, kernel: 2, dilation: $dilation}, sigmoid]
        - conv: {out: 32, kernel: 1}
      shortcut: identity
  - relu
  - conv: {out: 256, kernel: 1}
  - softmax
