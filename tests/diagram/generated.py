"""Random encoders and decoders, of the kinds that papers draw without a crossing."""

import random

import archspec

BLOCKS = """
blocks:
  unit: {layers: [add: [identity, [conv_bn: {out: $channels, kernel: 3}, conv_bn: {out: $channels, kernel: 1}]], relu]}
  merge:
    params: {skip: required}
    layers: [concat: [upsample: 2, $skip], conv_bn: {out: 8, kernel: 3}]
"""
BODIES = ["unit", "{unit: {}, repeat: 3}", "{conv_bn: {out: 8, kernel: 3}, repeat: 2}", "se, unit"]
DOWNS = ["max_pool: 2", "conv_bn: {out: 8, kernel: 3, stride: 2}", "pixel_unshuffle: 2, conv: {out: 8, kernel: 1}"]
UPS = ["upsample: 2", "conv_transpose: {out: 8, kernel: 2, stride: 2}", "conv: {out: 32, kernel: 1}, pixel_shuffle: 2"]
LATERALS = ["identity", "conv: {out: 8, kernel: 1}", "cbam", "unit"]
JOINS = [
    "add: [[{up}], [{skip}]]",
    "concat: [[{skip}], [{up}]], conv_bn: {{out: 8, kernel: 3}}",
    "bundle: {{deep: [{up}], skip: [{skip}]}}, formula: deep + skip * sigmoid(deep)",
    "merge: {{skip: {{layers: [{skip}]}}}}",
]


def encoder_decoder(seed):
    """Its graph, and how many resolutions it has."""
    pick = random.Random(seed).choice
    depth, has_heads = pick([2, 3, 4, 5]), pick([False, False, True])
    body, down, up, lateral, join = map(pick, (BODIES, DOWNS, UPS, LATERALS, JOINS))
    layers = ["conv_bn: {out: 8, kernel: 3}"]
    layers += [f"{{name: e{level}, layers: [{f'{down}, ' * bool(level)}{body}]}}" for level in range(depth + 1)]
    for level in reversed(range(pick([0, 1]), depth)):
        layers += [f"{{name: out{level}, head: [conv: {{out: 2, kernel: 1}}]}}"] * has_heads
        layers.append(join.format(up=up, skip=f"from: e{level}, {lateral}"))
        layers += [body] * (seed % 2)
    layers.append("conv: {out: 2, kernel: 1}")
    return archspec.loads(f"input: [3, 64, 64]{BLOCKS}layers: [{', '.join(layers)}]").graph, depth + 1
