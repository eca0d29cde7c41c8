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


def lambda_layer(x, v, q, k, local):
    """
    defaults: {pointwise: {bias: false}}
    layers:
      - {name: values, pointwise: 4}
      - bundle:
          q: [from: input, pointwise: 6, rearrange: {pattern: (n k) h w -> n k h w, sizes: {n: 2}}]
          k: [from: input, pointwise: 3]
          v: identity
          local:
            - rearrange: v h w -> 1 v h w
            - conv: {out: 3, kernel: [1, 3, 3], padding: same, bias: false}
      - formula:
          let:
            content: einsum("k h w, v h w -> k v", softmax(k, space), v)
          result: einsum("n k h w, k v h w -> n v h w", q, content + local)
      - rearrange: n v h w -> (n v) h w
    """
    v, q, k = functional.conv2d(x, v), functional.conv2d(x, q).unflatten(1, (2, 3)), functional.conv2d(x, k)
    content = k.flatten(2).softmax(2) @ v.flatten(2).mT
    position = functional.conv3d(v[:, None], local, padding=(0, 1, 1))
    y = torch.einsum("bnkhw,bkv->bnvhw", q, content) + torch.einsum("bnkhw,bkvhw->bnvhw", q, position)
    return y.flatten(1, 2)


def carafe(x, weight, bias):
    """
    layers:
      - bundle:
          kernels: [conv: {out: 4 * 9, kernel: 3, padding: 1}, pixel_shuffle: 2, softmax]
          near:
            - pad: 1
            - concat:
                repeat: 9
                layers: [pad: "[[-($i // 3), $i // 3 - 2], [-($i % 3), $i % 3 - 2]]"]
            - upsample: 2
            - rearrange: {pattern: (k c) h w -> k c h w, sizes: {k: 9}}
      - formula: einsum("k h w, k c h w -> c h w", kernels, near)
    """
    kernels = functional.pixel_shuffle(functional.conv2d(x, weight, bias, padding=1), 2).softmax(1)
    near = functional.interpolate(functional.unfold(x, 3, padding=1).unflatten(2, x.shape[2:]), scale_factor=2)
    return (near.unflatten(1, (8, 9)) * kernels[:, None]).sum(2)


def shuffle_attention(x, cw, cb, sw, sb):
    """
    params: {groups: 2}
    layers:
      - rearrange: {pattern: (g c) h w -> c g h w, sizes: {g: $groups}}
      - formula:
          weights:
            cw: {shape: [$channels / 2], init: 0}
            cb: {shape: [$channels / 2], init: 1}
            sw: {shape: [$channels / 2], init: 0}
            sb: {shape: [$channels / 2], init: 1}
          let:
            a: x[:$channels / 2]
            b: x[$channels / 2:]
            normal: (b - mean(b, [-2, -1])) / sqrt(var(b, [-2, -1]) + 1e-5)
          result: concat([a * sigmoid(cw * mean(a, [2, 3]) + cb), b * sigmoid(sw * normal + sb)], channels)
      - rearrange: c g h w -> (g c) h w
      - channel_shuffle: 2
    """
    a, b = x.reshape(-1, 4, *x.shape[2:]).chunk(2, 1)
    cw, cb, sw, sb = (each.view(2, 1, 1) for each in (cw, cb, sw, sb))
    a, b = a * (cw * a.mean((2, 3), keepdim=True) + cb).sigmoid(), b * (sw * functional.instance_norm(b) + sb).sigmoid()
    return functional.channel_shuffle(torch.cat([a, b], 1).view(x.shape), 2)


def talking_heads(x, qkv, before, after):
    """
    layers:
      - pointwise: {out: 24, bias: false}
      - rearrange: {pattern: (t g c) h w -> t g c (h w), sizes: {t: 3, g: 2}}
      - formula:
          weights: {before: {shape: [2, 2]}, after: {shape: [2, 2]}}
          let:
            scores: einsum("t g c i, t g c j, f g -> f i j", x[0], x[1], before) * count(x, 2) ** -0.5
          result: einsum("g i j, f g, t f c j -> f c i", softmax(scores, -1), after, x[2])
      - rearrange: {pattern: g c (h w) -> (g c) h w, like: input}
    """
    q, k, v = functional.conv2d(x, qkv).flatten(2).unflatten(1, (3, 2, 4)).unbind(1)
    scores = functional.linear((q.mT @ k / 2).movedim(1, 3), before).softmax(2)
    return (v @ functional.linear(scores, after).movedim(3, 1).mT).reshape(x.shape)


