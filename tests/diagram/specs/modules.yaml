input: [32, 16, 16]
layers: [conv_bn: {out: 32, kernel: 3}, non_local, eca, coordinate_attention, simam, grn, pixel_shuffle: 2, pixel_unshuffle: 2]
