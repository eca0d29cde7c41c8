"""Chooses the modules that become blocks, and replaces each use of one by a call.

module BasicBlock [conv 64, ...]         blocks: {basic_block: {params: {out: required}, layers: [...]}}
module BasicBlock [conv 128, ...]   ->   layers: [basic_block: {out: 64}, basic_block: {out: 128}]
"""

import math
import re
from collections import Counter, defaultdict
from typing import Any

from archspec.importers.recovery.defaults import Defaults
from archspec.importers.recovery.fields import STANDARD_BLOCKS
from archspec.importers.recovery.levels import fold_levels
from archspec.importers.recovery.loops import appended_call, fold_loops
from archspec.importers.recovery.names import assign_names, legal_name
from archspec.importers.recovery.params import BlockParams
from archspec.importers.recovery.references import add_references
from archspec.importers.recovery.templates import Slot, find_templates
from archspec.importers.recovery.tree import JOINS, ModuleClass, Pass, SpecLayer, walk
from archspec.importers.recovery.writer import BlockSignature, LayerWriter
from archspec.importers.recovery.yaml_text import flow_text
from archspec.language.spec.keywords import CONSTRUCTS
from archspec.ops import OPS


def choose_blocks(root: SpecLayer) -> None:
    """Leaves the key `module` on what is to become a block, and turns the other modules into groups of `layers`.

    A module becomes a block if its class recurs or it has branches, unless it is only a container.
    """
    layers = list(walk(root.children, into_modules=True))
    uses = Counter(layer.module_class for layer in layers if layer.module_class)
    for layer in layers:
        if layer.key != "module":
            continue
        recurs = layer.module_class is not None and uses[layer.module_class] > 1
        has_branches = any(child.key in JOINS for child in layer.children)
        if _is_container(layer) or not (recurs or has_branches):
            layer.key = "layers"
    _promote_alike_groups(root)


def _is_container(module: SpecLayer) -> bool:
    """Tells whether a module only runs, or densely connects, numbered uses of one other class, as a stage does."""
    classes = {(appended_call(child, ["module"]) or child).module_class for child in module.children}
    unnumbered_names = {re.sub(r"[\d_]", "", child.name) for child in module.children}
    return len(module.children) > 1 and len(classes) == len(unnumbered_names) == 1 and None not in classes


def _promote_alike_groups(root: SpecLayer) -> None:
    """Makes blocks of the groups that a function has filled alike, such as two `nn.Sequential(conv, relu, conv)`."""
    by_contents: dict[object, list[SpecLayer]] = defaultdict(list)
    for group in walk(root.children):
        if group.key != "layers":
            continue
        weighted_ops = [child for child in group.children if child.weighted_layers and child.key != "module"]
        is_flat = not any(child.key == "layers" or appended_call(child, ["module"]) for child in group.children)
        if is_flat and len(weighted_ops) > 1:
            contents = tuple(child.module_class or child.key for child in group.children)
            by_contents[contents].append(group)
    recurring = [groups for groups in by_contents.values() if len(groups) > 1]
    for variant, groups in enumerate(recurring):
        for group in groups:
            group.key = "module"
            group.module_class = ModuleClass("Block", variant)


