"""Turns a row of an Ultralytics model into one of our layers.

`[-1, 3, C2f, [128, True]]` at the scale n becomes `c2f: {out: 32, shortcut: true}`: the arguments get names, the
channels are scaled, and the repeats become the block's `depth`. Fields that have the block's default are left out.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from archspec.diagnostics import ArchspecError, argument, closest, error, quoted
from archspec.importers.ultralytics.config import Config, Row, literal

Layer = dict[str, Any]
Fields = dict[str, Any]

HEADS = ("Detect", "v10Detect")
ACTIVATIONS = {
    "SiLU": "silu", "ReLU": "relu", "ReLU6": "relu6", "LeakyReLU": "leaky_relu", "Hardswish": "hardswish",
    "Mish": "mish", "GELU": "gelu", "ELU": "elu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Identity": "identity",
}  # fmt: skip

_OTHER_HEADS = re.compile(r"Segment|Pose|OBB|Classify|Depth|RTDETR|World|YOLOE")
_ACTIVATION_CALL = re.compile(r"(?:torch\.)?nn\.(\w+)\(\s*([\d.e-]*)[\s,]*(?:inplace\s*=\s*\w+)?\s*\)")
_WITH_SEPARABLE_HEAD = ("C3k2", "A2C2f", "C2fCIB", "v10Detect")  # One of these gives a model YOLO11's head.
_UNUSED = "unused"  # An argument that has no effect in Ultralytics either.


@dataclass(frozen=True)
class Module:
    """Our block or op for a module. A row's repeats become the `depth` if that is its second argument."""

    block: str
    arguments: str  # Our names for them, in the order of the module's constructor.
    preset: Mapping[str, Any] = field(default_factory=dict)  # Where the module's defaults are not the block's.


MODULES = {
    "Conv": Module("conv_bn", "out kernel stride padding groups dilation act", {"kernel": 1}),
    "DWConv": Module("conv_bn", "out kernel stride dilation act", {"kernel": 1}),
    "GhostConv": Module("ghost_conv", "out kernel stride groups act"),
    "Focus": Module("focus", "out kernel stride"),
    "Bottleneck": Module("bottleneck", "out shortcut groups kernels expansion"),
    "GhostBottleneck": Module("ghost_bottleneck", "out kernel stride"),
    "C2": Module("c2", "out depth shortcut groups expansion"),
    "C2f": Module("c2f", "out depth shortcut groups expansion"),
    "C3": Module("c3", "out depth shortcut groups expansion"),
    "C3Ghost": Module("c3_ghost", f"out depth {_UNUSED} {_UNUSED} expansion"),
    "C3k2": Module("c3k2", "out depth nested expansion attend groups shortcut"),
    "C2fCIB": Module("c2f_cib", f"out depth shortcut large_kernel {_UNUSED} expansion"),
    "A2C2f": Module("a2c2f", "out depth attend areas residual mlp_ratio expansion groups shortcut"),
    "C2PSA": Module("c2psa", "out depth expansion"),
    "PSA": Module("c2psa", "out expansion"),
    "SPP": Module("spp_parallel", "out kernels"),
    "SPPF": Module("sppf", "out kernel pools shortcut"),
    "SPPELAN": Module("sppf", "out hidden kernel"),
    "RepNCSPELAN4": Module("elan", "out hidden unit_width depth"),
    "ELAN1": Module("elan", "out hidden unit_width", {"depth": 0}),
    "AConv": Module("aconv", "out"),
    "ADown": Module("adown", "out"),
    "SCDown": Module("scdown", "out kernel stride"),
    "CBLinear": Module("conv", "parts kernel stride", {"kernel": 1}),
    "nn.ConvTranspose2d": Module("conv_transpose", "out kernel stride padding"),
    "nn.Upsample": Module("upsample", "size scale mode"),
    "nn.MaxPool2d": Module("max_pool", "kernel stride padding"),
    "nn.AvgPool2d": Module("avg_pool", "kernel stride padding"),
    "nn.ZeroPad2d": Module("pad", "amount"),
    "nn.BatchNorm2d": Module("batch_norm", ""),
    **{f"nn.{name}": Module(op, "") for name, op in ACTIVATIONS.items()},
}


