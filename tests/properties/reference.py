"""A second, naive reading of the language, on real tensors with torch's functions. It shares no code with archspec.

It reads only what generator.py writes, makes weights as it meets them, and raises wherever torch does.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import torch
from torch.nn import functional

from tests.properties.reference_ops import Ops

MODIFIERS = ("name", "when", "from", "repeat", "for")
REFUSALS = (RuntimeError, ValueError, AssertionError, NotImplementedError, IndexError)
ACTIONS = ("after", "before", "replace", "change", "remove")


class Place(NamedTuple):
    path: str  # Under which weights are kept.
    variables: dict
    named: dict  # Layers by name, as (output, layer, place).
    blocks: dict
    block: str = ""  # The one that it is written in.
    network: str = ""  # The path of the `network` layer that it is in.
    first_edit: int = 0  # Those before it do not apply, since a later one wrote this layer.

    def at(self, name, **variables):
        return self._replace(path=f"{self.path}.{name}".lstrip("."), variables={**self.variables, **variables})

    def in_pass(self, index, count, **variables):
        return self.at(index, i=index, first=index == 0, last=index == count - 1, **variables)

    def reading(self, x):
        shapes = [each.shape for each in x.values()] if isinstance(x, dict) else None
        channels, size = ([each[1] for each in shapes], None) if shapes else (x.shape[1], x.shape[2:])
        return self._replace(variables={**self.variables, "channels": channels, "size": size})


def value_of(value, variables):
    if isinstance(value, list):
        return [value_of(item, variables) for item in value]
    if isinstance(value, dict):
        return {key: item if key in ("result", "let") else value_of(item, variables) for key, item in value.items()}
    is_expression = isinstance(value, str) and "$" in value
    return eval(value.replace("$", ""), {**variables, "gcd": math.gcd}) if is_expression else value


def key_of(layer):
    return next((key for key in layer if key not in MODIFIERS), None)


class Reference(Ops):
    """In eval mode, but for the heads, which all run."""

    def __init__(self, positive=False):
        super().__init__(positive)
        self.outputs, self.training_only = {}, set()
        self.longest_period = 1  # Of the pattern in which a resize reads the first spatial axis.
        self.edits, self.places = [], defaultdict(set)
        self.counts = {}  # Of the numbered parts of each path.
        self.own_results = {}  # Of the calls after which an edit has inserted a layer.
        self.calls = {}  # The layer and place of each op and block that ran, by its path.
        self.runs = defaultdict(list)  # The paths at which each layer that reads `$run` has run.

    def run(self, spec, inputs):
        self.edits, x = spec.get("edits", []), next(iter(inputs.values()))
        known, self.einsum_macs, self.outputs = len(self.runs), 0, {}
        named = {name: (each, None, None) for name, each in {**inputs, "input": x}.items()}
        y = self.chain(spec["layers"], x, Place("", {}, named, spec["blocks"]))
        if len(self.runs) > known:  # Only now is `$runs` known.
            return self.run(spec, inputs)
        self.outputs = {**(y if isinstance(y, dict) else {"out": y}), **self.outputs}
        return self.outputs

    def chain(self, layers, x, place):
        counts = Counter()
        for layer in layers:
            key = {"layers": "group", None: "ref"}.get(key_of(layer), key_of(layer))
            counts[key] += "name" not in layer
            inner = place.at(layer.get("name", key if counts[key] == 1 else f"{key}_{counts[key]}"))
            if value_of(layer.get("when", True), place.reading(x).variables):
                x = self.loop(layer, place.named[layer["from"]][0] if "from" in layer else x, inner)
            place.named[layer.get("name")] = (self.own_results.pop(inner.path, x), layer, inner)
        return x

    def loop(self, layer, x, place):
        if "repeat" not in layer and "for" not in layer:
            return self.body(layer, x, place)
        for inner in self.passes(layer, place):
            x = self.body(layer, x, inner)
        return x

    def passes(self, loop, place):
        items = loop["for"]["item"] if "for" in loop else [place.variables.get("item")] * loop["repeat"]
        self.counts[place.path] = len(items)
        return [place.in_pass(index, len(items), item=item) for index, item in enumerate(items)]

    def body(self, layer, x, place):
        if (key := key_of(layer)) is None:
            return x
        content = layer[key]
        if key in ("concat", "add", "multiply", "bundle"):
            return self.join(key, content, x, place)
        if key in ("layers", "reuse", "head", "split", "dense_block", "pick", "network"):
            return getattr(self, key)(content, x, place)
        self.calls[place.path] = (layer, place)
        return self.edited(layer, x, place)

    def edited(self, layer, x, place):
        """The first edit that reaches a call is the outermost."""
        key = key_of(layer)
        for number, edit in list(enumerate(self.edits))[place.first_edit :]:
            action = next(each for each in ACTIONS if each in edit)
            if edit[action] not in ({"every": key}, layer.get("name")) or not self.is_at(edit.get("at"), place.path):
                continue
            self.places[number].add(place.path)
            later = place._replace(first_edit=number + 1)
            if action == "change":
                return self.edited({**layer, key: {**layer[key], **edit["set"]}}, x, later)
            if action in ("replace", "remove"):
                return self.edited(edit["with"], x, later) if action == "replace" else x
            new = later._replace(path=f"{place.path}+{number}")  # It has no weights, so its name is no matter.
            x = self.edited(edit["insert"], x, new) if action == "before" else x
            x = self.edited(layer, x, later)
            self.own_results.setdefault(place.path, x)
            return self.edited(edit["insert"], x, new) if action == "after" else x
        return self.call(layer, key, x, place._replace(first_edit=0).reading(x))

    def is_at(self, pattern, path):
        parts, steps = path.split("."), re.findall(r"\[.*?\]|\w+", pattern or "")
        for depth, (step, part) in enumerate(zip(steps, parts, strict=False)):
            numbers = [str(number) for number in range(self.counts.get(".".join(parts[:depth]), 0))]
            try:
                chosen = eval(f"numbers{step}", {"numbers": numbers}) if "[" in step else step
            except IndexError:
                return False
            if part not in (chosen if isinstance(chosen, list) else [chosen]):
                return False
        return len(steps) <= len(parts)

    def call(self, layer, key, x, place):
        if "$run" in str(layer[key]):
            runs = self.runs[place.network, layer["name"]]
            runs += [place.path] * (place.path not in runs)
            place = place._replace(variables={**place.variables, "run": runs.index(place.path), "runs": len(runs)})
        fields = value_of(layer[key], place.variables)
        if key in place.blocks:
            variables = {**fields, "in_channels": place.variables["channels"]}
            inner = place._replace(variables=variables, named={"input": (x, None, None)}, block=key)
            return self.chain(place.blocks[key]["layers"], x, inner)
        if isinstance(x, dict) and key not in ("formula", "attention", "grid_sample"):
            raise ValueError("it needs one tensor")
        if hasattr(self, f"op_{key}"):
            result = getattr(self, f"op_{key}")(x, place, **fields)
        else:
            result = getattr(functional, key)(x, **fields)
        if key in ("upsample", "adaptive_avg_pool"):
            lengths = [each.shape[2] - fields.get("align_corners", 0) for each in (x, result)]
            period = max(lengths) // max(1, math.gcd(*lengths))
            self.longest_period = max(self.longest_period, period)
        if result.numel() == 0:
            raise RuntimeError("nothing is left")
        return result

    layers = chain

    def reuse(self, name, x, place):
        _, layer, original = place.named[name]
        return self.loop(layer, x, original._replace(named=dict(original.named)))

    def pick(self, member, x, place):
        member = value_of(member, place.variables)
        return x[member] if isinstance(member, str) else list(x.values())[member]

    def network(self, content, x, place):
        names = [layer.get("name") for layer in content["layers"]]
        layers = content["layers"][: names.index(content["until"]) + 1 if "until" in content else None]
        params = value_of(content["params"], place.reading(x).variables)
        inner = Place(place.path, params, {"input": (x, None, None)}, content["blocks"], network=place.path)
        y = self.chain([layer for layer in layers if "head" not in layer], x, inner)
        place.named.update({f"{place.path.split('.')[-1]}.{name}": found for name, found in inner.named.items()})
        return inner.named[content["until"]][0] if "until" in content else y

    def head(self, content, x, place):
        self.outputs[place.path] = self.chain(content["layers"], x, place)
        if content["training_only"]:
            self.training_only.add(place.path)
        return x

    def join(self, key, content, x, place):
        if "layers" in content:
            parts = {
                inner.variables["i"]: self.chain(content["layers"], x, inner) for inner in self.passes(content, place)
            }
        else:
            self.counts[place.path] = len(content)
            branches = content.items() if isinstance(content, dict) else enumerate(content)
            parts = {name: self.chain(branch, x, place.at(name)) for name, branch in branches}
        if key == "bundle":
            return {str(name): part for name, part in parts.items()}
        # Here the language is stricter than torch, which would broadcast.
        if len({part.shape if key == "add" else part.dim() for part in parts.values()}) > 1:
            raise RuntimeError("unequal branches")
        if key == "concat":
            return torch.cat(list(parts.values()), 1)
        return functools.reduce(torch.add if key == "add" else torch.mul, parts.values())

    def split(self, content, x, place):
        results, outer = [], {name: place.named.get(name) for name in ("part", "previous")}
        self.counts[place.path] = content["parts"]
        for index, part in enumerate(x.unflatten(1, (content["parts"], -1)).unbind(1)):
            place.named.update(part=(part,), previous=results[-1:])
            results.append(self.chain(content["layers"], part, place.in_pass(index, content["parts"])))
        place.named.update(outer)
        return torch.cat(results, 1)

    def dense_block(self, content, x, place):
        self.counts[place.path] = content["count"]
        for index in range(content["count"]):
            x = torch.cat([x, self.chain(content["layers"], x, place.in_pass(index, content["count"]))], 1)
        return x
