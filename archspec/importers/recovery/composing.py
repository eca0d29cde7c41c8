"""Turns a block's slots into the lists and mappings of its YAML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce
from itertools import groupby, takewhile
from typing import Any

from archspec.importers.recovery.arguments import STANDARD, Defaults, declared_defaults
from archspec.importers.recovery.folding import Series, constant, first_apart, rising
from archspec.importers.recovery.merging import Slot
from archspec.importers.recovery.parameters import WIDTH, Column, Parameters, in_proportion
from archspec.importers.recovery.references import legal_name
from archspec.importers.recovery.text import value_text
from archspec.importers.recovery.tree import JOINS, SpecLayer, Value
from archspec.ops import OPS

_FEW = 16
_WIDTHS = ("out", "start", "stop", "num_parameters", "hidden", "width")
# What to call a param that stands for a part of a field.
_PARTS = {
    r"sizes\.g\d*": "groups",
    r"sizes\.[dhwn]": "side",
    r"sizes\..*": "window",
    r"number\..*": "factor",
    r".*\.init": "init",
    r".*\.shape\.0": "width",
    r".*\.shape\..*": "length",
}


@dataclass(frozen=True)
class Block:
    """What callers need to know of a block's params."""

    families: dict[str, str]
    defaults: dict[str, Value]


@dataclass(frozen=True)
class _Place:
    """Where a slot stands."""

    uses: Sequence[SpecLayer]  # Those in which the layers round it run.
    branch: str = ""  # The name of the nearest concatenated branch.
    in_shortcut: bool = False  # Or in any other branch of a sum but its main one.
    at_input: bool = False  # The block's input arrives here.
    last: Slot | None = None  # The last layer with weights in this list.
    label: str = ""  # The name of the branch that this list is.


