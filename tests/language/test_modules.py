"""Modules from papers, written from the manual and compared with plain torch at two image sizes."""

import pytest
import torch
from torch.nn import functional

import archspec


def conv(x, weights, path, **options):
    return functional.conv2d(x, weights[f"{path}.weight"], weights.get(f"{path}.bias"), **options)


def shifted_windows(x, weights):
    batch, _, height, width = x.shape
    tokens = conv(x.roll((-2, -2), (2, 3)), weights, "qkv.conv").view(batch, 3, 2, 4, height // 4, 4, width // 4, 4)
    query, key, value = tokens.permute(1, 0, 4, 6, 2, 5, 7, 3).flatten(5, 6)
    mixed = (query @ key.mT / 2).softmax(-1) @ value
    return mixed.unflatten(4, (4, 4)).permute(0, 3, 6, 1, 4, 2, 5).reshape(x.shape).roll((2, 2), (2, 3))


def bifpn(x, weights):
    fine, coarse = x, functional.max_pool2d(x, 2)
    for index in range(2):
        up, down = (weights[f"fuse.{index}.{name}.formula.w"].relu() for name in ("up", "down"))
        fine = (up[0] * fine + up[1] * functional.interpolate(coarse, fine.shape[2:])) / (up.sum() + 1e-4)
        coarse = (down[0] * coarse + down[1] * functional.max_pool2d(fine, 2)) / (down.sum() + 1e-4)
    return {"fine": fine, "coarse": coarse}


def film(x, weights):
    code = functional.linear(x.mean((2, 3)), weights["bundle.style.linear.weight"], weights["bundle.style.linear.bias"])
    gain, shift = code[..., None, None].chunk(2, 1)
    return functional.instance_norm(x) * (1 + gain) + shift


def triplet_attention(x, weights):
    def gated(x, index):
        pooled = torch.cat([x.amax(1, keepdim=True), x.mean(1, keepdim=True)], 1)
        return x * conv(pooled, weights, f"add.{index}.gate.multiply.1.conv", padding=1).sigmoid()

    return (gated(x, 0) + gated(x.transpose(1, 2), 1).transpose(1, 2) + gated(x.transpose(1, 3), 2).transpose(1, 3)) / 3


def selective_kernel(x, weights):
    maps = torch.stack([conv(x, weights, f"bundle.{name}.conv", padding="same") for name in ("small", "large")], 1)
    scores = conv(maps.sum(1).mean((2, 3), keepdim=True), weights, "bundle_2.score.pointwise.conv")
    return (maps * scores.unflatten(1, (2, 8)).softmax(1)).sum(1)


def global_context(x, weights):
    mask = conv(x, weights, "bundle.mask.conv").flatten(2).softmax(2)
    return x + (x.flatten(2) @ mask.mT)[..., None]


def channel_attention(x, weights):
    query, key, value = conv(x, weights, "qkv.conv").flatten(2).unflatten(1, (3, 2, 4)).unbind(1)
    scores = functional.normalize(query, dim=-1) @ functional.normalize(key, dim=-1).mT
    return ((scores * weights["formula.temperature"].view(2, 1, 1)).softmax(-1) @ value).reshape(x.shape)


def reduced_attention(x, weights):
    query, memory = x.flatten(2).unflatten(1, (2, 4)), functional.avg_pool2d(x, 2).flatten(2).unflatten(1, (2, 4))
    return functional.scaled_dot_product_attention(query.mT, memory.mT, memory.mT).mT.reshape(x.shape)


def focus(x, weights):
    return torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)


def class_token(x, weights):
    return torch.cat([weights["formula.token"].expand(len(x), -1, -1), x.flatten(2)], 2)


def generalized_mean(x, weights):
    power = 3 + weights["formula.p"]
    return x.clamp(min=1e-6).pow(power).mean((2, 3), keepdim=True).pow(1 / power)


def gated_linear_unit(x, weights):
    return functional.glu(x, 1)


