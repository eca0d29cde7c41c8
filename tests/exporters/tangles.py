"""Random specs whose structure is as tangled as the language allows. Every layer keeps the shape, so most are valid."""

import json
import random

import archspec

# Some are Python's, some are the exported file's own, and some are attributes of torch's containers.
NAMES = [
    *("a", "b", "c", "skip", "x", "self", "torch", "nn", "math", "layer", "i", "sum", "range", "zip", "1x1", "3x3"),
    *(
        "append",
        "keys",
        "values",
        "update",
        "pop",
        "numbered",
        "named",
        "Chain",
        "identity",
        "with_add",
        "outputs",
        "l",
    ),
]
BLOCKS = ["unit", "chain", "cascade", "tensor", "value_error"]


class Tangler:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.heads = 0
        self.inputs = self.random.choice([["input"], ["input"], ["layer", "x"], ["x", "nn", "Chain"]])

    def spec(self):
        self.blocks = {}
        for name in self.random.sample(BLOCKS, self.random.randrange(4)):
            layers = self.layers(2, ["input"], ["$flag", "$size_ > 1"], may_head=self.random.random() < 0.2)
            if self.random.random() < 0.25:
                layers.insert(1, {name: {"size_": "$size_ - 1", "flag": "not $flag"}, "when": "$size_ > 1"})
            layers += [{"conv": {"out": "$size_ * 4", "kernel": "2 * $size_ - 1", "padding": "same"}}, "$act"]
            layers.append({"conv": {"out": "$in_channels", "kernel": 1, "bias": "$flag"}})
            self.blocks[name] = {"params": {"flag": False, "size_": 1, "act": "relu"}, "layers": layers}
        layers = [{"add": ["identity", {"from": name}]} for name in self.inputs[1:]]
        layers += self.layers(3, ["input"], [], may_head=True) + [self.call(name, []) for name in self.blocks]
        inputs = [4, 5, 5] if self.inputs == ["input"] else {name: [4, 5, 5] for name in self.inputs}
        return json.dumps({"input": inputs, "blocks": self.blocks, "layers": layers}, indent=1)

    def layers(self, depth, known, tests, may_head):
        """`known` are the references that are valid here; those made in this list are added to it."""
        layers = []
        for name in self.random.sample(NAMES, self.random.randint(1, 3)):
            inner = []
            layer = self.layer(name, depth, known, inner, tests, may_head)
            if tests and "repeat" not in layer and self.random.random() < 0.3:
                layer["when"], inner = self.random.choice(tests), []
            if "head" not in layer:
                layer["name"] = name
                known += [name, *(f"{name}.{path}" for path in inner)]
            layers.append(layer)
        return layers

    def body(self, depth, known, inner, tests, may_head, prefix=""):
        own = list(known)
        layers = self.layers(depth - 1, own, tests, may_head)
        inner += [prefix + path for path in own[len(known) :]]
        return layers

    def layer(self, name, depth, known, inner, tests, may_head):
        choice, count = self.random.choice, self.random.choice([1, 2, 2, 3, 3, 6] if depth < 3 else [2, 3, 6, 7])
        in_pass = [
            *(test for test in tests if "$flag" in test),
            "$first",
            "not $first",
            "$last",
            "not $last",
            "$i % 2 == 0",
        ]
        narrow = {"conv": {"out": "$channels", "kernel": 1}}
        kinds = ["op", "op", "reference", "reference", "reuse", "call"]
        kind = choice(kinds + ["group", "join", "loop", "loop", "fan", "dense", "split", "head"] * (depth > 0))
        layers = [path for path in known if path not in ("input", "part")]
        if kind == "reference":
            target = choice(known)
            return choice(
                [
                    {"add": ["identity", {"from": target}]},
                    {"upsample": {"like": target}},
                    {"multiply": ["sigmoid", [{"from": target}, "tanh"]]},
                ]
            )
        if kind == "reuse" and layers:
            return {"reuse": choice(layers), **choice([{}, {}, {"repeat": 3}])}
        if kind == "call" and self.blocks:
            return {**self.call(choice(list(self.blocks)), tests), **choice([{}, {"repeat": count}])}
        if kind == "group":
            return {"layers": self.body(depth, known, inner, tests, may_head)}
        if kind == "join":
            keys = self.random.sample(NAMES, self.random.randint(2, 3))
            branches = {key: self.body(depth, known, inner, tests, may_head, f"{key}.") for key in keys[1:]}
            first = {**choice([{"from": choice(known)}, {"identity": {}}, narrow]), "when": choice([*tests, True])}
            if self.random.random() < 0.3:
                inner.clear()
                return {"add": [first, *branches.values()], **choice([{}, {"repeat": count}])}
            return {choice(["add", "multiply"]): {keys[0]: first, **branches}}
        if kind == "loop":
            body = self.body(depth, known, inner, in_pass, may_head, f"{self.random.randrange(count)}.")
            lag = choice([1, 2, 3])
            other = f"{name}[-{lag}]" + choice(["", f".{body[0].get('name', '')}"]).rstrip(".")
            if self.random.random() < 0.4:
                body.append({"add": ["identity", {"from": other}], "when": f"$i >= {lag}"})
            if loops := [path for path in known if ".0" in path or ".1" in path]:
                outer, _, rest = choice(loops).replace(".1", ".0").partition(".0")
                index = choice(["$i", "-1 - $i", "0"])
                body.append({"add": ["identity", {"from": f"{outer}[{index}]{rest}"}], "when": "$i < 2"})
            return {"layers": body, "repeat": count}
        if kind == "fan":
            return {"add": {"repeat": count, "layers": self.body(depth, known, inner, in_pass, may_head, "0.")}}
        if kind == "dense":
            body = [
                {"conv": {"out": 4, "kernel": 1}},
                *self.body(depth, known, inner, in_pass, may_head, "dense_block.0."),
            ]
            return {"layers": [{"dense_block": {"count": count, "layers": body}}, {"conv": {"out": 4, "kernel": 1}}]}
        if kind == "split":
            body = self.body(depth, [*known, "part"], inner, in_pass, may_head, "split.0.")
            if self.random.random() < 0.6:
                body.insert(choice([0, 1]), {"add": ["identity", {"from": "previous"}], "when": "not $first"})
            wide = [{"conv": {"out": 4 * count, "kernel": 1}}, {"split": {"parts": count, "layers": body}}]
            return {"layers": [*wide, {"conv": {"out": 4, "kernel": 1}}]}
        if kind == "head" and may_head:
            self.heads += 1
            fields = {"layers": self.body(depth, known, [], tests, may_head), "training_only": choice([True, False])}
            return {"name": f"head{self.heads}", "head": fields}
        return self.op(tests)

    def call(self, block, tests):
        choice = self.random.choice
        activation = choice(["relu", "tanh", "identity", {"leaky_relu": 0.2}, "prelu", "batch_norm", {"dropout": 0.2}])
        return {block: {"flag": choice([*tests, True, False]), "size_": choice([1, 2, 3]), "act": activation}}

    def op(self, tests):
        kernel = self.random.choice([1, 2, 3, [1, 3], *(f"3 if {test} else 2" for test in tests)])
        dilation = self.random.choice([1, "1 + $i", "1 + $i * $i % 3"]) if "$last" in tests else 1
        init = self.random.choice(["pytorch", "pytorch", "he"])
        conv = {"conv": {"out": "$channels", "kernel": kernel, "padding": "same", "dilation": dilation, "init": init}}
        pool = {"max_pool": {"kernel": kernel, "stride": 1, "padding": "same"}}
        others = [
            {"batch_norm": {}},
            {"tanh": {}},
            {"dropout": 0.1},
            {"identity": {}},
            {"scale": {"by": 0.5, "learn": True}},
        ]
        return self.random.choice([conv, conv, conv, pool, *others])


def tangles(seeds, most_nodes=400):
    """The valid specs among those of the seeds, each with its seed."""
    for seed in seeds:
        try:
            network = archspec.loads(Tangler(seed).spec())
        except archspec.SpecError:
            continue
        if len(network.graph.nodes) <= most_nodes:
            yield seed, network
