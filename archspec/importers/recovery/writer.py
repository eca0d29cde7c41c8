"""Turns the slots of one block, or of the network itself, into the lists and mappings of its YAML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from archspec.importers.recovery.defaults import Defaults
from archspec.importers.recovery.fields import (
    STANDARD_BLOCKS,
    declared_fields,
    in_terms_of_channels,
    nested_fields,
    param_word,
    slices_channels,
)
from archspec.importers.recovery.loops import Series, differs_only_at_first, is_steady, rising_probability
from archspec.importers.recovery.names import common_start, legal_name
from archspec.importers.recovery.params import COUNT, WIDTH, BlockParams, Column, Truths
from archspec.importers.recovery.templates import Slot
from archspec.importers.recovery.tree import JOINS, Pass, SpecLayer, Value
from archspec.importers.recovery.yaml_text import value_text
from archspec.ops import OPS

_WIDTH_WORDS = ("out", "num_parameters", "hidden", "width")

ForLists = dict[str, Value]  # The lists of a `for`, by their variables.


@dataclass(frozen=True)
class BlockSignature:
    """What callers need to know of a block's params."""

    roles: dict[str, str]
    defaults: dict[str, Value]


@dataclass(frozen=True)
class _Context:
    """Where a slot stands."""

    uses: Sequence[SpecLayer]  # Those in which the layers round it run.
    concat_branch: str = ""  # The name of the nearest branch of a concatenation.
    in_shortcut: bool = False  # Or in any other branch of a sum but its main one.
    at_input: bool = False  # The block's input arrives here.
    last_weighted: Slot | None = None  # The last layer with weights in this list.
    branch: str = ""  # The name of the branch that this very list is.


class _Optional(NamedTuple):
    """A layer or branch that only some uses have, and that is yet to get its `when`."""

    mapping: dict[str, Any]
    runs: Truths
    flag_name: str
    by_width: bool  # Whether its `when` may follow from the channels.