class Blocks:
    """The blocks of one spec, as far as they are defined."""

    def __init__(self, defaults: Defaults) -> None:
        self.defaults = defaults
        self.signatures: dict[str, BlockSignature] = {}
        self.definitions: dict[str, dict[str, Any]] = {}

    def define_all(self, root: SpecLayer) -> None:
        """Defines the innermost blocks first, since callers can be compared only by the params that they pass."""
        while uses := _next_uses(root):
            for use in uses:
                self._finish(use, ["input"], in_block=True)
            for template in find_templates(uses):
                self._define(template)

    def network_layers(self, root: SpecLayer, inputs: list[str], u_shaped: bool) -> list[Any]:
        self._finish(root, inputs, in_block=False)
        root.children = fold_levels(root.children, u_shaped)
        params = BlockParams([root], in_block=False)
        return LayerWriter(Slot.of(root, root), params, self.signatures, self.defaults).write()

    def _finish(self, module: SpecLayer, inputs: list[str], in_block: bool) -> None:
        """Gives a module's layers their references, loops and names."""
        most_in_group = module.weighted_layers / 2 if in_block else math.inf
        layers = _without_idle_groups(module.children, most_in_group)
        visible = {step: SpecLayer("input", (), step, name) for step, name in zip(module.reads, inputs, strict=True)}
        add_references(layers, module.reads[0], module.gives, visible)
        module.children = fold_loops(layers, self.signatures, in_block)
        assign_names(module.children, inputs)

    def _define(self, template: Slot) -> None:
        uses = sorted(template.members, key=lambda use: use.order)
        params = BlockParams(uses, in_block=True)
        layers = LayerWriter(template, params, self.signatures, self.defaults).write()

        # A later param may have made an earlier one needless.
        mentioned = re.findall(r"\$(\w+)", flow_text(layers))
        needed = {name: param for name, param in params.found.items() if name in mentioned}
        defaults = {name: param.default(len(uses)) for name, param in needed.items()}
        optional = {name: value for name, value in defaults.items() if value is not None}
        declared = {name: "required" for name in needed if name not in optional} | optional

        key = self._free_key(uses[0].module_class)
        self.signatures[key] = BlockSignature({name: needed[name].role for name in declared}, optional)
        self.definitions[key] = {"params": declared, "layers": layers} if declared else {"layers": layers}
        for use in uses:
            arguments = {name: param.values[use] for name, param in needed.items() if use in param.values}
            use.key = key
            use.passes = [Pass(arguments, use.in_channels)]
            use.children = []

    def _free_key(self, module_class: ModuleClass | None) -> str:
        """Gives `convnext_block` for the class `ConvNeXtBlock`, and `add_module` for one called `Add`."""
        name = module_class.name if module_class else ""
        name = re.sub("NeXt|Net|Nest|ViT", lambda word: word[0].lower(), name).replace("ReLU", "Relu")
        snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z])", "_", name).lower()
        key = legal_name(snake_case or "block")
        if key in (*OPS, *CONSTRUCTS, *STANDARD_BLOCKS, "module", "branch", "reuse"):
            key = f"{key}_module"
        return legal_name(key, self.signatures)


def _next_uses(root: SpecLayer) -> list[SpecLayer]:
    """Finds the modules of one class that hold no further module."""
    ready: dict[ModuleClass | None, list[SpecLayer]] = defaultdict(list)
    waiting = set()
    for module in walk(root.children, into_modules=True):
        if module.key != "module":
            continue
        if any(layer.key == "module" for layer in walk(module.children)):
            waiting.add(module.module_class)
        else:
            ready[module.module_class].append(module)
    # Only a class that holds itself must be taken before all its uses are ready.
    return min(ready.values(), key=lambda uses: uses[0].module_class in waiting, default=[])


def _without_idle_groups(layers: list[SpecLayer], most_in_group: float) -> list[SpecLayer]:
    """Replaces each group that adds nothing by its layers: `[a, layers: [b, c]]` becomes `[a, b, c]`.

    Such a group has no name, or fills a branch, or holds more than `most_in_group` weighted layers without names.
    """
    result = []
    for layer in layers:
        main_parts = [child for child in layer.children if child.weighted_layers or child.key == "layers"]
        if layer.key == "branch" and [part.key for part in main_parts] == ["layers"]:
            layer.name = main_parts[0].name
            main_parts[0].name = ""
        layer.children = _without_idle_groups(layer.children, most_in_group)
        is_bulk = layer.weighted_layers > most_in_group and not any(child.name for child in layer.children)
        if layer.key == "layers" and (is_bulk or not layer.name):
            result += layer.children
        else:
            result.append(layer)
    return result