SPECS = {
    shifted_windows: """
blocks:
  roll:
    params: {by: required}
    layers:
      - formula: concat([x[:, $by:], x[:, :$by]], 1)
      - formula: concat([x[:, :, $by:], x[:, :, :$by]], 2)
layers:
  - roll: 2
  - {name: qkv, pointwise: 3 * $channels}
  - rearrange: {pattern: c (h p) (w q) -> c h w (p q), sizes: {p: 4, q: 4}}
  - attention: {heads: 2, over: [3]}
  - rearrange: {pattern: c h w (p q) -> c (h p) (w q), sizes: {p: 4}}
  - roll: -2
""",
    bifpn: """
blocks:
  fuse:
    params:
      blend:
        formula:
          weights: {w: {shape: [2], init: 1}}
          let: {r: relu(w)}
          result: (r[0] * a + r[1] * b) / (sum(r, 0) + 1e-4)
    layers:
      - name: up
        layers:
          - bundle: {a: [pick: fine], b: [pick: coarse, upsample: {like: a}]}
          - {name: formula, $blend: {}}
      - name: down
        layers:
          - bundle: {a: [from: input, pick: coarse], b: [max_pool: 2]}
          - {name: formula, $blend: {}}
      - bundle: {fine: [from: up], coarse: identity}
layers:
  - bundle: {fine: identity, coarse: [max_pool: 2]}
  - {fuse: {}, repeat: 2}
""",
    film: """
layers:
  - bundle:
      x: [group_norm: {groups: $channels, affine: false}]
      style: [global_avg_pool, flatten, linear: 2 * $channels]
  - formula: x * (1 + style[:$channels[0]]) + style[$channels[0]:]
""",
    triplet_attention: """
blocks:
  gate:
    layers:
      - multiply: [identity, [concat: [channel_max, channel_mean], conv: {out: 1, kernel: 3, padding: same}, sigmoid]]
layers:
  - add:
      - gate
      - [rearrange: c h w -> h c w, gate, rearrange: h c w -> c h w]
      - [rearrange: c h w -> w h c, gate, rearrange: w h c -> c h w]
  - formula: x / 3
""",
    selective_kernel: """
layers:
  - bundle: {small: [conv: {out: 8, kernel: 1}], large: [conv: {out: 8, kernel: 3, padding: same}]}
  - bundle:
      small: [pick: small]
      large: [pick: large]
      score:
        - formula: mean(small + large, space)
        - pointwise: 2 * $channels
        - rearrange: {pattern: (k c) 1 1 -> c k, sizes: {k: 2}}
  - formula: {let: {share: "softmax(score, 1)"}, result: "small * share[:, 0] + large * share[:, 1]"}
""",
    global_context: """
layers:
  - bundle: {x: identity, mask: [conv: {out: 1, kernel: 1}]}
  - formula: x + sum(x * softmax(mask, space), space)
""",
    channel_attention: """
layers:
  - {name: qkv, pointwise: 3 * $channels}
  - rearrange: {pattern: (three head c) h w -> head three c (h w), sizes: {three: 3, head: 2}}
  - formula:
      weights: {temperature: {shape: [$channels], init: 1}}
      let:
        unit: x / sqrt(sum(x ** 2, -1))
        scores: einsum("h o i n, h o j n -> h o i j", unit[:, 0], unit[:, 1])
      result: einsum("h o i j, h o j n -> h i n", softmax(scores * temperature, -1), x[:, 2])
  - rearrange: {pattern: head c (h w) -> (head c) h w, like: input}
""",
    reduced_attention: """
layers:
  - bundle: {query: identity, key: [avg_pool: 2], value: [from: key]}
  - attention: 2
""",
    focus: """
layers:
  - concat: {for: {row: [0, 1, 0, 1], column: [0, 0, 1, 1]}, layers: [formula: "x[:, $row::2, $column::2]"]}
""",
    class_token: """
layers:
  - rearrange: c h w -> c (h w)
  - formula: {weights: {token: {shape: [$channels, 1], init: 0}}, result: "concat([token, x], 1)"}
""",
    generalized_mean: """
layers:
  - formula:
      weights: {p: {shape: [1], init: 0}}
      result: mean(maximum(x, 1e-6) ** (3 + p), space) ** (1 / (3 + p))
""",
    gated_linear_unit: """
layers:
  - formula: x[:$channels // 2] * sigmoid(x[$channels // 2:])
""",
}


@pytest.mark.parametrize("judge", SPECS, ids=lambda judge: judge.__name__)
def test_module(judge):
    torch.manual_seed(0)
    model = archspec.loads("input: [8, 8, 8]" + SPECS[judge]).compile("cpu").double()
    weights = {key: torch.rand_like(tensor) - 0.3 for key, tensor in model.state_dict().items()}
    model.load_state_dict(weights)
    for size in ((8, 8), (12, 16)):
        x = torch.randn(2, 8, *size, dtype=torch.float64)
        torch.testing.assert_close(model(x), judge(x, weights))