@dataclass
class LayerWriter:
    template: Slot
    params: BlockParams
    blocks: Mapping[str, BlockSignature]
    defaults: Defaults
    optional: list[_Optional] = field(default_factory=list)

    def write(self) -> list[Any]:
        context = _Context(list(self.template.members), at_input=True)
        # The first round only finds the params, since a layer can use one that only a later layer shows to be needed.
        self._layers(self.template.children, context)
        self.optional.clear()
        layers = self._layers(self.template.children, context)

        # Each `when` is worked out last, when all the params that it might follow from are known.
        self.params.complete_strides()
        # Layers that go together share a flag, which gets the most telling of their names.
        self.optional.sort(key=lambda each: (each.flag_name != "residual", each.flag_name.startswith("with_")))
        for each in self.optional:
            each.mapping["when"] = self.params.condition(each.runs, each.flag_name, each.by_width)
        return layers

    def _layers(self, slots: Sequence[Slot], context: _Context) -> list[Any]:
        weighted = [slot for slot in slots if slot.layer.weighted_layers]
        context = replace(context, last_weighted=weighted[-1] if weighted else None)
        layers = []
        for slot in slots:
            layers.append(self._layer(slot, context))
            context = replace(context, at_input=False)
        return layers or ["identity"]

    def _layer(self, slot: Slot, context: _Context) -> Any:
        layer = slot.layer
        mapping: dict[str, Any] = {}
        if name := _written_name(slot, context):
            mapping["name"] = name
        if "from" in layer.references:
            mapping["from"] = layer.references["from"].name
        mapping |= self._body(slot, context)

        # An edit of the widths may add or remove a projection, but never depth or a downsampling.
        by_width = layer.key == "drop_path" or (context.in_shortcut and not _has_fixed_stride(mapping.get(layer.key)))
        mapping = _with_bare_argument(mapping)
        if self._needs_when(mapping, slot, context, _flag_name(layer), by_width):
            return mapping
        if list(mapping.values()) == [{}]:
            return next(iter(mapping))  # `relu` says `{relu: {}}`.
        return mapping

    def _body(self, slot: Slot, context: _Context) -> dict[str, Any]:
        """Gives a layer's key with its value, and its `repeat` or `for`."""
        layer = slot.layer
        at_input = context.at_input and "from" not in layer.references
        inside = _Context(list(slot.members), context.concat_branch, context.in_shortcut, at_input)
        if layer.key in JOINS:
            return {layer.key: self._branches(slot, inside)}
        match layer.key:
            case "layers":
                return self._group_loop(slot) | {"layers": self._layers(slot.children, inside)}
            case "head":
                options = {"training_only": True} if layer.arguments["training_only"] else {}
                return {"head": options | {"layers": self._layers(slot.children[0].children, inside)}}
            case "dense_block":
                [call] = slot.children
                arguments = self._arguments(call, inside, {})
                body = {call.layer.key: arguments} if arguments else call.layer.key
                return {"dense_block": {"count": self._count(slot, "count"), "layers": [body]}}
            case "pick":
                return {"pick": layer.arguments["member"]}
            case "reuse":
                return {"reuse": layer.references["reuse"].name}
            case "from":
                return {}
        return self._call(slot, context)

    def _call(self, slot: Slot, context: _Context) -> dict[str, Any]:
        """Gives an op or a call of a block. Activations that differ between uses become `$act`."""
        keys = {use: member.key for use, member in slot.members.items()}
        key = str(self.params.express(keys, "act", ["act"]))
        lists: ForLists = {}
        fields = nested_fields(self._arguments(slot, context, lists))
        if "like" in slot.layer.references:
            fields["like"] = slot.layer.references["like"].name
        if lists:
            return {"for": lists, key: fields}
        return {key: fields} | self._repeat(slot)

    def _group_loop(self, slot: Slot) -> dict[str, Any]:
        """The arguments of a group's passes are the values of its loop variables."""
        group = slot.layer
        lists = {name: tuple(one_pass.arguments[name] for one_pass in group.passes) for name in group.arguments}
        return {"for": lists} if lists else self._repeat(slot)

    def _repeat(self, slot: Slot) -> dict[str, Any]:
        if any(member.is_loop for member in slot.members.values()):
            return {"repeat": self._count(slot, "depth")}
        return {}

    def _count(self, slot: Slot, name: str) -> Value:
        counts = {use: len(member.passes) for use, member in slot.members.items()}
        return self.params.express(counts, COUNT, [name])

    def _needs_when(self, mapping: dict[str, Any], slot: Slot, context: _Context, name: str, by_width: bool) -> bool:
        """Tells whether some uses lack a slot, and if so notes that its `mapping` is to get a `when`."""
        runs = {use: use in slot.members for use in context.uses}
        if all(runs.values()):
            return False
        self.optional.append(_Optional(mapping, runs, name, by_width))
        return True

    def _branches(self, join: Slot, context: _Context) -> Any:
        names = _branch_names(join, self.template)
        if not names:
            return [self._branch(join, branch, "", context) for branch in join.children]
        named = zip(names, join.children, strict=True)
        return {name: self._branch(join, branch, name, context) for name, branch in named}

    def _branch(self, join: Slot, branch: Slot, name: str, context: _Context) -> Any:
        in_sum = join.layer.key == "add"
        concat_branch = name if join.layer.key == "concat" else context.concat_branch
        in_shortcut = in_sum and name != "main"
        inside = _Context(list(branch.members), concat_branch, in_shortcut, context.at_input, branch=name)
        layers = self._layers(branch.children, inside)

        mapping: dict[str, Any] = {"layers": layers}
        if not branch.children and context.at_input and self.params.in_block:
            mapping = {"from": "input"}
        flag_name = "residual" if name == "shortcut" else name or "branch"
        if self._needs_when(mapping, branch, context, flag_name, by_width=in_sum):
            return mapping
        return layers[0] if _needs_no_list(branch) else layers

    def _arguments(self, slot: Slot, context: _Context, lists: ForLists) -> dict[str, Any]:
        """Gives the arguments of an op or a call. Those that need a `for` add their lists to `lists`."""
        key = slot.layer.key
        block = self.blocks.get(key)
        defaults = block.defaults if block else declared_fields(key) | self.defaults.get(key, {})
        all_passes = [one_pass for member in slot.members.values() for one_pass in member.passes]
        arguments = {}
        for name in block.roles if block else slot.layer.arguments:
            passes = [one_pass for one_pass in all_passes if name in one_pass.arguments]
            default = defaults.get(name)
            if all(name in one_pass.implied or one_pass.arguments[name] == default for one_pass in passes):
                continue
            role = block.roles[name] if block else _role(name, passes)
            argument = _Argument(self.params, slot, context, name, role, default)
            arguments[name] = in_terms_of_channels(key, name, passes) or argument.text(lists)
        return arguments


