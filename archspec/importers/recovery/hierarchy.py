"""Nests a trace's steps as the model's modules do, wherever a module takes one tensor and gives one.

layer1.0.conv1, layer1.0.relu, layer1.0.conv2, fc   ->   [module layer1 [module [conv1, relu, conv2]], fc]
"""

import re
from collections import defaultdict
from dataclasses import replace

from archspec.importers.recovery.branches import with_branches
from archspec.importers.recovery.bundles import weight_sharers
from archspec.importers.recovery.fields import op_fields, op_structure
from archspec.importers.recovery.levels import holds_level
from archspec.importers.recovery.standard_blocks import rename_to_standard_block, with_standard_blocks
from archspec.importers.recovery.tree import JOINS, ModuleClass, Pass, SpecLayer, Value, is_bundle, walk
from archspec.importers.trace import ModuleCall, Trace, TracedOp, TracedOutput, readers

# The names of these ops' modules, such as `act1` or `drop`, say no more than their keys.
_NAMELESS_KINDS = ("activation", "regularization", "shape", "join", "attention", "pooling")


def build_tree(
    trace: Trace, main: TracedOutput, classifiers: set[TracedOp], batch_norm: dict[str, Value], u_shaped: bool
) -> SpecLayer:
    """Gives the whole model as a `module` layer, with a head for each output but the `main` one."""
    builder = _TreeBuilder(trace, classifiers, batch_norm, u_shaped)
    layers = builder.layers(trace.steps[len(trace.inputs) :], depth=0)
    for layer in walk(layers, into_modules=True):
        rename_to_standard_block(layer)
    for number, result in enumerate(trace.results):
        if result is not main:
            source = next((place for place, layer in enumerate(layers) if layer.gives is result.step), -1)
            layers.insert(source + 1, _head(result, number))
    children = with_branches(layers, main.step, u_shaped)
    return SpecLayer("module", tuple(trace.inputs.values()), main.step, children=children)


def _head(result: TracedOutput, number: int) -> SpecLayer:
    name = result.name or str(number)
    if name.isdigit():
        name = f"aux{name}" if result.training_only else f"out{name}"
    passes = [Pass({"training_only": result.training_only})]
    return SpecLayer("head", (result.step,), result.step, name, passes, weighted_layers=1)


