description: MobileNet v3 Small.
source: Howard et al. 2019, Searching for MobileNetV3 (arXiv:1905.02244)
extends: mobilenet_v3_large
params: {hidden: 1024}
edits:
  - replace: body   # The paper's Table 2.
    with:
      layers:
        - inverted: {kernel: 3, inner: 16, out: 16, act: relu, se: true, stride: 2}
        - inverted: {kernel: 3, inner: 72, out: 24, act: relu, stride: 2}
        - inverted: {kernel: 3, inner: 88, out: 24, act: relu}
        - inverted: {kernel: 5, inner: 96, out: 40, se: true, stride: 2}
        - inverted: {kernel: 5, inner: 240, out: 40, se: true}
        - inverted: {kernel: 5, inner: 240, out: 40, se: true}
        - inverted: {kernel: 5, inner: 120, out: 48, se: true}
        - inverted: {kernel: 5, inner: 144, out: 48, se: true}
        - inverted: {kernel: 5, inner: 288, out: 96, se: true, stride: 2}
        - inverted: {kernel: 5, inner: 576, out: 96, se: true}
        - inverted: {kernel: 5, inner: 576, out: 96, se: true}
