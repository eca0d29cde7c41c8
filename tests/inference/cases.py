"""Small networks written as specs, and what the tests do with each."""

import json

import torch
import yaml

import archspec
from archspec.verification import random_batch
from tests.support import randomize

BLOCK = (
    "add: [identity, [conv: {out: 40, kernel: 1}, relu6, "
    "conv: {out: 40, kernel: 3, padding: 1, groups: 40}, conv: {out: 19, kernel: 1}]]"
)
# The layers, a sample's shape, and a step that they must need.
KERNEL_CASES = {
    "stem": (
        "[conv_bn: {out: 37, kernel: 7, stride: 2}, max_pool: {kernel: 3, stride: 2, padding: 1, ceil_mode: true}]",
        (3, 21, 38),
        "Product",
    ),
    "pointwise": ("[conv: {out: 70, kernel: 1}, gelu, conv: {out: 5, kernel: 1, stride: 2}]", (19, 7, 9), "Product"),
    "dilated": ("[conv: {out: 9, kernel: 3, dilation: [2, 6], padding: [3, 7]}]", (5, 3, 17), "Product"),
    "grouped": ("[conv: {out: 57, kernel: [2, 3], groups: 3, padding: same_tf, stride: 2}]", (21, 9, 8), "Product"),
    "wide": (
        "[conv: {out: 6, kernel: 11, padding: 4, stride: 3}, "
        "conv: {out: 3, kernel: 3, padding: 1, padding_mode: reflect}]",
        (2, 61),
        "Product",
    ),
    "volume": (
        "[conv: {out: 17, kernel: 3, padding: 1}, avg_pool: {kernel: 2, padding: 1, count_include_pad: false}]",
        (5, 4, 3, 7),
        "Product",
    ),
    "transposed": (
        "[conv_transpose: {out: 18, kernel: [4, 2], stride: [2, 3], padding: [1, 0], output_padding: 1, groups: 2}]",
        (6, 5, 4),
        "Product",
    ),
    "long sum": ("[group_norm: 1, global_max_pool]", (19, 601), "Reduction"),
    "linear": ("[flatten, linear: 45, prelu, linear: 7, log_softmax]", (5, 3, 3), "Product"),
    "winograd": (
        "[add: [identity, conv: {out: 35, kernel: 3, padding: 1}], relu, conv: {out: 70, kernel: 3}]",
        (35, 22, 17),
        "Winograd",
    ),
    "sparse": (
        "[relu, conv: {out: 225, kernel: 1}, relu6, add: [conv: {out: 97, kernel: 1, stride: 2, bias: false}, "
        "conv: {out: 97, kernel: 3, stride: 2, padding: 1}], silu]",
        (73, 9, 11),
        "SparseProduct",
    ),
    "inverted": (f"[conv: {{out: 19, kernel: 1}}, {BLOCK}, {BLOCK}]", (5, 23, 19), "Depthwise"),
    "depthwise": (
        "[conv: {out: 21, kernel: [5, 9], stride: 2, padding: 4, groups: 21}, silu, se]",
        (21, 9, 40),
        "Depthwise",
    ),
    "narrow groups": ("[conv: {out: 22, kernel: 3, padding: 1, groups: 11}]", (22, 5, 6), "Depthwise"),
    "dense": (
        "[dense_block: {count: 3, layers: [batch_norm, relu, conv: {out: 5, kernel: 3, padding: 1}]}, "
        "slice: {start: 3}, cbam]",
        (7, 9, 6),
        "Reduction",
    ),
    "norms": ("[layer_norm, group_norm: 3, softmax, global_max_pool]", (39, 5, 7), "Reduction"),
    "resize": (
        "[upsample: {scale: 1.7, mode: bilinear}, upsample: {size: [9, 20], mode: bicubic}, "
        "upsample: 2, adaptive_avg_pool: 5]",
        (18, 5, 7),
        "Resampling",
    ),
    "pad": ("[pad: {amount: 2, mode: circular}, pad: [[-1, 2], [3, 0]], crop: input]", (9, 4, 5), "Resampling"),
    "shuffle": (
        "[channel_shuffle: 2, relu, rearrange: {pattern: (g c) h w -> (c g) h w, sizes: {g: 3}}]",
        (114, 3, 5),
        "Shuffle",
    ),
    "lrn": ("[lrn: {size: 4, alpha: 2}, lrn: {size: 5, alpha: 1, beta: 0.6, k: 2}]", (21, 4, 3), "Elementwise"),
    "moves": (
        "[channel_shuffle: 3, pixel_shuffle: 2, rearrange: c h w -> w (c h), reshape: [5, -1]]",
        (36, 3, 5),
        "Elementwise",
    ),
    "attention": ("[rearrange: c h w -> c (h w), transformer: {heads: 2}]", (18, 5, 7), "Product"),
    "windows": ("[attention: {heads: 3, over: 1}, non_local]", (54, 5, 3), "Product"),
    "einsum": (
        "[pointwise: 54, relative_attention: {heads: 3, window: [2, 3], shift: 1, rows: 2}]",
        (5, 4, 6),
        "Reduction",
    ),
    "lstm": ("[lstm: {out: 11, bidirectional: true, over: 1}, rnn: {out: 9, bias: false}]", (5, 6, 3), "Recurrence"),
    "gru": ("[gru: {out: 19, bidirectional: true, last: true}, linear: 3]", (7, 12), "Recurrence"),
    "causal": ("[pointwise: 18, attention: {heads: 2, causal: true}]", (5, 4, 5), "Product"),
    "rotary": ("[pointwise: 24, rotary_positions: {heads: 2}]", (5, 4, 5), "Reversal"),
    "flips": (
        "[pointwise: 24, rotary_positions: {heads: 3, interleaved: false}, "
        "formula: 'x + flip(x, [0, 1]) * flip(x, 2)']",
        (5, 4, 5),
        "Elementwise",
    ),
    "formulas": (
        "[grn, simam, formula: {weights: {w: {shape: [$channels, 1, 6]}}, "
        "result: 'concat([w, softmax(x[:, ::2], space)], 1) ** 2'}]",
        (19, 5, 6),
        "Reduction",
    ),
}


def build(layers, input=(4, 9, 8), dtype=torch.float32, batch=2, **options):
    """A model in eval mode with random weights and statistics, a third of its scales negative, and inputs for it."""
    spec = {"input": input, "layers": yaml.safe_load(layers) if isinstance(layers, str) else layers}
    return from_spec(spec, dtype, batch, **options)


def from_spec(spec, dtype=torch.float32, batch=2, **options):
    network = archspec.loads(json.dumps(spec))
    torch.manual_seed(0)
    model = randomize(network.compile("cpu", **options)).to(dtype).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.endswith("weight") and weight.dim() == 1:
            weight[::3] *= -1
    return model, tuple(x.to(dtype) for x in random_batch(network.graph, batch))