class _TreeBuilder:
    def __init__(self, trace: Trace, classifiers: set[TracedOp], batch_norm: dict[str, Value], u_shaped: bool) -> None:
        self.classifiers = classifiers
        self.batch_norm = batch_norm
        uses_same_tf = any(getattr(step.op, "padding", None) == "same_tf" for step in trace.steps)
        self.same_padding = "same_tf" if uses_same_tf else "same"
        self.order = {step: place for place, step in enumerate(trace.steps)}
        self.read_by = readers(trace.steps, trace.results)
        self.sharers = weight_sharers(trace.steps)
        self.owners: dict[TracedOp, SpecLayer] = {}  # For the first step with some shared weights, its layer.

        steps_in: dict[ModuleCall, set[TracedOp]] = defaultdict(set)
        for step in trace.steps:
            for call in step.calls[1:]:
                steps_in[call].add(step)
        self.ends: dict[ModuleCall, tuple[TracedOp, TracedOp]] = {}  # The input and output of each module that nests.
        for call, steps in steps_in.items():
            if u_shaped and holds_level(steps):
                continue  # A U-Net's levels belong in the network's own list, where they can become loops.
            if ends := self._input_and_output(steps):
                self.ends[call] = ends

    def _input_and_output(self, steps: set[TracedOp]) -> tuple[TracedOp, TracedOp] | None:
        """Finds the one tensor that some steps take and the one that they give, if nothing else links them outside."""
        taken = {source for step in steps for source in step.inputs} - steps
        given = {step for step in steps if any(reader not in steps for reader in self.read_by[step])}
        shares_outside = any(other not in steps for step in steps for other in self.sharers.get(step, ()))
        if len(taken) != 1 or len(given) != 1 or shares_outside:
            return None
        return taken.pop(), given.pop()

    def layers(self, steps: list[TracedOp], depth: int) -> list[SpecLayer]:
        """Gives the layers of the module at `depth` in its steps' calls. Modules that do not nest leave only names."""
        children: dict[ModuleCall | TracedOp, list[TracedOp]] = defaultdict(list)
        for step in steps:
            nesting = [call for call in step.calls[depth + 1 :] if call in self.ends]
            children[nesting[0] if nesting else step].append(step)
        layers: list[SpecLayer] = []
        for child in sorted(children, key=lambda child: self.order[children[child][-1]]):
            calls = children[child][0].calls
            if isinstance(child, TracedOp):
                layers.append(self._op(child, _relative_name(calls[-1], calls[depth])))
            else:
                layers += self._module(child, children[child], _relative_name(child, calls[depth]))
        return with_standard_blocks(layers, self._is_private, self.batch_norm)

    def _is_private(self, step: TracedOp) -> bool:
        """Tells whether only one step reads this one, and neither of them shares its weights."""
        read_by = self.read_by[step]
        return len(read_by) == 1 and step not in self.sharers and read_by[0] not in self.sharers

    def _op(self, step: TracedOp, name: str) -> SpecLayer:
        assert step.op is not None
        layer = SpecLayer(step.op.key, step.inputs, step, order=self.order[step], structure=op_structure(step.op))
        if step.tensors:
            layer.weighted_layers = 1
        _set_name(layer, name)
        if step.op.key not in JOINS:
            layer.passes = [op_fields(step.op, step.inputs[0].shape, self.same_padding)]
        if step in self.classifiers:
            layer.arguments["out"] = "$classes"
        if step in self.sharers:
            owner = self.owners.setdefault(self.sharers[step][0], layer)
            if owner is not layer:
                owner.referenced = True
                return replace(
                    layer, key="reuse", name="", passes=[Pass()], structure=None, references={"reuse": owner}
                )
        return layer

    def _module(self, call: ModuleCall, steps: list[TracedOp], name: str) -> list[SpecLayer]:
        taken, given = self.ends[call]
        layers = self.layers(steps, steps[0].calls.index(call))
        if _is_too_small_for_a_block(layers):
            first = layers[0]
            if first.key == "module" and first.module_class is None:
                first.module_class = _module_class(call)
            named = max(layers, key=lambda layer: layer.weighted_layers)
            for layer in layers:
                _set_name(layer, name if layer is named else "")
            return layers
        module = SpecLayer("module", (taken,), given, name, order=self.order[steps[0]])
        module.weighted_layers = sum(layer.weighted_layers for layer in layers)
        module.children = with_branches(layers, given)
        module.module_class = _module_class(call, is_cell=is_bundle(taken))
        return [module]


def _is_too_small_for_a_block(layers: list[SpecLayer]) -> bool:
    """One layer is, and so is a plain row with one weighted layer. A formula with weights is worth writing once."""
    if len(layers) == 1 and layers[0].key != "formula":
        return True
    for layer in layers:
        if layer.key in (*JOINS, "module") or (layer.key == "formula" and layer.weighted_layers):
            return False
    return sum(layer.weighted_layers for layer in layers) <= 1


def _module_class(call: ModuleCall, is_cell: bool = False) -> ModuleClass | None:
    """Cells whose classes differ only in a number, as NASNet's `ReductionCell0` and `1` do, may be one block."""
    if call.container:
        return None
    return ModuleClass(call.kind.rstrip("0123456789") if is_cell else call.kind, call.variant)


def _relative_name(call: ModuleCall, parent: ModuleCall) -> str:
    """Gives `convs_1` for `neck.convs.1` within `neck`, and no name for a mere position, such as `neck.1`."""
    if call is parent:
        return ""
    if not parent.path or call.path.startswith(f"{parent.path}."):
        path = call.path.removeprefix(parent.path)
    else:  # The module is stored elsewhere, and only called from here.
        path = call.path.rpartition(".")[2]
    name = re.sub(r"[^A-Za-z0-9]+", "_", path).strip("_")
    return name if re.search("[A-Za-z]", name) else ""


def _set_name(layer: SpecLayer, name: str) -> None:
    """Names a layer, unless the name would say no more than its key."""
    op = layer.gives.op
    says_nothing = name.replace("_", "").lower() == layer.key.replace("_", "")
    if op is not None and op.key == layer.key and not layer.weighted_layers:
        says_nothing = says_nothing or op.kind in _NAMELESS_KINDS or not layer.arguments
    layer.name = "" if says_nothing else name