@dataclass
class Composer:
    """Composes one block, or the network's own layers."""

    template: Slot
    parameters: Parameters
    blocks: Mapping[str, Block]
    defaults: Defaults
    # Each `when` is worked out last, when all the params that it might follow from are known.
    optional: list[tuple[dict[str, Any], dict[SpecLayer, bool], str, bool]] = field(default_factory=list)

    def compose(self) -> list[Any]:
        # Twice, so that a layer can use a param that only a later one shows to be needed.
        for _ in range(2):
            self.optional.clear()
            layers = self._layers(self.template.children, _Place(list(self.template.members), at_input=True))
        self.parameters.complete_strides()
        # Layers that go together share a flag, which gets the most telling of their names.
        self.optional.sort(key=lambda entry: (entry[2] != "residual", entry[2].startswith("with_")))
        for mapping, column, name, by_width in self.optional:
            mapping["when"] = self.parameters.condition(column, name, by_width)
        return _with_shared_conditions(layers)

    def _layers(self, slots: Sequence[Slot], place: _Place) -> list[Any]:
        place = replace(place, last=next((slot for slot in reversed(slots) if slot.layer.weights), None))
        later = replace(place, at_input=False)
        return [self._layer(slot, later if index else place) for index, slot in enumerate(slots)] or ["identity"]

    def _layer(self, slot: Slot, place: _Place) -> Any:
        layer = slot.layer
        names = {field: target.name for field, target in layer.references.items()}
        mapping: dict[str, Any] = {"name": name} if (name := _own_name(slot, place)) else {}
        if "from" in names:
            mapping["from"] = names.pop("from")
        inner = _Place(list(slot.members), place.branch, place.in_shortcut, place.at_input and "from" not in mapping)
        if layer.key in JOINS:
            mapping[layer.key] = self._branches(slot, inner)
        elif layer.key == "layers":
            mapping |= self._loop(slot, {}) | {"layers": self._layers(slot.children, inner)}
        elif layer.key == "head":
            only = {"training_only": True} if layer.arguments["training_only"] else {}
            mapping["head"] = only | {"layers": self._layers(slot.children[0].children, inner)}
        elif layer.key == "dense_block":
            call = slot.children[0]
            body = {call.layer.key: self._arguments(call, inner, {})}
            mapping["dense_block"] = {"count": self._count(slot, "count"), "layers": [_short(body)]}
        elif layer.key == "pick":
            mapping["pick"] = layer.arguments["member"]
        elif layer.key == "reuse":
            mapping |= names
        elif layer.key != "from":
            lists: dict[str, Value] = {}
            keys = {use: member.key for use, member in slot.members.items()}
            key = str(self.parameters.express(keys, "act", ["act"]))
            call_mapping = {key: _nested(self._arguments(slot, place, lists)) | names}
            loop = self._loop(slot, lists)
            mapping |= loop | call_mapping if lists else call_mapping | loop
        # An edit of the widths may add or remove a projection, but never depth or a downsampling.
        fields = mapping.get(layer.key)
        downsamples = isinstance(fields, dict) and isinstance(fields.get("stride"), int) and fields["stride"] > 1
        by_width = layer.key == "drop_path" or (place.in_shortcut and not downsamples)
        return _short(mapping, keep=self._note_when(mapping, slot, place, _flag_name(layer), by_width))

    def _note_when(self, mapping: dict[str, Any], slot: Slot, place: _Place, name: str, by_width: bool) -> bool:
        column = {use: use in slot.members for use in place.uses}
        if not all(column.values()):
            self.optional.append((mapping, column, name, by_width))
        return not all(column.values())

    def _branches(self, join: Slot, place: _Place) -> Any:
        names = self._branch_names(join)
        branches: list[Any] = []
        for index, branch in enumerate(join.children):
            name = names[index] if names else ""
            hint, in_sum = name if join.layer.key == "concat" else place.branch, join.layer.key == "add"
            inner = _Place(list(branch.members), hint, in_sum and name != "main", place.at_input, label=name)
            layers = self._layers(branch.children, inner)
            mapping: dict[str, Any] = {"layers": layers}
            if not branch.children and place.at_input and self.parameters.in_block:
                mapping = {"from": "input"}
            flag = "residual" if name == "shortcut" else name or "branch"
            if self._note_when(mapping, branch, place, flag, in_sum):
                branches.append(mapping)
            else:
                # A `when` or a loop on the branch itself would mean something else.
                bare = layers == ["identity"] or (len(layers) == 1 and branch.children[0].layer.key in ("from", "pick"))
                bare = bare and all(len(slot.members) == len(branch.members) for slot in branch.children)
                branches.append(layers[0] if bare else layers)
        return dict(zip(names, branches, strict=True)) if names else branches

    def _branch_names(self, join: Slot) -> list[str]:
        """None at all, for a list of branches, if they are single layers and some have no name."""
        if join.layer.key == "bundle":
            return list(join.layer.form)  # type: ignore[call-overload, no-any-return]
        sizes = [
            (sum(slot.layer.weights for slot in branch.children), len(list(branch.walk()))) for branch in join.children
        ]
        smaller = [size == min(sizes) for size in sizes]
        if join.layer.key == "add" and sorted(smaller) == [False, True] and max(sizes)[0]:
            return ["shortcut" if small else "main" for small in smaller]
        if join.layer.key == "multiply" and sorted(size == (0, 1) for size in sizes) == [False, True]:
            return ["x" if small else "gate" for small in smaller]
        names = [_branch_name(branch) for branch in join.children]
        referenced = {slot.layer.name for slot in self.template.walk() if slot.layer.referenced}
        if len(set(names) - {""}) < len(names) and all(len(branch.children) <= 1 for branch in join.children):
            return []
        taken = referenced | {name for name in names if names.count(name) > 1} | {""}
        numbered = (legal_name(f"branch{number + 1}", {*taken, *names}) for number in range(len(names)))
        return [other if name in taken else name for name, other in zip(names, numbered, strict=True)]

    def _count(self, slot: Slot, name: str) -> Value:
        return self.parameters.express({use: len(each.passes) for use, each in slot.members.items()}, "count", [name])

    def _loop(self, slot: Slot, lists: Mapping[str, Value]) -> dict[str, Any]:
        if lists:
            return {"for": lists}
        return {"repeat": self._count(slot, "depth")} if any(each.passes[1:] for each in slot.members.values()) else {}

    def _arguments(self, slot: Slot, place: _Place, lists: dict[str, Value]) -> dict[str, Any]:
        """A call's arguments. Those that need a `for` add their lists to `lists`."""
        key = slot.layer.key
        block = self.blocks.get(key)
        defaults = block.defaults if block else declared_defaults(key) | self.defaults.get(key, {})
        passes = [each for member in slot.members.values() for each in member.passes]
        arguments = {}
        for name in block.families if block else slot.layer.arguments:
            given = [each for each in passes if name in each.arguments]
            if all(name in each.implied or each.arguments[name] == defaults.get(name) for each in given):
                continue
            pairs = [(each.arguments[name], each.channels) for each in given]
            depthwise = all(each.arguments.get("groups") == each.channels > 1 for each in given)
            sliced = name in ("start", "stop") and all(each.arguments.get("dim") == 0 for each in given)
            positions = name in ("start", "stop") and not sliced
            word = next((word for part, word in _PARTS.items() if re.fullmatch(part, name)), name)
            follows = (
                sliced or word in ("num_parameters", "hidden", "width") or (depthwise and name in ("out", "groups"))
            )
            # A few weights, such as the shares of a sum, are not one for each channel.
            few = name.startswith("weights.") and any(size != whole and size in range(_FEW) for size, whole in pairs)
            relative = in_proportion(pairs, "$channels", 8) if follows and not (block or few) else None
            family = block.families[name] if block else WIDTH if word in _WIDTHS and not positions else word
            arguments[name] = relative or self._argument(slot, place, name, word, family, defaults.get(name), lists)
        return arguments

    def _argument(
        self,
        slot: Slot,
        place: _Place,
        field: str,
        name: str,
        family: str,
        default: Value | None,
        lists: dict[str, Value],
    ) -> Value:
        series = {use: [each.arguments.get(field) for each in member.passes] for use, member in slot.members.items()}
        single = all(len(values) == 1 for values in series.values())
        channels = {use: member.passes[0].channels for use, member in slot.members.items()} if single else None

        def express(column: Mapping[SpecLayer, Value | None], suffix: str = "") -> Value:
            known: Column = {use: value for use, value in column.items() if value is not None}
            names = [each + suffix for each in _parameter_names(slot, place, name, family, known)]
            return self.parameters.express(known, family + suffix, names, default, channels)

        if all(map(constant, series.values())):
            return express({use: _any(values) for use, values in series.items()})
        if all(rising(values) or (isinstance(values[0], Fraction) and len(values) == 1) for values in series.values()):
            lines = {use: rising(values) or (values[0], None) for use, values in series.items()}
            start = express({use: line[0] for use, line in lines.items()})
            return _rising_text(start, express({use: line[1] for use, line in lines.items()}, "_step"))
        if all(map(first_apart, series.values())):
            first = express({use: values[0] for use, values in series.items()})
            rest = express({use: _any(values[1:]) for use, values in series.items()})
            if isinstance(first, bool) and isinstance(rest, bool):
                return "$first" if first else "not $first"
            return f"{value_text(first)} if $first else {value_text(rest)}"
        variable = self.parameters.variable(name)
        filler = next(value for values in series.values() for value in values if value is not None)
        filled = {use: tuple(filler if value is None else value for value in values) for use, values in series.items()}
        plural = f"{name}_list" if name.endswith("s") else f"{name}s"
        lists[variable] = self.parameters.express(filled, f"{family} list", [plural])
        return f"${variable}"


