"""Random specs over all ops and constructs. A few are wrong on purpose, where torch refuses them."""

import random

import torch

from tests.properties.random_formulas import AXES, formula, pattern
from tests.properties.reference import REFUSALS, Place, Reference, key_of
from tests.properties.reference_ops import per_axis

PLAIN = "relu relu6 leaky_relu elu gelu silu mish hardswish hardsigmoid sigmoid tanh abs identity"
MIXING = "softmax log_softmax channel_mean channel_max"
ANY_RANK = f"{PLAIN} {MIXING} batch_norm batch_norm layer_norm group_norm scale prelu dropout drop_path"
SPATIAL = "max_pool stochastic_pool adaptive_max_pool global_avg_pool global_max_pool lrn lstm gru rnn"
# Those whose gradient shows all that a unit depends on.
LOCAL = "conv conv conv conv conv_transpose avg_pool adaptive_avg_pool pad upsample slice channel_shuffle"
CONSTRUCTS = "group repeat for when concat add multiply fan split dense_block block reuse skip"
COMPOSED = "fuse exchange attend windows tokens crop network runs warp spectrum positions"


class Generator:
    """Follows a tensor through what it has written, so that the next layer mostly fits.

    With `local`, the first spatial axis is long and only LOCAL ops are used, so that gradients can judge the field.
    """

    def __init__(self, seed, local=False):
        self.random, self.local = random.Random(seed), local
        self.pick = self.random.choice
        self.blocks, self.count = {}, 0
        self.probe = Reference()
        self.reckless = not local and self.chance(0.15)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def spec(self):
        sizes = [
            self.random.randint(2, 3) if self.local else self.random.randint(3, 9) for _ in range(self.pick([1, 2, 3]))
        ]
        shape = [
            self.pick([2, 4] if self.local else [1, 3, 4, 6]),
            self.random.randint(44, 50) if self.local else sizes[0],
        ]
        inputs = {"first": shape + sizes[1:]}
        x = torch.rand(2, *inputs["first"], dtype=torch.float64)
        place = Place("", {}, {"input": (x,), "second": (x,)}, self.blocks)
        layers = []
        if not self.local and self.chance(0.15):
            inputs["second"] = inputs["first"]
            layers.append({"add": [[{"tanh": {}}], [{"from": "second"}]]})
        for _ in range(self.random.randint(1, 3)):
            more, x = self.chain(x, place, 2)
            layers += more
            if x is None:
                break
            if not self.local and self.chance(0.25):
                head = {"training_only": self.chance(0.6), "layers": self.chain(x, place, 1)[0]}
                layers.append({"name": self.name(), "head": head})
        if not self.local and x is not None and self.chance(0.4):
            layers += [{"flatten": {}}, {"linear": {"out": 6}}, *self.chain(x.new_ones(2, 6), place, 1)[0]]
        elif not self.local and x is not None and self.chance(0.2):
            layers.append({"bundle": {name: self.chain(x, place, 0)[0] for name in ("fine", "coarse")}})
        spec = {"input": inputs, "blocks": self.blocks, "layers": layers}
        return {**spec, "edits": self.edits(spec)} if not self.local and x is not None and self.chance(0.5) else spec

    def edits(self, spec):
        """They change no shape, and aim at calls that the unedited spec makes."""
        reference, edits = Reference(), []
        try:
            reference.run(spec, {name: torch.rand(2, *shape).double() for name, shape in spec["input"].items()})
        except REFUSALS:
            return []
        calls = list(reference.calls.items())
        if any("embedding" in layer for _, (layer, _) in calls):  # Nothing may come between it and its ids.
            calls = [call for call in calls if key_of(call[1][0]) not in ("formula", "embedding")]
        weights = [10 if "name" in layer and place.block else 1 for _, (layer, place) in calls]
        for path, (layer, place) in self.random.choices(calls, weights, k=self.pick([1, 2, 3])):
            key, parts = key_of(layer), path.split(".")
            edit, target = {}, {"every": key}
            if "name" in layer and not place.network and not edits:
                edit, target = {"in": place.block} if place.block else {}, layer["name"]
            if isinstance(target, str) or (not edits and self.chance(0.6)):
                steps = [self.step(part, reference.counts.get(".".join(parts[:at]))) for at, part in enumerate(parts)]
                edit["at"] = "".join(steps[: self.random.randint(1, len(steps))])[1:]
            new = {self.pick(["relu", "tanh", "abs", "sigmoid"]): {}}
            forms = [{"after": target, "insert": new}, {"before": target, "insert": new}]
            if key in (*PLAIN.split(), "batch_norm", "layer_norm", "scale", "dropout"):
                forms += [{"remove": target}, {"replace": target, "with": new}]
                # The reference cannot name an inserted layer's weights.
                if not any("insert" in each for each in edits):
                    forms += [{"replace": target, "with": {"prelu": {"num_parameters": "$channels"}}}]
            if fields := {"conv": {"bias": False}, "scale": {"shift": 0.5}, "batch_norm": {"eps": 0.5}}.get(key):
                forms += [{"change": target, "set": fields}] * 2
            edits.append({**edit, **self.pick(forms)})
        return edits

    def step(self, part, count):
        if not part.isdigit():
            return f".{part}"
        back = int(part) - count
        return self.pick(
            [f".{part}", f"[{part}]", f"[{back}]", f"[{part}:]", f"[:{int(part) + 1}]", f"[{back}::2]", "[1:]"]
        )

    def result(self, layers, x, place):
        """What torch makes of the layers, or None if it refuses them."""
        self.probe.state.clear()
        try:
            return self.probe.chain(layers, x, place)
        except REFUSALS:
            return None

    def chain(self, x, place, depth):
        layers = []
        for _ in range(self.random.randint(1, 2)):
            for _ in range(20):
                more = self.construct(x, place, depth - 1) if depth and self.chance(0.5) else [self.op(x)]
                y = self.result(more, x, place)
                if y is None and self.reckless and self.chance(0.5):
                    return layers + more, None
                if y is not None and self.is_handy(y):
                    layers, x = layers + more, y
                    break
        return layers or [{"identity": {}}], x

    def is_handy(self, y):
        if self.local:
            return y.shape[1] <= 8 and 10 <= y.shape[2] <= 100 and y[0, 0, 0].numel() <= 16
        return y.numel() <= 20_000 and y.shape[1] <= 24 and bool(y.isfinite().all())

    def fitted(self, x, place, depth, like, channels=True):
        """A chain that ends with the spatial size of `like`, and perhaps its channels."""
        layers, y = self.chain(x, place, depth)
        if y is not None and y.dim() != like.dim():
            layers, y = [{"identity": {}}], x if x.dim() == like.dim() else None
        if y is not None and y.shape[2:] != like.shape[2:]:
            layers.append({self.pick(["upsample", "adaptive_avg_pool"]): {"size": list(like.shape[2:])}})
        if y is not None and channels and y.shape[1] != like.shape[1]:
            layers.append(
                {"conv": {"out": like.shape[1], "kernel": 1}} if y.dim() > 2 else {"linear": {"out": like.shape[1]}}
            )
        return layers

    def construct(self, x, place, depth):
        kind, count = self.pick([*CONSTRUCTS.split(), *COMPOSED.split()]), self.pick([1, 2, 2, 3])
        # Names are tried several times here, so each try has its own.
        place = place._replace(named=dict(place.named))
        sized = {"conv": {"out": "$item", "kernel": 1}} if x.dim() > 2 else {"linear": {"out": "$item"}}
        sometimes = {
            "scale": {"by": 2, "shift": 0, "learn": False},
            "when": self.pick(["$first", "not $last", "$i == 1"]),
        }
        if kind in COMPOSED.split():
            needs_map = kind in ("attend", "windows", "tokens", "crop", "warp", "spectrum", "positions")
            is_costly = kind in ("attend", "windows") and x[0, 0].numel() > 400
            hides_fields = self.local and kind in ("warp", "spectrum", "positions")
            if (needs_map and x.dim() == 2) or is_costly or hides_fields:
                return [self.op(x)]
            return getattr(self, kind)(x, place, depth, sized)
        if kind in ("concat", "add", "multiply"):
            first, y = self.chain(x, place, depth)
            others = [
                self.fitted(x, place, depth, x if y is None else y, kind != "concat") for _ in range(max(1, count - 1))
            ]
            if kind == "multiply" and self.chance(0.5):
                others[0].append({"channel_mean" if self.local or x.dim() == 2 else "global_avg_pool": {}})
            branches = [first, *others]
            return [{kind: branches if self.chance(0.5) else dict(zip(["1x1", "x", "max"], branches, strict=False))}]
        if kind == "split":
            parts = self.divisor(x.shape[1])
            staircase = {"add": [[{"identity": {}}], [{"from": "previous"}]], "when": "not $first"}
            part = x[:, : max(1, x.shape[1] // parts)]
            layers = [staircase] * self.chance(0.6) + self.fitted(part, place, depth, part)
            return [
                {"split": {"parts": parts, "layers": layers + [{"add": [[], [{"from": "part"}]]}] * self.chance(0.4)}}
            ]
        if kind == "block":
            name, inner = self.name(), Place("", {}, {"input": (x,)}, self.blocks)
            layers = [{"add": [self.fitted(x, inner, depth, x), [{"from": "input"}]]}, sized]
            layers.insert(1, {"name": self.name(), "tanh": {}})  # For an edit with `in` to aim at.
            self.blocks[name] = {"params": {"item": "required"}, "layers": layers}
            return [{name: {"item": self.pick([2, "$channels"])}} for _ in range(min(count, 2))]
        layers, name = self.fitted(x, place, depth, x), self.name()
        return {
            "group": [{"layers": layers}],
            "repeat": [{"repeat": count - self.chance(0.1), "layers": [*layers, sometimes]}],
            "for": [{"for": {"item": [x.shape[1]] * (count - 1) + [2]}, "layers": [*layers, sized]}],
            "when": [{"when": f"$channels > {count}", "layers": layers}],
            "fan": [{"concat": {"for": {"item": [1, 2, 3][:count]}, "layers": [*layers, sometimes, sized]}}],
            "dense_block": [
                {
                    "dense_block": {
                        "count": count,
                        "layers": [{key: {**sized[key], "out": 2} for key in sized}, self.op(x)],
                    }
                }
            ],
            "reuse": [{"name": name, "layers": layers}, {"reuse": name, "repeat": min(count, 2)}],
            "skip": [
                {"name": name, "layers": layers},
                self.op(x),
                {"concat": [[{"upsample": {"like": name}}] if x.dim() > 2 else [], [{"from": name}]]},
            ],
        }[kind]

    def fuse(self, x, place, depth, sized):
        """A formula on a bundle, one of whose members may be flat."""
        flat = [{"global_avg_pool": {}}, {"flatten": {}}] * (x.dim() > 2 and not self.local and self.chance(0.4))
        members = {"a": self.fitted(x, place, depth, x), "b": self.fitted(x, place, depth, x) + flat}
        return [{"bundle": members}, {"formula": formula(self.random, x.dim() - 2, ("a", "b"), self.local)}]

    def exchange(self, x, place, depth, sized):
        """A block that takes and gives a bundle, repeated."""
        name = self.name()
        [(key, fields)] = sized.items()
        mixed = {"add": [[{"pick": "$i"}], [{"pick": "$i - 1"}, {key: {**fields, "out": "$in_channels[$i]"}}]]}
        self.blocks[name] = {"layers": [{"bundle": {"repeat": 2, "layers": [mixed]}}]}
        members = [self.fitted(x, place, depth, x, channels=False) for _ in range(2)]
        return [
            {"bundle": members},
            {name: {}, "repeat": self.pick([1, 2])},
            {"concat": [[{"pick": 1}], [{"pick": 0}]]},
        ]

    def attention(self, rank):
        over = self.random.sample(range(1, rank + 1), self.random.randint(1, rank))
        # With a scale of 0, no position's weight is too small for a gradient to show.
        scale = {"scale": 0} if self.local else self.pick([{}, {"scale": 0.3}])
        causal = {"causal": True} if self.chance(0.3) else {}
        return {
            "attention": {
                "heads": self.pick([1, 2]),
                **scale,
                **causal,
                **self.pick([{}, {"over": over}, {"over": over}]),
            }
        }

    def attend(self, x, place, depth, sized):
        if self.chance(0.5):
            return [{"conv": {"out": 12, "kernel": 1}}, self.attention(x.dim() - 2)]
        attention = self.attention(x.dim() - 2)
        fewer = [{"slice": {"start": 1, "stop": 99, "dim": attention["attention"].get("over", [1])[0]}}] * self.chance(
            0.5
        )
        query, key, value = ([{"conv": {"out": out, "kernel": 1}}] for out in (4, 4, self.pick([2, 6])))
        return [{"bundle": [query, key + fewer, value + fewer]}, attention]

    def windows(self, x, place, depth, sized):
        """Attention in windows, on up to five spatial axes."""
        _, *names = AXES.split()[: x.dim() - 1]
        parts = dict(zip(names, "pq", strict=False))
        whole = " ".join(f"({name} {parts[name]})" if name in parts else name for name in names)
        apart = " ".join([*names, *parts.values()])
        sizes = {part: self.divisor(size) for part, size in zip(parts.values(), x.shape[2:], strict=False)}
        return [
            {"conv": {"out": 12, "kernel": 1}},
            {"rearrange": {"pattern": f"c {whole} -> c {apart}", "sizes": sizes}},
            self.attention(len(names) + len(parts)),
            *[{"conv": {"out": 2, "kernel": 1}}] * self.chance(0.5),
            {"rearrange": {"pattern": f"c {apart} -> c {whole}"}},
        ]

    def tokens(self, x, place, depth, sized):
        name, axes = self.name(), " ".join(AXES.split()[1 : x.dim() - 1])
        tokens = x.flatten(2)
        return [
            {"name": name, "identity": {}},
            {"rearrange": {"pattern": f"c {axes} -> c ({axes})"}},
            *([{"conv": {"out": 2, "kernel": 1}}] if self.local else self.fitted(tokens, place, 0, tokens, False)),
            {"rearrange": {"pattern": f"c ({axes}) -> c {axes}", "like": name}},
        ]

    def crop(self, x, place, depth, sized):
        name, axis = self.name(), self.pick([{}, {"dim": self.random.randint(1, x.dim() - 2)}])
        fields = {"like": name, "keep": self.pick(["first", "center", "last"]), **axis}
        larger = {"pad": {"amount": [[1, self.pick([0, 2])]] * (x.dim() - 2), "mode": "constant"}}
        return [{"name": name, "identity": {}}, self.pick([larger, larger, self.op(x)]), {"crop": fields}]

    def warp(self, x, place, depth, sized):
        rank = x.dim() - 2
        if rank == 1:
            return [self.op(x)]
        grid = [
            {"conv": {"out": rank, "kernel": 1, "stride": self.pick([1, 2])}},
            {"formula": {"result": "1.3 * sin(x)"}},
        ]
        fields = {
            "mode": self.pick(["bilinear", "bilinear", "bicubic"]),
            "padding": self.pick(["zeros", "border", "reflection"]),
            "align_corners": self.chance(0.5),
        }
        return [{"bundle": [[{"identity": {}}], grid]}, {"grid_sample": fields}]

    def spectrum(self, x, place, depth, sized):
        axes = " ".join(AXES.split()[1 : x.dim() - 1])
        fields = {"size": self.pick([4, 5, 8]), "hop": self.pick([1, 3]), **self.pick([{}, {"mels": 2, "rate": 4000}])}
        return [{"rearrange": {"pattern": f"c {axes} -> c ({axes})"}}, {"spectrogram": fields}]

    def positions(self, x, place, depth, sized):
        """A learned vector for each position along the last axis."""
        axes = " ".join(AXES.split()[1 : x.dim() - 1])
        table = [
            {"formula": {"result": "position(x, -1)"}},
            {"embedding": {"count": 2000, "out": x.shape[1], **self.pick([{}, {"padding": 1}])}},
            {"rearrange": {"pattern": f"c 1 {axes} -> c {axes}"}},
        ]
        return [{"multiply": [[{"identity": {}}], table]}]

    def network(self, x, place, depth, sized):
        """A spec with its own blocks and params, a head that is left out, and a layer that is read from outside."""
        outer, self.blocks = self.blocks, {}
        name, first, last = self.name(), self.name(), self.name()
        layers = self.fitted(x, Place("", {}, {"input": (x,)}, self.blocks), depth, x)
        head = {"name": self.name(), "head": {"training_only": False, "layers": [{"tanh": {}}]}}
        content = {
            "params": {"item": self.pick([2, "gcd(4, $channels)"])},
            "blocks": self.blocks,
            "layers": [{"name": first, "layers": layers}, head, {"name": last, **sized}],
        }
        self.blocks = outer
        if self.chance(0.5):
            content = {**content, "layers": [*content["layers"], {"flatten": {}}], "until": last}
        return [{"name": name, "network": content}, {"concat": [[], [{"from": f"{name}.{first}"}]]}]

    def runs(self, x, place, depth, sized):
        counted = {"name": self.name(), "scale": {"by": "($run + 1) / $runs", "shift": 0}}
        return [{"repeat": self.pick([1, 2, 3]), "layers": [counted]}]

    def divisor(self, number):
        return self.pick([each for each in (1, 2, 3) if number % each == 0 or self.chance(0.1)])

    def op(self, x):
        if self.chance(0.12):
            return {"formula": formula(self.random, x.dim() - 2, local=self.local)}
        if self.chance(0.06):
            return {"rearrange": pattern(self.random, x.shape[1:], self.local)}
        if self.local:
            key = self.pick([*LOCAL.split(), "channel_mean", "batch_norm", "scale"])
        elif x.dim() == 2:
            key = self.pick([*ANY_RANK.split(), *["linear", "rbf", "slice", "channel_shuffle"] * 3])
        else:
            key = self.pick([*ANY_RANK.split(), *SPATIAL.split(), *LOCAL.split() * 2, "reshape"])
        return {key: self.fields(key, x), **({"name": self.name()} if self.chance(0.1) else {})}

    def fields(self, key, x):
        pick, rank = self.pick, x.dim() - 2

        def axes(*choices):
            return pick(choices) if self.chance(0.6) else [pick(choices) for _ in range(rank)]

        groups, dim = self.divisor(x.shape[1]), self.random.randint(0, rank)
        window = {"kernel": axes(1, 2, 3, 3, 4), "stride": axes(1, 1, 2, 3), "padding": axes(0, 1, 1, 2)}
        conv = {"out": groups * pick([1, 2]), "groups": groups, "dilation": axes(1, 1, 2), **window}
        same = {"padding": pick(["same", "same_tf"])} if self.chance(0.5) else {}
        pool = {**window, **(same or {"ceil_mode": self.chance(0.5)})}
        smooth = ["linear", pick(["bilinear", "bicubic"]), "trilinear"][rank - 1]
        size = [self.random.randint(max(1, length // 2), length + 2) for length in x.shape[2:]]
        mode = "constant" if self.local else pick(["constant", "reflect", "replicate", "circular"])
        pads = same or min(per_axis(window["padding"], x), default=0) > 0
        refinements = [{}, {}, {"standardize": 0.1}, {"padding_mode": mode} if mode != "constant" and pads else {}]
        learned = {"learn": True, "shared": self.chance(0.3)}
        causal = {"padding": "causal"} if self.chance(0.15) else {}
        recurrent = {
            "out": pick([1, 3]),
            "bias": self.chance(0.7),
            "bidirectional": self.chance(0.5),
            "over": pick([1, -1, 2]),
            "last": self.chance(0.2),
        }
        return {
            **dict.fromkeys(("lstm", "gru"), recurrent),
            "rnn": {**recurrent, "nonlinearity": pick(["tanh", "relu"])},
            "conv": {**conv, **same, **causal, "bias": self.chance(0.5), **({} if self.local else pick(refinements))},
            "conv_transpose": {**conv, "output_padding": axes(0, 0, 1)},
            "linear": {"out": pick([2, 6])},
            "rbf": {"out": 2},
            "max_pool": {**pool, "dilation": axes(1, 1, 2)},
            "avg_pool": {**pool, "count_include_pad": self.chance(0.5)},
            "stochastic_pool": pool,
            "adaptive_avg_pool": {"size": size},
            "adaptive_max_pool": {"size": size},
            "batch_norm": {"eps": pick([1e-5, 0.1]), "affine": self.chance(0.8)},
            "layer_norm": {"eps": 0.1, "bias": self.chance(0.7)},
            "group_norm": {"groups": groups, "eps": 0.1, "affine": self.chance(0.7)},
            "lrn": {"size": pick([2, 3]), "alpha": 0.5},
            "scale": {"by": pick([0.5, -2]), "shift": pick([0, 1]), **pick([{}, learned, learned])},
            "gelu": {"approximate": pick(["none", "tanh"])},
            "leaky_relu": {"negative_slope": pick([0.1, -0.5])},
            "prelu": {"num_parameters": pick([1, "$channels"])},
            "dropout": {"p": 0.5, "whole_maps": self.chance(0.3)},
            "drop_path": {"p": 0.5},
            "reshape": {"shape": [x.shape[1], *reversed(x.shape[3:]), -1]},
            "channel_shuffle": {"groups": groups},
            "slice": {"start": pick([0, 1, -3]), "stop": pick([2, -1, 99, 99]), "dim": dim},
            "pad": {
                "amount": [[pick([0, 1, 3]), pick([0, 2, -(mode == "constant")])] for _ in range(rank)],
                "mode": mode,
            },
            "upsample": {
                **pick([{"scale": 2}, {"scale": 1.5}, {"size": size}]),
                **pick([{}, {"mode": "area"}, {"mode": smooth, "align_corners": self.chance(0.4)}]),
            },
        }.get(key, {})
