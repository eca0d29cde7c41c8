description: Two hourglasses, from a block that calls itself.
input: [3, 64, 64]
blocks:
  residual:
    layers:
      - add: [[conv_bn: {out: $channels, kernel: 3}, conv_bn: {out: $channels, kernel: 3, act: identity}], identity]
      - relu
  hourglass:
    params: {depth: required}
    layers:
      - add:
          low:
            - max_pool: 2
            - residual
            - {hourglass: $depth - 1, when: $depth > 1}
            - residual
            - upsample: 2
          skip: [residual]
layers:
  - conv_bn: {out: 32, kernel: 7}
  - {name: stack, hourglass: 4, repeat: 2}
  - {name: heatmaps, conv: {out: 17, kernel: 1}}
