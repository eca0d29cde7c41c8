"""Modules from papers. Each docstring is a spec for 8 channels, and the function is the same module in plain torch.

A function gets the input, and the module's weights in the order in which the spec makes them.
"""

import torch
from einops import rearrange
from torch.nn import functional


def involution(x, weight, bias):
    """
    layers:
      - bundle:
          kernels:
            - pointwise: 2 * 9
            - rearrange: {pattern: (g k) h w -> g 1 k h w, sizes: {g: 2}}
          patches:
            - pad: 1
            - concat:
                repeat: 9
                layers:
                  - formula: x[:, $i // 3:, $i % 3:]
                  - crop: {like: input, keep: first}
            - rearrange: {pattern: (k g c) h w -> g c k h w, sizes: {k: 9, g: 2}}
      - formula: sum(kernels * patches, 2)
      - rearrange: g c 1 h w -> (g c) h w
    """
    kernels = functional.conv2d(x, weight, bias).view(len(x), 2, 1, 9, *x.shape[2:])
    patches = functional.unfold(x, 3, padding=1).view(len(x), 2, 4, 9, *x.shape[2:])
    return (kernels * patches).sum(3).view_as(x)


def criss_cross(x, weight, bias, gamma):
    """
    layers:
      - bundle: {x: identity, qkv: [pointwise: 12]}
      - formula:
          weights: {gamma: {shape: [1], init: 0}}
          let:
            q: qkv[:2]
            k: qkv[2:4]
            v: qkv[4:]
            column: exp(einsum("c h w, c i w -> i h w", q, k))
            row: exp(einsum("c h w, c h j -> j h w", q, k))
            mixed: einsum("i h w, c i w -> c h w", column, v) + einsum("j h w, c h j -> c h w", row, v)
          result: x + gamma * mixed / (sum(column, 0) + sum(row, 0))
    """
    q, k, v = functional.conv2d(x, weight, bias).split([2, 2, 8], 1)
    scores = [torch.einsum("bchw,bciw->bhwi", q, k), torch.einsum("bchw,bchj->bhwj", q, k)]
    column, row = torch.cat(scores, -1).softmax(-1).split(list(x.shape[2:]), -1)
    return x + gamma * (torch.einsum("bhwi,bciw->bchw", column, v) + torch.einsum("bhwj,bchj->bchw", row, v))


def biased_windows(x, weight, bias, table):
    """
    params: {heads: 2, window: 4}
    layers:
      - pointwise: 3 * $channels
      - rearrange:
          pattern: (t head c) (h p) (w q) -> t head c h w (p q)
          sizes: {t: 3, head: $heads, p: $window, q: $window}
      - formula:
          weights: {table: {shape: [1, $heads, 1, 1, $window ** 2, $window ** 2], init: trunc_normal}}
          let:
            scores: einsum("t n c h w i, t n c h w j -> t n h w i j", x[0], x[1]) / sqrt(8 // $heads) + table
          result: einsum("t n h w i j, t n c h w j -> n c h w i", softmax(scores, -1), x[2])
      - rearrange: {pattern: head c h w (p q) -> (head c) (h p) (w q), sizes: {p: $window}}
    """
    q, k, v = rearrange(
        functional.conv2d(x, weight, bias), "b (t n c) (h p) (w q) -> t b h w n (p q) c", t=3, n=2, p=4, q=4
    )
    mixed = (q @ k.mT / 2 + table.view(2, 16, 16)).softmax(-1) @ v
    return rearrange(mixed, "b h w n (p q) c -> b (n c) (h p) (w q)", p=4)


def linear_attention(x, weight):
    """
    layers:
      - pointwise: {out: 24, bias: false}
      - rearrange: {pattern: (head c) h w -> c head (h w), sizes: {head: 2}}
      - formula:
          let:
            q: relu(x[:4])
            k: relu(x[4:8])
            memory: einsum("d g n, e g n -> d e g", k, x[8:])
          result: einsum("d g n, d e g -> e g n", q, memory) / (sum(q * sum(k, -1), channels) + 1e-5)
      - rearrange: {pattern: c head (h w) -> (head c) h w, like: input}
    """
    q, k, v = functional.conv2d(x, weight).view(len(x), 2, 12, -1).mT.chunk(3, -1)
    mixed = q.relu() @ (k.relu().mT @ functional.pad(v, (0, 1), value=1))
    return (mixed[..., :-1] / (mixed[..., -1:] + 1e-5)).mT.reshape(x.shape)


