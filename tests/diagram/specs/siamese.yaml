description: Two images through one encoder, and a vector that joins late.
input: {left: [3, 64, 64], right: [3, 64, 64], pose: [6]}
layers:
  - concat:
      first:
        - name: encoder
          layers:
            - {conv_bn: {out: 32, kernel: 3, stride: 2}}
            - se
            - {conv_bn: {out: 64, kernel: 3, stride: 2}}
            - global_avg_pool
            - flatten
      second: [{from: right, reuse: encoder}]
      third: [{from: pose, linear: 16}, relu]
  - {name: hidden, linear: 64}
  - relu
  - {name: score, linear: 1}