def _with_shared_conditions(layers: list[Any]) -> list[Any]:
    """Makes a group of each run of layers that have the same `when`."""
    for layer in layers:
        for key, value in layer.items() if isinstance(layer, dict) else ():
            branches = (
                (value.values() if isinstance(value, dict) else value) if key in JOINS else [layer] * (key == "layers")
            )
            for branch in branches:
                own = (
                    branch.get("layers", []) if isinstance(branch, dict) else branch if isinstance(branch, list) else []
                )
                own[:] = _with_shared_conditions(own)
    result = []
    for condition, group in groupby(layers, lambda layer: isinstance(layer, dict) and layer.get("when")):
        run = list(group)
        if condition and len(run) > 2:
            inner = [{key: value for key, value in layer.items() if key != "when"} for layer in run]
            run = [
                {
                    "when": condition,
                    "layers": [next(iter(each)) if list(each.values()) == [{}] else each for each in inner],
                }
            ]
        result += run
    return result


def _rising_text(start: Value, step: Value) -> str:
    if isinstance(start, Fraction) and isinstance(step, Fraction) and step.numerator == (start / step).denominator == 1:
        return f"({start / step} + $i) / {step.denominator}" if start else f"$i / {step.denominator}"
    return f"{value_text(start)} + $i * {value_text(step)}".removeprefix("0 + ").replace("* 1 / ", "/ ")