@dataclass(frozen=True)
class _Argument:
    """One argument of one slot, which has a series of values, one for each pass, in each use."""

    params: BlockParams
    slot: Slot
    context: _Context
    name: str
    role: str
    default: Value | None

    def text(self, lists: ForLists) -> Value:
        """Gives the plainest of a value, a rising probability, `a if $first else b` and the variable of a `for`."""
        series: dict[SpecLayer, Series] = {}
        for use, member in self.slot.members.items():
            series[use] = [one_pass.arguments.get(self.name) for one_pass in member.passes]
        if all(map(is_steady, series.values())):
            return self._express({use: _first_known(values) for use, values in series.items()})
        if text := self._rising(series):
            return text
        if all(map(differs_only_at_first, series.values())):
            return self._first_and_rest(series)
        return self._listed(series, lists)

    def _rising(self, series: Mapping[SpecLayer, Series]) -> str | None:
        starts: dict[SpecLayer, Value | None] = {}
        steps: dict[SpecLayer, Value | None] = {}
        for use, values in series.items():
            if line := rising_probability(values):
                starts[use], steps[use] = line
            elif len(values) == 1 and isinstance(values[0], Fraction):
                starts[use] = values[0]
            else:
                return None
        return _rising_text(self._express(starts), self._express(steps, suffix="_step"))

    def _first_and_rest(self, series: Mapping[SpecLayer, Series]) -> str:
        first = self._express({use: values[0] for use, values in series.items()})
        rest = self._express({use: _first_known(values[1:]) for use, values in series.items()})
        if isinstance(first, bool) and isinstance(rest, bool):
            return "$first" if first else "not $first"
        return f"{value_text(first)} if $first else {value_text(rest)}"

    def _listed(self, series: Mapping[SpecLayer, Series], lists: ForLists) -> str:
        word = param_word(self.name)
        variable = self.params.loop_variable(word)
        filler = next(value for values in series.values() for value in values if value is not None)
        filled = {use: tuple(filler if value is None else value for value in values) for use, values in series.items()}
        plural = f"{word}_list" if word.endswith("s") else f"{word}s"
        lists[variable] = self.params.express(filled, f"{self.role} list", [plural])
        return f"${variable}"

    def _express(self, values: Mapping[SpecLayer, Value | None], suffix: str = "") -> Value:
        column = {use: value for use, value in values.items() if value is not None}
        names = [name + suffix for name in self._param_names(column)]
        members = self.slot.members
        channels = None  # In a loop, `$channels` may change from pass to pass.
        if not any(member.is_loop for member in members.values()):
            channels = {use: member.passes[0].channels for use, member in members.items()}
        return self.params.express(column, self.role + suffix, names, self.default, channels)

    def _param_names(self, column: Column) -> list[str]:
        """Gives the names to try for a new param, such as `kernel` and then `conv2_kernel`."""
        if self.role == WIDTH and all(value == use.out_channels for use, value in column.items()):
            return ["out"]
        layer, branch = self.slot.layer, self.context.concat_branch
        owner = _short_name(layer) if _written_name(self.slot, self.context) == layer.name else ""
        owner = owner or branch
        word = param_word(self.name)
        if word == "out" and branch:
            is_inner = owner == branch and self.slot is not self.context.last_weighted
            return [f"{owner}_inner" if is_inner else owner]
        if word == "out":
            word = "width"
        elif word == "p" and layer.key == "drop_path":
            word = "drop_path"
        return [word, f"{owner}_{word}"] if owner else [word]


def _role(field: str, passes: Sequence[Pass]) -> str:
    word = param_word(field)
    return WIDTH if word in _WIDTH_WORDS or slices_channels(field, passes) else word


def _first_known(series: Series) -> Value | None:
    return next((value for value in series if value is not None), None)


def _rising_text(start: Value, step: Value) -> str:
    """Gives `(3 + $i) / 20` where it can, and else `start + $i * step`."""
    if isinstance(start, Fraction) and isinstance(step, Fraction) and step.numerator == 1:
        steps_before = start / step
        if steps_before == 0:
            return f"$i / {step.denominator}"
        if steps_before.denominator == 1:
            return f"({steps_before} + $i) / {step.denominator}"
    rise = f"$i * {value_text(step)}".replace("* 1 / ", "/ ")
    return rise if start == 0 else f"{value_text(start)} + {rise}"


