"""Nests a trace's steps as the model's modules do, wherever a module takes one tensor and gives one."""

import re
from collections import defaultdict
from dataclasses import replace

from archspec.importers.recovery.arguments import CLASSES, CONV_BN, activation_text, written
from archspec.importers.recovery.branching import with_branches
from archspec.importers.recovery.tree import JOINS, Pass, SpecLayer, Value
from archspec.importers.trace import ModuleCall, Result, Trace, TracedOp, readers
from archspec.ops.joins import Concat

_NAMELESS = ("activation", "regularization", "shape", "join")  # Their modules' names say no more than their keys.


def nest(trace: Trace, main: Result, classifiers: set[TracedOp], batch_norm: dict[str, Value]) -> SpecLayer:
    """The whole model as a `module` layer."""
    _chain_concats(trace.steps)
    nester = _Nester(trace, classifiers, batch_norm)
    layers = nester.layers(trace.steps[len(trace.inputs) :], 0)
    for number, head in enumerate(trace.results):
        if head is main:
            continue
        place = next((place for place, layer in enumerate(layers) if layer.gives is head.step), -1)
        arguments: dict[str, Value] = {"training_only": head.training_only}
        name = head.name or f"{'aux' if head.training_only else 'out'}{number}"
        layers.insert(place + 1, SpecLayer("head", (head.step,), head.step, name, [Pass(arguments)], weights=1))
    return SpecLayer("module", tuple(trace.inputs.values()), main.step, children=with_branches(layers, main.step))


def _chain_concats(steps: list[TracedOp]) -> None:
    """Lets each concatenation of a growing list extend the one before, outside the module that it feeds."""
    earlier: dict[tuple[TracedOp, ...], TracedOp] = {}
    for step in steps:
        if isinstance(step.op, Concat):
            earlier[step.inputs] = step
            if step.inputs[:-1] in earlier:
                step.inputs = (earlier[step.inputs[:-1]], step.inputs[-1])
            while len(step.calls) > 1 and not any(step.calls[-1] in source.calls for source in step.inputs):
                step.calls = step.calls[:-1]


