"""One small spec for each family of constructs."""

import archspec
from tests.ops.samples import BEFORE, SAMPLES
from tests.support import randomize

FAMILIES = {
    "residual": """
        input: [3, 9, 9]
        blocks:
          unit:
            params: {width: required, stride: 1}
            layers:
              - add:
                  main: [conv_bn: {out: $width, kernel: 3, stride: $stride, act: identity}]
                  shortcut: [projection: {out: $width, stride: $stride}]
              - relu
        layers:
          - name: stage
            for: {width: [4, 8], depth: [1, 3]}
            layers: [{repeat: $depth, unit: {width: $width, stride: 2 if $first else 1}}]
    """,
    "dense": """
        extends: densenet121
        input: [3, 32, 32]
        params: {classes: 5, depths: [3, 1], growth: 4, bottleneck: false}
    """,
    "split": """
        input: [3, 8, 8]
        layers:
          - conv_bn: {out: 8, kernel: 3}
          - split:
              parts: 4
              layers:
                - {add: [identity, from: previous], when: not $first}
                - conv: {out: $channels, kernel: 3, padding: same}
                - add: [identity, from: part]
          - channel_shuffle: 2
          - split: {parts: 2, layers: [conv: {out: 3, kernel: 1}]}
    """,
    "gates": """
        input: [8, 6, 6]
        layers: [se: {reduction: 2}, cbam: {reduction: 2, kernel: 3}, spp: {levels: [1, 4]}, linear: 3]
    """,
    "heads": """
        input: [3, 8, 8]
        layers:
          - repeat: 2
            layers:
              - concat: {1x1: [conv: {out: 2, kernel: 1}], pool: [max_pool: {kernel: 2, stride: 1, padding: same}]}
              - {name: boxes, head: {layers: [conv: {out: 4, kernel: 1}]}}
          - {name: aux, head: {layers: [flatten, dropout: 0.5, linear: 2], training_only: true}}
          - lrn: 3
    """,
    "references": """
        input: [1, 13, 11]
        layers:
          - name: down
            for: {width: [2, 4, 8]}
            layers: [{name: skip, conv: {out: $width, kernel: 3, padding: same}}, max_pool: 2]
          - name: up
            repeat: 3
            layers:
              - upsample: {like: "down[-1 - $i].skip", mode: bilinear}
              - concat: [identity, from: "down[-1 - $i].skip"]
              - conv: {out: 2, kernel: 3, padding: same}
    """,
    "shared": """
        input: {left: [2, 16], right: [2, 16]}
        layers:
          - {name: tower, layers: [conv_bn: {out: 4, kernel: 4, stride: 2, padding: same_tf}, layer_norm, flatten]}
          - concat: [identity, {from: right, reuse: tower}]
          - linear: 3
    """,
    "recursion": """
        input: [4]
        blocks:
          fractal:
            params: {depth: required}
            layers:
              - add:
                  short: [conv: {out: 2, kernel: 3, padding: same}, tanh]
                  long: {layers: [{fractal: $depth - 1, repeat: 2}], when: $depth > 1}
        layers: [reshape: [4, 1, 1, 1], conv_transpose: {out: 2, kernel: 3}, fractal: 3, drop_path: 0.2]
    """,
}


def family(name):
    """The network, and its module in eval mode with norms that are far from the identity."""
    network = archspec.loads(FAMILIES[name])
    return network, randomize(network.compile("cpu")).eval()


def every_op(rank):
    """A network with a head for each sample of each op that takes so many spatial dimensions."""
    shape, heads = [4, *[8] * rank], []
    for key, fields in ((key, fields) for key, samples in SAMPLES.items() for fields, _ in samples):
        layer = f"{BEFORE[key]}, {key}: {fields}" if key in BEFORE else f"{key}: {fields}"
        try:
            archspec.loads(f"input: {shape}\nlayers: [{layer}]")
        except archspec.SpecError:  # It is for other ranks.
            continue
        heads.append(f"{{name: h{len(heads)}, head: {{layers: [{layer}]}}}}")
    assert len(heads) > 30
    return archspec.loads(f"input: {shape}\nlayers: [{', '.join(heads)}, tanh]")
