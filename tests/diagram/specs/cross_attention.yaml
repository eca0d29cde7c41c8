input: {image: [3, 64, 64], text: [64, 20]}
blocks:
  cross:
    layers:
      - bundle:
          tokens:
            - add:
                - pick: tokens
                - - bundle: {q: [pick: tokens, layer_norm, pointwise: 64], k: [pick: text, pointwise: 64], v: [pick: text, pointwise: 64]}
                  - attention: {heads: 4}
                  - pointwise: 64
          text: {pick: text}
layers:
  - bundle: {tokens: [conv: {out: 64, kernel: 8, stride: 8}, rearrange: c h w -> c (h w)], text: {from: text}}
  - {cross: {}, repeat: 4}
  - pick: tokens
  - formula: einsum("c i, d i -> c d", x, x) / count(x, space)
  - flatten
  - linear: 10