def cross_windows(x, qkv):
    """
    layers:
      - pointwise: {out: 24, bias: false}
      - split:
          parts: 2
          layers:
            - rearrange: {pattern: "c (h s) w -> c h (s w)", sizes: {s: 2}}
              when: $first
            - rearrange: {pattern: "c h (w s) -> c w (h s)", sizes: {s: 2}}
              when: $last
            - attention: {heads: 2, over: -1}
            - rearrange: {pattern: "c h (s w) -> c (h s) w", sizes: {s: 2}}
              when: $first
            - rearrange: {pattern: "c w (h s) -> c h (w s)", sizes: {s: 2}}
              when: $last
    """
    a, b = functional.conv2d(x, qkv).chunk(2, 1)
    a = functional.scaled_dot_product_attention(*rearrange(a, "b (t n c) (h s) w -> t b h n (s w) c", t=3, n=2, s=2))
    b = functional.scaled_dot_product_attention(*rearrange(b, "b (t n c) h (w s) -> t b w n (h s) c", t=3, n=2, s=2))
    a, b = rearrange(a, "b h n (s w) c -> b (n c) (h s) w", s=2), rearrange(b, "b w n (h s) c -> b (n c) h (w s)", s=2)
    return torch.cat([a, b], 1)


def capsule_routing(x, weight):
    """
    blocks:
      squash:
        layers: [formula: "x * sqrt(sum(x ** 2, 1)) / (1 + sum(x ** 2, 1))"]
      vote:
        layers: [formula: "sum(softmax(logits, channels) * votes, -1)", squash]
    layers:
      - pointwise: {out: 12, bias: false}
      - rearrange: {pattern: (j d) h w -> j d (h w), sizes: {j: 3}}
      - bundle: {votes: identity, logits: [formula: "0 * x[:, 0]"]}
      - repeat: 2
        layers:
          - bundle: {votes: [pick: votes], logits: [pick: logits], v: vote}
          - bundle: {votes: [pick: votes], logits: [formula: "logits + sum(votes * v, 1)"]}
      - vote
    """
    votes = functional.conv2d(x, weight).flatten(2).unflatten(1, (3, 4))
    logits = torch.zeros_like(votes[:, :, :1])
    for _ in range(3):
        s = (logits.softmax(1) * votes).sum(3, keepdim=True)
        v = s * s.norm(dim=2, keepdim=True) / (1 + s.square().sum(2, keepdim=True))
        logits = logits + (votes * v).sum(2, keepdim=True)
    return v


def adaptive_fusion(x, *weights):
    """
    layers:
      - {name: level, repeat: 2, max_pool: 2}
      - name: levels
        bundle:
          a: {from: input}
          b: [from: level.0, upsample: {like: input}]
          c: [from: level.1, upsample: {like: input, mode: bilinear}]
      - bundle:
          stack: [concat: {repeat: 3, layers: [pick: $i]}, rearrange: {pattern: (n c) h w -> n c h w, sizes: {n: 3}}]
          share: [concat: {repeat: 3, layers: [pick: $i, pointwise: {out: 1, bias: false}]}, softmax]
      - formula: einsum("n c ..., n ... -> c ...", stack, share)
    """
    b = functional.interpolate(functional.max_pool2d(x, 2), x.shape[2:])
    levels = x, b, functional.interpolate(functional.max_pool2d(x, 4), x.shape[2:], mode="bilinear")
    share = torch.cat([functional.conv2d(*pair) for pair in zip(levels, weights, strict=True)], 1).softmax(1)
    return sum(level * share[:, [index]] for index, level in enumerate(levels))