class Translator:
    """`blocks` has the params of the blocks that the user supplied. `notes` grows as rows are translated."""

    def __init__(self, config: Config, blocks: Mapping[str, Sequence[str]]) -> None:
        self.config, self.blocks = config, blocks
        self.notes: dict[str, None] = {}

    def layers(self, row: Row, names: Mapping[int, str], previous: int, overrides: Fields) -> list[Layer]:
        """`names` are those of the rows, `previous` is the row that ran last, and `overrides` beat the row's fields."""
        branches = ["identity" if source == previous else {"from": names[source]} for source in row.sources]
        try:
            if row.module in HEADS:
                levels: Layer = {"name": "levels", "bundle": [{"from": names[source]} for source in row.sources]}
                head: Layer = {"detect": self._head_fields(row) | overrides}
                return [levels, head] if len(row.sources) > 1 else [{"from": names[row.sources[0]], **head}]
            if row.module == "Concat" and row.arguments in ((), (1,)):
                return [{"concat": branches}]
            if row.module == "CBFuse":
                return [{"add": [*self._fused_parts(row, names), branches[-1]]}]
            call = self._call(row, overrides)
        except (TypeError, ValueError, LookupError):
            raise error(row.position, f"these arguments do not fit {quoted(row.module)}") from None
        if len(row.sources) == 1:
            return [call if row.sources == (previous,) else {"from": names[row.sources[0]], **call}]
        if row.module not in self.blocks:
            raise error(row.position, f"{quoted(row.module)} reads one row, not {len(row.sources)}")
        return [{"layers": [{"bundle": branches}, call]}]

    def _call(self, row: Row, overrides: Fields) -> Layer:
        module, arguments, repeats = self._module(row), list(row.arguments), row.repeats
        names = module.arguments.split()
        if names[1:2] == ["depth"]:
            arguments.insert(1, repeats)
            repeats = 1
        if len(arguments) > len(names):
            if row.module not in self.blocks:
                raise error(row.position, f"{quoted(row.module)} has more arguments here than archspec knows of")
            self.notes[f"the block {quoted(row.module)} has fewer params than its rows have arguments"] = None
        given = {name: value for name, value in zip(names, arguments, strict=False) if value is not None}
        fields = given | {name: value for name, value in module.preset.items() if name not in given}
        fields.pop(_UNUSED, None)
        if "out" in fields:
            fields["out"] = self.config.scaled_width(fields["out"])
        if row.module not in self.blocks:
            fields = self._adjusted(row.module, fields) | overrides
        call: Layer = {module.block: fields["out"] if list(fields) == ["out"] == names[:1] else fields}
        return call | {"repeat": repeats} if repeats > 1 else call

    def _module(self, row: Row) -> Module:
        if row.module in self.blocks:
            return Module(row.module, " ".join(self.blocks[row.module]))
        if row.module not in MODULES:
            raise _unknown_module(row)
        return MODULES[row.module]

    def _adjusted(self, module: str, fields: Fields) -> Fields:
        """With what a module's constructor or the scale adds to its arguments."""
        if fields.get("act") is True:
            del fields["act"]
        elif "act" in fields:
            fields["act"] = "identity"
        match module:
            case "Conv" | "DWConv":
                fields = _convolution(fields, depthwise=module == "DWConv")
            case "C3k2" if self.config.scale in ("m", "l", "x"):
                fields["nested"] = True
            case "A2C2f" if self.config.scale in ("l", "x"):
                fields |= {"residual": True, "mlp_ratio": 1.2}
            case "SPPF" if "pools" in fields:
                fields["hidden_act"] = "identity"
            case "CBLinear":
                fields = {"out": sum(fields.pop("parts")), **fields, "padding": "same"}
            case "nn.ZeroPad2d" if not isinstance(fields["amount"], int):
                left, right, top, bottom = fields["amount"]
                fields["amount"] = [[top, bottom], [left, right]]
        return _without_defaults(fields)

    def _head_fields(self, row: Row) -> Fields:
        settings, fields = self.config.settings, Fields(classes="$classes")
        if row.arguments[:1] != (settings.classes,):
            fields["classes"] = row.arguments[0]
        if row.module == "Detect" and settings.reg_max != 16:
            fields["bins"] = settings.reg_max
        if any(each.module in _WITH_SEPARABLE_HEAD for each in self.config.rows):
            fields["separable"] = True
        if settings.end2end or row.module == "v10Detect":
            fields["nms_free"] = True
        return fields

    def _fused_parts(self, row: Row, names: Mapping[int, str]) -> list[list[Layer]]:
        """YOLOv9 adds one part of each CBLinear's channels to its last source, at that one's size."""
        *sources, last = row.sources
        branches: list[list[Layer]] = []
        for source, part in zip(sources, row.arguments[0], strict=True):
            widths = self.config.rows[source].arguments[0]
            start = sum(widths[:part])
            cut = {"from": names[source], "slice": {"start": start, "stop": start + widths[part]}}
            branches.append([cut, {"upsample": {"like": names[last]}}])
        return branches


def _convolution(fields: Fields, depthwise: bool) -> Fields:
    if depthwise:
        fields["groups"] = f"gcd($channels, {fields['out']})"
    if isinstance(kernel := fields["kernel"], int) and kernel % 2 == 0:
        # `same` would put the odd pixel at the end, where Ultralytics pads both sides alike.
        fields.setdefault("padding", (fields.get("dilation", 1) * (kernel - 1) + 1) // 2)
    return fields


def _without_defaults(fields: Fields) -> Fields:
    """Only the defaults that all blocks share. A pool's stride is not among them."""
    defaults = {"depth": 1, "groups": 1, "dilation": 1, "mode": "nearest", "nested": False, "areas": -1}
    return {name: value for name, value in fields.items() if name not in defaults or value != defaults[name]}


def activation(config: Config) -> str | Layer:
    """The layer for a text such as `nn.LeakyReLU(0.1)`."""
    written = config.settings.activation or "nn.SiLU()"
    call = _ACTIVATION_CALL.fullmatch(written.strip())
    if not call or call[1] not in ACTIVATIONS:
        raise error(config.position, f"unknown activation {quoted(written)}", f"known are {', '.join(ACTIVATIONS)}")
    return {ACTIVATIONS[call[1]]: literal(call[2])} if call[2] else ACTIVATIONS[call[1]]


def _unknown_module(row: Row) -> ArchspecError:
    name = row.module
    if _OTHER_HEADS.match(name):
        return error(
            row.position, f"{quoted(name)} is not a head that archspec imports", "it takes Detect and v10Detect"
        )
    likely = closest(name, [*MODULES, *HEADS, "Concat"])
    guess = f"did you mean `{likely}`? If not, " if likely else ""
    hint = (
        f"{guess}write its layers as a block in a file, as in `blocks: {{{name}: {{layers: [cbam]}}}}`, and pass that "
        f"file with {argument('patches')}. The row's arguments fill the block's `params` in order, and one called "
        "`out` is scaled like all channels."
    )
    return error(row.position, f"unknown module {quoted(name)}", hint)
