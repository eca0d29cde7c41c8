"""Nests a trace's steps as the model's modules do, wherever a module takes one tensor and gives one."""

import re
from collections import defaultdict
from dataclasses import replace

from archspec.importers.recovery.arguments import CLASSES, form, written
from archspec.importers.recovery.branching import holds_level, with_branches
from archspec.importers.recovery.bundling import sharers
from archspec.importers.recovery.idioms import rename_single, with_standard_blocks
from archspec.importers.recovery.tree import JOINS, Pass, SpecLayer, Value, everything
from archspec.importers.trace import ModuleCall, Result, Trace, TracedOp, readers

# Their modules' names say no more than their keys.
_NAMELESS = ("activation", "regularization", "shape", "join", "attention", "pooling")


def nest(
    trace: Trace, main: Result, classifiers: set[TracedOp], batch_norm: dict[str, Value], u_shaped: bool
) -> SpecLayer:
    """The whole model as a `module` layer."""
    nester = _Nester(trace, classifiers, batch_norm, u_shaped)
    layers = nester.layers(trace.steps[len(trace.inputs) :], 0)
    for layer in everything(layers):
        rename_single(layer)
    for number, head in enumerate(trace.results):
        if head is main:
            continue
        place = next((place for place, layer in enumerate(layers) if layer.gives is head.step), -1)
        arguments: dict[str, Value] = {"training_only": head.training_only}
        name = head.name or str(number)
        name = f"{'aux' if head.training_only else 'out'}{name}" if name.isdigit() else name
        layers.insert(place + 1, SpecLayer("head", (head.step,), head.step, name, [Pass(arguments)], weights=1))
    return SpecLayer(
        "module", tuple(trace.inputs.values()), main.step, children=with_branches(layers, main.step, u_shaped)
    )


class _Nester:
    def __init__(self, trace: Trace, classifiers: set[TracedOp], batch_norm: dict[str, Value], u_shaped: bool) -> None:
        self.classifiers, self.batch_norm = classifiers, batch_norm
        self.same = "same_tf" if any(getattr(step.op, "padding", 0) == "same_tf" for step in trace.steps) else "same"
        self.order = {step: place for place, step in enumerate(trace.steps)}
        self.read_by = readers(trace.steps, trace.results)
        members: dict[ModuleCall, set[TracedOp]] = defaultdict(set)
        for step in trace.steps:
            for call in step.calls[1:]:
                members[call].add(step)
        self.sharers = sharers(trace.steps)
        self.owners: dict[TracedOp, SpecLayer] = {}
        # A module that holds a U-Net's levels, or its way down and up again, leaves them to the network's own list.
        nesting = (call for call, inside in members.items() if not (u_shaped and holds_level(inside)))
        self.ends = {call: ends for call in nesting if (ends := self._ends(members[call]))}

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
            layers += made
        return with_standard_blocks(layers, self._is_private, self.batch_norm)

    def _is_private(self, step: TracedOp) -> bool:
        return len(self.read_by[step]) == 1 and not {step, *self.read_by[step]} & self.sharers.keys()

    def _leaf(self, step: TracedOp, name: str) -> SpecLayer:
        assert step.op is not None
        layer = SpecLayer(step.op.key, step.inputs, step, order=self.order[step], weights=int(bool(step.tensors)))
        _rename(layer, name)
        layer.form = form(step)
        if step.op.key not in JOINS:
            layer.passes = [written(step, self.same)]
        if step in self.classifiers:
            layer.arguments["out"] = CLASSES
        if step in self.sharers:
            owner = self.owners.setdefault(self.sharers[step][0], layer)
            if owner is not layer:
                owner.referenced = True
                return replace(layer, key="reuse", name="", passes=[Pass()], form=None, references={"reuse": owner})
        return layer

    def _module(self, call: ModuleCall, steps: list[TracedOp], name: str) -> list[SpecLayer]:
        taken, given = self.ends[call]
        layers = self.layers(steps, steps[0].calls.index(call))
        weights = sum(layer.weights for layer in layers)
        plain = not any(layer.key in (*JOINS, "module") for layer in layers)
        # A formula with weights is worth writing once.
        plain = plain and not any(layer.key == "formula" and layer.weights for layer in layers)
        if (len(layers) == 1 and layers[0].key != "formula") or (plain and weights <= 1):
            # Too small to be worth a block: its name goes to the layer that matters.
            if layers[0].key == "module" and not layers[0].kind and not call.container:
                layers[0].kind = call.kind
            named = max(layers, key=lambda layer: layer.weights)
            for layer in layers:
                _rename(layer, name if layer is named else "")
            return layers
        kind, children = "" if call.container else _kind(call, taken), with_branches(layers, given)
        return [SpecLayer("module", (taken,), given, name, [Pass()], children, kind, self.order[steps[0]], weights)]


def _kind(call: ModuleCall, taken: TracedOp) -> str:
    """Cells whose classes differ only in a number, as NASNet's do, may be one block."""
    return call.kind if taken.shape[0] else call.kind.rstrip("0123456789")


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