def _any(series: Series) -> Value | None:
    return next((value for value in series if value is not None), None)


def _own_name(slot: Slot, place: _Place) -> str:
    """A layer's name, unless its key or the name of its branch already says it."""
    name = slot.layer.name
    said = name == slot.layer.key or (place.label and re.fullmatch(rf"{place.label}(_?\d+)?", name))
    return "" if said and not any(member.referenced for member in slot.members.values()) else name


def _short_name(layer: SpecLayer) -> str:
    """Its name; for a block without one, the initials, as `se` for `squeeze_excitation`."""
    initials = "".join(word[0] for word in layer.key.split("_"))
    return layer.name or ("" if layer.key in (*OPS, *STANDARD) or len(initials) < 2 else initials)


def _flag_name(layer: SpecLayer) -> str:
    out = layer.arguments.get("out")
    expands = layer.arguments.get("kernel") == 1 and isinstance(out, int) and out > layer.passes[0].channels
    return _short_name(layer) or ("expand" if expands else f"with_{layer.key}")


def _parameter_names(slot: Slot, place: _Place, name: str, family: str, column: Column) -> list[str]:
    own = _short_name(slot.layer) if _own_name(slot, place) == slot.layer.name else ""
    own = own or place.branch
    if family == WIDTH and all(value == use.gives.shape[0] for use, value in column.items()):
        return ["out"]
    if name == "out":
        if own == place.branch != "" and slot is not place.last:
            return [f"{own}_inner"]
        return [own] if place.branch else ["width", *[f"{own}_width"] * bool(own)]
    name = "drop_path" if (slot.layer.key, name) == ("drop_path", "p") else name
    return [name, *[f"{own}_{name}"] * bool(own)]


def _branch_name(branch: Slot) -> str:
    """The name of the container that it was, or what the names in it start with."""
    if not branch.children:
        return "x"
    names = [slot.layer.name for slot in branch.children if slot.layer.name and slot.layer.weights]
    shared = takewhile(lambda words: len(set(words)) == 1, zip(*(name.split("_") for name in names), strict=False))
    name = branch.layer.name or "_".join(words[0] for words in shared)
    return name and legal_name(name)


def _nested(arguments: dict[str, Any]) -> dict[str, Any]:
    """Fields with the parts that were handled by themselves, under names with dots, back in their places."""

    def number(mark: re.Match[str]) -> str:
        value = value_text(arguments[mark[1]])
        return f"({value})" if " " in value else value

    fields: dict[str, Any] = {}
    for key, value in arguments.items():
        *outer, last = key.split(".")
        if key.startswith(("let.", "result")):
            value = re.sub(r"\{(number\.\d+)\}", number, value)
        elif last.isdigit():
            value, last = (*reduce(lambda own, part: own.get(part, {}), outer, fields), value), outer.pop()
        reduce(lambda own, part: own.setdefault(part, {}), outer, fields)[last] = value
    fields.pop("number", None)
    return fields


def _short(mapping: dict[str, Any], keep: bool = False) -> Any:
    """`relu` for `{relu: {}}`, and `linear: 10` for `linear: {out: 10}`. With `keep`, it stays this very mapping."""
    for key, fields in mapping.items():
        declared = list(STANDARD.get(key) or (OPS[key].model_fields if key in OPS and key != "slice" else ()))
        if declared and list(fields) == declared[:1]:
            mapping[key] = next(iter(fields.values()))
    return next(iter(mapping)) if not keep and list(mapping.values()) == [{}] else mapping