def separable_attention(x, weight, bias):
    """
    layers:
      - pointwise: 1 + 2 * $channels
      - rearrange: {pattern: c (h p) (w q) -> c (p q) (h w), sizes: {p: 2, q: 2}}
      - formula: relu(x[9:]) * sum(x[1:9] * softmax(x[0], -1), -1)
      - rearrange: {pattern: c (p q) (h w) -> c (h p) (w q), sizes: {p: 2, q: 2}, like: input}
    """
    patches = functional.unfold(functional.conv2d(x, weight, bias), 2, stride=2).unflatten(1, (17, 4))
    query, key, value = patches.split([1, 8, 8], 1)
    mixed = value.relu() * (key * query.softmax(-1)).sum(-1, keepdim=True)
    return functional.fold(mixed.flatten(1, 2), x.shape[2:], 2, stride=2)


def grid_attention(x, qkv, qkv_bias, project, bias):
    """
    layers:
      - rearrange: {pattern: c (p h) (q w) -> c h w p q, sizes: {p: 2, q: 2}}
      - self_attention: {heads: 2, over: [3, 4]}
      - rearrange: c h w p q -> c (p h) (q w)
    """
    tokens = rearrange(x, "b c (p h) (q w) -> (p q) (b h w) c", p=2, q=2)
    mixed, _ = functional.multi_head_attention_forward(
        tokens, tokens, tokens, 8, 2, qkv.flatten(1), qkv_bias, None, None, False, 0, project.flatten(1), bias
    )
    return rearrange(mixed, "(p q) (b h w) c -> b c (p h) (q w)", p=2, b=len(x), h=x.shape[2] // 2)


def latent_pooling(x, latents):
    """
    layers:
      - {name: tokens, rearrange: c h w -> c (h w)}
      - bundle:
          query:
            - formula:
                weights: {latents: {shape: [$channels, 3], init: trunc_normal}}
                result: concat([latents, x], 1)[:, :3]
          key: identity
          value: identity
      - attention: {heads: 2}
    """
    tokens = x.flatten(2).unflatten(1, (2, 4)).mT
    return functional.scaled_dot_product_attention(
        latents.view(2, 4, 3).mT.expand(len(x), -1, -1, -1), tokens, tokens
    ).mT.flatten(1, 2)


def octave(x, *weights):
    """
    blocks:
      octave:
        params: {out: required}
        layers:
          - bundle:
              high:
                - add:
                    - [pick: high, conv: {out: "$out[0]", kernel: 3, padding: 1, bias: false}]
                    - [pick: low, conv: {out: "$out[0]", kernel: 3, padding: 1, bias: false}, upsample: 2]
              low:
                - add:
                    - [pick: high, avg_pool: 2, conv: {out: "$out[1]", kernel: 3, padding: 1, bias: false}]
                    - [pick: low, conv: {out: "$out[1]", kernel: 3, padding: 1, bias: false}]
    layers:
      - bundle: {high: [slice: {stop: 6}], low: [slice: {start: 6}, avg_pool: 2]}
      - {octave: {out: $channels}, repeat: 2}
    """
    high, low = x[:, :6], functional.avg_pool2d(x[:, 6:], 2)
    for a, b, c, d in (weights[:4], weights[4:]):
        pooled, up = functional.avg_pool2d(high, 2), functional.conv2d(low, b, padding=1)
        high = functional.conv2d(high, a, padding=1) + functional.interpolate(up, scale_factor=2)
        low = functional.conv2d(pooled, c, padding=1) + functional.conv2d(low, d, padding=1)
    return {"high": high, "low": low}


def conditional_conv(x, router, bias, experts):
    """
    params: {experts: 3}
    layers:
      - bundle:
          share: [global_avg_pool, flatten, linear: $experts, sigmoid]
          results:
            - conv: {out: $experts * 4, kernel: 3, padding: same, bias: false}
            - rearrange: {pattern: (e c) h w -> e c h w, sizes: {e: $experts}}
      - formula: einsum("e, e c h w -> c h w", share, results)
    """
    kernels = functional.linear(x.mean((2, 3)), router, bias).sigmoid() @ experts.view(3, -1)
    mixed = functional.conv2d(x.flatten(0, 1)[None], kernels.view(-1, 8, 3, 3), padding=1, groups=len(x))
    return mixed.view(len(x), 4, *x.shape[2:])


def evo_norm(x, v, gamma, beta):
    """
    layers:
      - rearrange: {pattern: (g c) h w -> g c h w, sizes: {g: 2}}
      - formula:
          weights: {v: {shape: [2, 4], init: 1}, gamma: {shape: [2, 4], init: 1}, beta: {shape: [2, 4], init: 0}}
          result: x * sigmoid(v * x) / sqrt(var(x, [1, 2, 3]) + 1e-5) * gamma + beta
      - rearrange: g c h w -> (g c) h w
    """
    spread = (x.view(len(x), 2, -1).var(2, correction=0) + 1e-5).sqrt().repeat_interleave(4, 1)[..., None, None]
    return x * (v.view(8, 1, 1) * x).sigmoid() / spread * gamma.view(8, 1, 1) + beta.view(8, 1, 1)


def filter_response_norm(x, gamma, beta, tau):
    """
    layers:
      - formula:
          weights:
            gamma: {shape: [$channels], init: 1}
            beta: {shape: [$channels], init: 0}
            tau: {shape: [$channels], init: 0}
          result: maximum(gamma * x * (mean(x ** 2, space) + 1e-6) ** -0.5 + beta, tau)
    """
    normal = x * (x.square().mean((2, 3), keepdim=True) + 1e-6).rsqrt()
    return torch.maximum(normal * gamma.view(8, 1, 1) + beta.view(8, 1, 1), tau.view(8, 1, 1))


def blur_pool(x):
    """
    layers:
      - pad: {amount: 1, mode: reflect}
      - formula:
          let:
            rows: (x[:, :-2:2] + 2 * x[:, 1:-1:2] + x[:, 2::2]) / 4
          result: (rows[..., :-2:2] + 2 * rows[..., 1:-1:2] + rows[..., 2::2]) / 4
    """
    taps = x.new_tensor([0.25, 0.5, 0.25])
    return functional.conv2d(
        functional.pad(x, [1] * 4, "reflect"), taps.outer(taps).expand(8, 1, 3, 3), stride=2, groups=8
    )


def focal_modulation(x, weight, bias, *kernels):
    """
    layers:
      - {name: project, pointwise: 2 * $channels + 3}
      - slice: {start: 8, stop: 16}
      - name: level
        for: {span: [3, 5]}
        layers: [conv: {out: $channels, kernel: $span, padding: same, groups: $channels, bias: false}, gelu]
      - bundle: {all: {from: project}, near: {from: level.0}, far: {from: level.1}}
      - formula: all[:8] * (near * all[16] + far * all[17] + gelu(mean(far, space)) * all[18])
    """
    query, context, gates = functional.conv2d(x, weight, bias).split([8, 8, 3], 1)
    total = 0
    for level, kernel in enumerate(kernels):
        context = functional.gelu(functional.conv2d(context, kernel, padding="same", groups=8))
        total = total + context * gates[:, level, None]
    return query * (total + functional.gelu(context.mean((2, 3), keepdim=True)) * gates[:, 2:])


def net_vlad(x, weight, bias, centres):
    """
    layers:
      - bundle: {x: identity, share: [pointwise: 3, softmax]}
      - formula:
          weights: {centres: {shape: [3, "$channels[0]"]}}
          let:
            residual: einsum("k h w, c h w -> k c", share, x) - centres * einsum("k h w -> k", share)
          result: residual / sqrt(sum(residual ** 2, 1))
      - flatten
    """
    share = functional.conv2d(x, weight, bias).flatten(2).softmax(1)
    residual = (x.flatten(2)[:, None] - centres[..., None]) * share[:, :, None]
    return functional.normalize(residual.sum(3), dim=2).flatten(1)


def polarized_attention(x, query, value, up):
    """
    defaults: {pointwise: {bias: false}}
    layers:
      - multiply:
          - identity
          - - bundle: {q: [pointwise: 1], v: [pointwise: 4]}
            - formula: sum(v * softmax(q, space), space)
            - pointwise: 8
            - sigmoid
    """
    context = functional.conv2d(x, value).flatten(2) @ functional.conv2d(x, query).flatten(2).softmax(2).mT
    return x * functional.conv2d(context[..., None], up).sigmoid()


def dual_attention(x, beta):
    """
    layers:
      - formula:
          weights: {beta: {shape: 1, init: 0}}
          let:
            energy: einsum("c h w, d h w -> c d", x, x) / count(x, space)
          result: x + beta * einsum("c d, d h w -> c h w", softmax(max(energy, 1) - energy, 1), x)
    """
    energy = x.flatten(2) @ x.flatten(2).mT / x[0, 0].numel()
    return x + beta * ((energy.amax(2, keepdim=True) - energy).softmax(2) @ x.flatten(2)).view_as(x)


def spatial_shift(x):
    """
    layers:
      - split:
          parts: 4
          layers:
            - pad: {amount: "[[[1, -1], [0, 0]], [[-1, 1], [0, 0]], [[0, 0], [1, -1]], [[0, 0], [-1, 1]]][$i]"}
      - bundle: {shifted: identity, pooled: [from: input, avg_pool: {kernel: 3, stride: 1, padding: 1}]}
      - formula: pooled - shifted
    """
    shifted = torch.zeros_like(x)
    shifted[:, :2, 1:], shifted[:, 2:4, :-1] = x[:, :2, :-1], x[:, 2:4, 1:]
    shifted[:, 4:6, :, 1:], shifted[:, 6:, :, :-1] = x[:, 4:6, :, :-1], x[:, 6:, :, 1:]
    return functional.avg_pool2d(x, 3, 1, 1) - shifted


def style_recalibration(x, weight):
    """
    layers:
      - formula:
          weights: {mix: {shape: [$channels, 2], init: 0}}
          let:
            n: count(x, space)
            style: concat([mean(x, space), sqrt(var(x, space) * n / (n - 1) + 1e-5)], 1)
          result: x * sigmoid(sum(style * mix, 1))
    """
    style = torch.stack([x.mean((2, 3)), (x.var((2, 3)) + 1e-5).sqrt()], 2)
    return x * (style * weight).sum(2).sigmoid()[..., None, None]


def patch_merging(x, gain, bias, weight):
    """
    layers:
      - rearrange: {pattern: c (h p) (w q) -> (q p c) h w, sizes: {p: 2, q: 2}}
      - layer_norm
      - pointwise: {out: $channels // 2, bias: false}
    """
    merged = torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
    return (functional.layer_norm(merged.movedim(1, 3), [32], gain, bias) @ weight.flatten(1).T).movedim(3, 1)


def multi_query_attention(x, weight):
    """
    layers:
      - {name: project, pointwise: {out: 16, bias: false}}
      - bundle:
          query: [slice: {stop: 8}, rearrange: {pattern: (head c) h w -> c head h w, sizes: {head: 2}}]
          key: [slice: {start: 8, stop: 12}]
          value: [slice: {start: 12}]
      - attention
      - rearrange: c head h w -> (head c) h w
    """
    query, key, value = functional.conv2d(x, weight).flatten(2).unflatten(1, (4, 4)).mT.split([2, 1, 1], 1)
    return functional.scaled_dot_product_attention(query, key, value, enable_gqa=True).mT.reshape(x.shape)
