"""Recovers a spec's text from a trace: nests it, finds its blocks from the inside out, and writes it down."""

import json
import math
import re
from collections import Counter, defaultdict
from typing import Any

from archspec.importers.recovery.arguments import STANDARD, classifiers, shared_defaults, usual_batch_norm
from archspec.importers.recovery.branching import is_u_shaped
from archspec.importers.recovery.bundling import bundled
from archspec.importers.recovery.composing import Block, Composer
from archspec.importers.recovery.folding import fold, grown_by
from archspec.importers.recovery.levels import with_loops
from archspec.importers.recovery.merging import Slot, templates
from archspec.importers.recovery.nesting import nest
from archspec.importers.recovery.parameters import Parameters
from archspec.importers.recovery.references import assign_names, legal_name, link
from archspec.importers.recovery.text import entry_lines, flow_text
from archspec.importers.recovery.tree import JOINS, Pass, SpecLayer, everything, walk
from archspec.importers.trace import Result, Trace, needed_for
from archspec.language.spec.keywords import CONSTRUCTS
from archspec.ops import OPS


def spec_text(trace: Trace, name: str, description: str) -> str:
    """The trace must hold only what the language can say."""
    u_shaped, trace = is_u_shaped(trace.steps), bundled(trace)
    main = _main_result(trace)
    batch_norm, last_layers = usual_batch_norm(trace), classifiers(trace, main.step)
    root = nest(trace, main, last_layers, batch_norm, u_shaped)
    _choose_blocks(root)
    writer = _Writer(shared_defaults(everything(root.children), batch_norm))
    writer.write_blocks(root)
    layers = writer.write_network(root, list(trace.inputs))
    if u_shaped or any(layer.key == "bundle" and not layer.form for layer in root.children):
        layers = with_loops(layers, {layer.name for layer in walk(root.children)}, u_shaped)
    shapes = {key: step.shape for key, step in trace.inputs.items()}
    lines = [
        f"name: {name if re.fullmatch(r'[A-Za-z][A-Za-z0-9_]*', name) else json.dumps(name)}",
        f"description: {json.dumps(description)}",
        *entry_lines("input", shapes["input"] if list(shapes) == ["input"] else shapes, 0),
        *(entry_lines("params", {"classes": main.step.shape[0]}, 0) if last_layers else []),
        *(entry_lines("defaults", writer.defaults, 0) if writer.defaults else []),
    ]
    for index, (key, block) in enumerate(writer.written.items()):
        lines += ["", *["blocks:"] * (not index), f"  {key}:"]
        lines += [line for part, value in block.items() for line in entry_lines(part, value, 4, part == "layers")]
    return "\n".join([*lines, "", *entry_lines("layers", layers, 0, spread=True), ""])


def _main_result(trace: Trace) -> Result:
    """The one called `out`, else the first that no other is made from."""
    live = [result for result in trace.results if not result.training_only] or trace.results
    inner = needed_for(source for result in live for source in result.step.inputs)
    return min(live, key=lambda result: (result.name != "out", result.step in inner))


def _choose_blocks(root: SpecLayer) -> None:
    """A module stays one, to become a block, if its class recurs or has branches. The others become groups."""
    counts = Counter(layer.kind for layer in everything(root.children) if layer.kind)
    for layer in everything(root.children):
        branched = any(each.key in JOINS for each in layer.children)
        # A class that only runs, or densely connects, some uses of another is a container too.
        inner = {(grown_by(each, ["module"]) or each).kind for each in layer.children}
        roles = {re.sub(r"[\d_]", "", each.name) for each in layer.children}
        container = len(layer.children) > 1 and len(inner) == len(roles) == 1 and "" not in inner
        if layer.key == "module" and (container or not (counts[layer.kind] > 1 or branched)):
            layer.key = "layers"
    # Plain containers that a function has filled alike are blocks too, unless they are parts of one or hold only calls.
    alike = defaultdict(list)
    for layer in walk(root.children):
        own = [each for each in layer.children if each.weights and each.key not in ("module", "layers")]
        plain = not any(each.key == "layers" or grown_by(each, ["module"]) for each in layer.children)
        if layer.key == "layers" and len(own) > 1 and plain:
            alike[tuple(each.kind or each.key for each in layer.children)].append(layer)
    for number, layers in enumerate(layers for layers in alike.values() if len(layers) > 1):
        for layer in layers:
            layer.key, layer.kind = "module", "Block" + " " * number


