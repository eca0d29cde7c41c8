description: ESPCN, which works at the low resolution and makes the high one by shuffling channels into pixels.
source: Shi et al. 2016, Real-Time Single Image and Video Super-Resolution (arXiv:1609.05158)
input: [3, 64, 64]
params: {scale: 3, width: 64}
defaults:
  conv: {padding: same}

blocks:
  subpixel:
    description: As many channels come out as went in.
    layers:
      - conv: {out: $width, kernel: 5}
      - tanh
      - conv: {out: $width // 2, kernel: 3}
      - tanh
      - conv: {out: $in_channels * $scale ** 2, kernel: 3}
      - pixel_shuffle: $scale

layers: [subpixel]