def _has_fixed_stride(fields: object) -> bool:
    """Tells whether a layer, as it is written, downsamples in every use."""
    return isinstance(fields, dict) and isinstance(fields.get("stride"), int) and fields["stride"] > 1


def _with_bare_argument(mapping: dict[str, Any]) -> dict[str, Any]:
    """Turns `linear: {out: 10}` into `linear: 10`. A slice keeps its `start`, which alone would be unclear."""
    short = dict(mapping)
    for key, fields in mapping.items():
        declared = list(declared_fields(key))
        if declared and key != "slice" and list(fields) == declared[:1]:
            short[key] = fields[declared[0]]
    return short


def _needs_no_list(branch: Slot) -> bool:
    """An identity, or a lone `from` or `pick` that every use has, can stand as a branch by itself."""
    if len(branch.children) != 1:
        return not branch.children
    [only] = branch.children
    return only.layer.key in ("from", "pick") and len(only.members) == len(branch.members)


def _written_name(slot: Slot, context: _Context) -> str:
    """Gives a layer's name, unless nothing refers to it and its key or the name of its branch already says it."""
    name = slot.layer.name
    repeats_branch = context.branch and re.fullmatch(rf"{context.branch}(_?\d+)?", name)
    return "" if (name == slot.layer.key or repeats_branch) and not slot.is_referenced else name


def _short_name(layer: SpecLayer) -> str:
    """Gives a layer's name; for a block without one its initials, as `se` for `squeeze_excitation`."""
    if layer.name or layer.key in OPS or layer.key in STANDARD_BLOCKS:
        return layer.name
    initials = "".join(word[0] for word in layer.key.split("_"))
    return initials if len(initials) > 1 else ""


def _flag_name(layer: SpecLayer) -> str:
    """Gives a name for the param that turns an optional layer on."""
    out = layer.arguments.get("out")
    expands = layer.arguments.get("kernel") == 1 and isinstance(out, int) and out > layer.passes[0].channels
    return _short_name(layer) or ("expand" if expands else f"with_{layer.key}")


def _branch_names(join: Slot, template: Slot) -> list[str]:
    """Gives a name for each branch of a join, or none at all if they read better as a list."""
    if join.layer.key == "bundle":
        return list(join.layer.structure)  # type: ignore[call-overload, no-any-return]
    if roles := _names_by_role(join):
        return roles
    names = [_name_from_contents(branch) for branch in join.children]
    are_distinct = len(set(names) - {""}) == len(names)
    if not are_distinct and all(len(branch.children) <= 1 for branch in join.children):
        return []
    taken = {slot.layer.name for slot in template.walk() if slot.layer.referenced}
    taken |= {name for name in names if names.count(name) > 1}
    return [
        name if name and name not in taken else legal_name(f"branch{number}", {*taken, *names})
        for number, name in enumerate(names, start=1)
    ]


def _names_by_role(join: Slot) -> list[str]:
    """Names the two branches of a residual `main` and `shortcut`, and those of a gate `x` and `gate`."""
    if len(join.children) != 2:
        return []
    small, large = sorted(join.children, key=_branch_size)
    if _branch_size(small) == _branch_size(large):
        return []
    if join.layer.key == "add" and _branch_size(large).weighted_layers:
        return ["shortcut" if branch is small else "main" for branch in join.children]
    if join.layer.key == "multiply" and not small.children:
        return ["x" if branch is small else "gate" for branch in join.children]
    return []


class _BranchSize(NamedTuple):
    weighted_layers: int
    slots: int


def _branch_size(branch: Slot) -> _BranchSize:
    return _BranchSize(sum(slot.layer.weighted_layers for slot in branch.children), len(list(branch.walk())))


def _name_from_contents(branch: Slot) -> str:
    """Gives the name of the container that a branch was, or `branch3x3` for `branch3x3_1` and `branch3x3_2`."""
    if not branch.children:
        return "x"
    weighted = [slot.layer for slot in branch.children if slot.layer.weighted_layers]
    shared_words = common_start(layer.name.split("_") for layer in weighted if layer.name)
    name = branch.layer.name or "_".join(shared_words)
    return legal_name(name) if name else ""