class _Nester:
    def __init__(self, trace: Trace, classifiers: set[TracedOp], batch_norm: dict[str, Value]) -> None:
        self.classifiers, self.batch_norm = classifiers, batch_norm
        self.same = "same_tf" if any(getattr(step.op, "padding", 0) == "same_tf" for step in trace.steps) else "same"
        self.order = {step: place for place, step in enumerate(trace.steps)}
        self.read_by = readers(trace.steps, trace.results)
        users: dict[tuple[int, ...], list[TracedOp]] = defaultdict(list)
        members: dict[ModuleCall, set[TracedOp]] = defaultdict(set)
        for step in trace.steps:
            if step.tensors:
                users[tuple(map(id, step.tensors.values()))].append(step)
            for call in step.calls[1:]:
                members[call].add(step)
        # The steps that run with the same weights, each mapped to all of them.
        self.sharers = {step: steps for steps in users.values() if len(steps) > 1 for step in steps}
        self.owners: dict[TracedOp, SpecLayer] = {}
        self.ends = {call: ends for call, inside in members.items() if (ends := self._ends(inside))}

    def _ends(self, inside: set[TracedOp]) -> tuple[TracedOp, TracedOp] | None:
        """The one tensor that some steps take and the one that they give, if that is all that links them to others."""
        taken = {source for step in inside for source in step.inputs} - inside
        given = {step for step in inside if any(reader not in inside for reader in self.read_by[step])}
        closed = all(other in inside for step in inside for other in self.sharers.get(step, ()))
        return (*taken, *given) if len(taken) == len(given) == 1 and closed else None  # type: ignore[return-value]

    def layers(self, steps: list[TracedOp], depth: int) -> list[SpecLayer]:
        """The layers of the module at `depth` in its steps' calls. Modules that do not nest leave only their names."""
        parts: dict[ModuleCall | TracedOp, list[TracedOp]] = defaultdict(list)
        for step in steps:
            parts[next((call for call in step.calls[depth + 1 :] if call in self.ends), step)].append(step)
        layers: list[SpecLayer] = []
        for part, inside in sorted(parts.items(), key=lambda item: self.order[item[1][-1]]):
            calls = inside[0].calls
            if isinstance(part, TracedOp):
                made = [self._leaf(part, _name(calls[-1], calls[depth]))]
            else:
                made = self._module(part, inside, _name(part, calls[depth]))
            for layer in made:
                if not (layers and self._fuse(layers[-1], layer)):
                    layers.append(layer)
        return layers

    def _leaf(self, step: TracedOp, name: str) -> SpecLayer:
        assert step.op is not None
        layer = SpecLayer(step.op.key, step.inputs, step, order=self.order[step], weights=int(bool(step.tensors)))
        _rename(layer, name)
        if step.op.key not in JOINS:
            layer.passes = [written(step, self.same)]
        if step in self.classifiers:
            layer.arguments["out"] = CLASSES
        if step in self.sharers:
            owner = self.owners.setdefault(self.sharers[step][0], layer)
            if owner is not layer:
                owner.referenced = True
                return replace(layer, key="reuse", name="", passes=[Pass()], references={"reuse": owner})
        return layer

    def _module(self, call: ModuleCall, steps: list[TracedOp], name: str) -> list[SpecLayer]:
        taken, given = self.ends[call]
        layers = self.layers(steps, steps[0].calls.index(call))
        weights = sum(layer.weights for layer in layers)
        plain = not any(layer.key in (*JOINS, "module") for layer in layers)
        if len(layers) == 1 or (plain and weights <= 1):
            # Too small to be worth a block: its name goes to the layer that matters.
            if layers[0].key == "module" and not layers[0].kind and not call.container:
                layers[0].kind = call.kind
            named = max(layers, key=lambda layer: layer.weights)
            for layer in layers:
                _rename(layer, name if layer is named else "")
            return layers
        kind, children = "" if call.container else call.kind, with_branches(layers, given)
        return [SpecLayer("module", (taken,), given, name, [Pass()], children, kind, self.order[steps[0]], weights)]

    def _fuse(self, first: SpecLayer, second: SpecLayer) -> bool:
        """Makes a convolution, its BatchNorm and their activation one `conv_bn`."""
        op = second.gives.op
        alone = second.reads == (first.gives,) and len(self.read_by[first.gives]) == 1
        if not alone or op is None or op.key != second.key or {first.gives, second.gives} & self.sharers.keys():
            return False
        if (first.key, second.key) == ("conv", "batch_norm") and second.arguments == self.batch_norm:
            fields = {name: value for name, value in first.arguments.items() if name in ("out", "kernel", *CONV_BN)}
            first.key, first.passes = "conv_bn", [Pass(fields | {"act": "identity"}, first.passes[0].channels)]
        elif first.key == "conv_bn" and first.arguments["act"] == "identity" and op.kind == "activation":
            if second.weights:
                return False
            first.arguments["act"] = activation_text(op)
        else:
            return False
        first.gives = second.gives
        return True


def _name(call: ModuleCall, parent: ModuleCall) -> str:
    """A module's path within its parent as one word; nothing for a mere position in a container."""
    inside = call.path.startswith(f"{parent.path}.") or not parent.path
    path = call.path[len(parent.path) :] if inside else call.path.rpartition(".")[2] * (call is not parent)
    name = re.sub(r"[^A-Za-z0-9]+", "_", path).strip("_")
    return name if re.search("[A-Za-z]", name) else ""


def _rename(layer: SpecLayer, name: str) -> None:
    op = layer.gives.op
    plain = op is not None and op.key == layer.key and not layer.weights
    nameless = op is not None and plain and (op.kind in _NAMELESS or not layer.arguments)
    layer.name = "" if nameless or name.replace("_", "").lower() == layer.key.replace("_", "") else name