def _spliced(layers: list[SpecLayer], most: float) -> list[SpecLayer]:
    """Without the groups that add nothing: those with no name, a whole branch, or more than `most` weighted layers."""
    result = []
    for layer in layers:
        groups = [each for each in layer.children if each.weights or each.key == "layers"]
        if layer.key == "branch" and [each.key for each in groups] == ["layers"]:
            layer.name, groups[0].name = groups[0].name, ""
        layer.children = _spliced(layer.children, most)
        bulk = layer.weights > most and not any(each.name for each in layer.children)
        result += layer.children if layer.key == "layers" and (bulk or not layer.name) else [layer]
    return result


class _Writer:
    def __init__(self, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.blocks: dict[str, Block] = {}
        self.written: dict[str, dict[str, Any]] = {}

    def write_blocks(self, root: SpecLayer) -> None:
        """A block's params must be known before its callers can be compared, so the innermost come first."""
        while modules := [layer for layer in everything(root.children) if layer.key == "module"]:
            ready: dict[str, list[SpecLayer]] = defaultdict(list)
            waiting = set()
            for module in modules:
                if any(layer.key == "module" for layer in walk(module.children)):
                    waiting.add(module.kind)
                else:
                    ready[module.kind].append(module)
            # Only a class that holds itself must be taken before all its uses are ready.
            kind = min(ready, key=lambda kind: kind in waiting)
            for use in ready[kind]:
                self._finish(use, ["input"], in_block=True)
            for template in templates(ready[kind]):
                self._write_block(kind, template)

    def write_network(self, root: SpecLayer, inputs: list[str]) -> list[Any]:
        self._finish(root, inputs, in_block=False)
        return Composer(Slot.of(root, root), Parameters([root], False), self.blocks, self.defaults).compose()

    def _finish(self, module: SpecLayer, inputs: list[str], in_block: bool) -> None:
        layers = _spliced(module.children, module.weights / 2 if in_block else math.inf)
        visible = {step: SpecLayer("input", (), step, name) for step, name in zip(module.reads, inputs, strict=True)}
        link(layers, module.reads[0], module.gives, visible)
        module.children = fold(layers, self.blocks, in_block)
        assign_names(module.children, inputs)

    def _write_block(self, kind: str, template: Slot) -> None:
        uses = sorted(template.members, key=lambda use: use.order)
        parameters = Parameters(uses, in_block=True)
        layers = Composer(template, parameters, self.blocks, self.defaults).compose()
        mentioned = re.findall(r"\$(\w+)", flow_text(layers))  # A later param may have made an earlier one needless.
        parameters.found = {name: each for name, each in parameters.found.items() if name in mentioned}
        defaults = {name: parameter.default(len(uses)) for name, parameter in parameters.found.items()}
        # What a call must give comes first.
        defaults = dict(sorted(defaults.items(), key=lambda item: item[1] is not None))
        key = self._block_name(kind)
        self.blocks[key] = Block(
            {name: parameters.found[name].family for name in defaults},
            {name: value for name, value in defaults.items() if value is not None},
        )
        declared = {name: "required" if value is None else value for name, value in defaults.items()}
        self.written[key] = ({"params": declared} if declared else {}) | {"layers": layers}
        for use in uses:
            arguments = {name: each.values[use] for name, each in parameters.found.items() if use in each.values}
            use.key, use.passes, use.children = key, [Pass(arguments, use.reads[0].shape[0])], []

    def _block_name(self, kind: str) -> str:
        kind = re.sub("NeXt|Net|Nest|ViT", lambda word: word[0].lower(), kind).replace("ReLU", "Relu")
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z])", "_", kind).lower()
        name = legal_name(words or "block")
        ours = (*OPS, *CONSTRUCTS, *STANDARD, "module", "branch", "reuse")
        return legal_name(f"{name}_module" if name in ours else name, self.blocks)