def modulated_conv(x, affine, weight):
    """
    layers:
      - bundle: {x: identity, style: [global_avg_pool, flatten, linear: {out: 8, bias: false}]}
      - formula:
          weights: {w: {shape: [6, 8], init: he}}
          let:
            m: einsum("o i, i -> o i", w, style + 1)
          result: einsum("o i, i h w -> o h w", m / sqrt(sum(m ** 2, 1) + 1e-8), x)
    """
    m = weight * (x.mean((2, 3)) @ affine.T + 1)[:, None]
    return (m * (m.square().sum(2, keepdim=True) + 1e-8).rsqrt() @ x.flatten(2)).unflatten(2, x.shape[2:])


def guided_filter(x):
    """
    params: {box: {avg_pool: {kernel: 3, stride: 1, padding: 1, count_include_pad: false}}}
    layers:
      - bundle: {i: [slice: {stop: 4}], p: [slice: {start: 4}]}
      - name: means
        bundle:
          i: [pick: i, $box]
          p: [pick: p, $box]
          ip: [formula: i * p, $box]
          ii: [pick: i, formula: x * x, $box]
      - formula:
          let: {a: (ip - i * p) / (ii - i * i + 0.01)}
          result: concat([a, p - a * i], 0)
      - $box
      - bundle: {ab: identity, x: {from: input}}
      - formula: ab[:4] * x[:4] + ab[4:]
    """

    def box(x):
        return functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    i, p = x.chunk(2, 1)
    a = (box(i * p) - box(i) * box(p)) / (box(i * i) - box(i) ** 2 + 0.01)
    return box(a) * i + box(box(p) - a * box(i))


def cosine_attention(x, qkv, tau):
    """
    layers:
      - pointwise: {out: 24, bias: false}
      - rearrange: {pattern: (t g c) h w -> t g c h w, sizes: {t: 3, g: 2}}
      - formula:
          weights: {tau: {shape: [1, 2], init: log(10)}}
          let: {unit: "x / sqrt(sum(x ** 2, 2))"}
          result: concat([unit[0] * exp(minimum(tau, log(100))), unit[1], x[2]], 0)
      - rearrange: t g c h w -> (t g c) h w
      - attention: {heads: 2, scale: 1}
    """
    q, k, v = functional.conv2d(x, qkv).flatten(2).unflatten(1, (3, 2, 4)).unbind(1)
    scores = functional.normalize(q, dim=2).mT @ functional.normalize(k, dim=2) * tau.view(2, 1, 1).exp()
    return (v @ scores.softmax(-1).mT).reshape(x.shape)


def switchable_norm(x, m, v):
    """
    layers:
      - formula:
          weights: {m: {shape: 2, init: 1}, v: {shape: 2, init: 1}}
          let:
            a: softmax(m, 0)
            b: softmax(v, 0)
            mean: a[0] * mean(x, space) + a[1] * mean(x, [channels, space])
            var: b[0] * var(x, space) + b[1] * var(x, [0, 1, 2])
          result: (x - mean) / sqrt(var + 1e-5)
    """
    (v1, m1), (v2, m2) = (torch.var_mean(x, dims, correction=0, keepdim=True) for dims in ((2, 3), (1, 2, 3)))
    m, v = m.softmax(0), v.softmax(0)
    return (x - m[0] * m1 - m[1] * m2) / (v[0] * v1 + v[1] * v2 + 1e-5).sqrt()


def gmlp_windows(x, gain, bias, w, b):
    """
    layers:
      - rearrange: {pattern: c (h p) (w q) -> c h w (p q), sizes: {p: 4, q: 4}}
      - multiply:
          - slice: {stop: 4}
          - - slice: {start: 4}
            - layer_norm
            - rearrange: c h w n -> n h w c
            - pointwise: $channels
            - rearrange: n h w c -> c h w n
      - rearrange: {pattern: c h w (p q) -> c (h p) (w q), sizes: {p: 4}}
    """
    u, v = rearrange(x, "b c (h p) (w q) -> b h w (p q) c", p=4, q=4).chunk(2, -1)
    v = functional.linear(functional.layer_norm(v, [4], gain, bias).mT, w.flatten(1), b).mT
    return rearrange(u * v, "b h w (p q) c -> b c (h p) (w q)", p=4)
