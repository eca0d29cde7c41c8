"""What layers, blocks, inputs and params may be called, and the names that unnamed layers get."""

import difflib
import keyword
import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

from archspec.diagnostics import Position, correction, error, quoted
from archspec.language.spec import typos
from archspec.language.spec.keywords import CONSTRUCTS, LOOP_VARIABLES, MODIFIERS, SHAPE_VARIABLES
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Layer
from archspec.ops import ORIGINAL_OPS

# Listed here because checking never imports torch. A test holds the list to torch's own.
MODULE_ATTRIBUTES = frozenset(
    """
    T_destination add_module add_submodule apply bfloat16 buffers call_super_init children code compile cpu cuda
    delete_all_unused_submodules delete_submodule double dump_patches eval extra_repr float forward get_buffer
    get_extra_state get_parameter get_submodule graph half ipu load_state_dict meta modules mtia named_buffers
    named_children named_modules named_parameters parameters print_readable recompile register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook
    register_module register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule shape_env share_memory state_dict to to_empty to_folder train training type xpu
    zero_grad
    """.split()  # noqa: SIM905
)
RESERVED = {
    **dict.fromkeys(MODULE_ATTRIBUTES, "an attribute of torch modules"),
    **dict.fromkeys(keyword.kwlist, "a Python keyword"),
    "self": "the module itself in the generated code",
    **dict.fromkeys((*MODIFIERS, "layers", "input", "part", "previous"), "a word of the language"),
}
# An input's name becomes an argument of `forward`, whose code uses these.
_RESERVED_FOR_INPUTS = ("torch", "getattr")
_DIGITS = re.compile(r"\d+")
_LAST_LETTER = re.compile(r"(?<=_).$")


def check_name(name: str, position: Position) -> str:
    """The name of a layer or branch, which must serve as a module's attribute and as a part of a path."""
    if typo := typos.foreign_character(name, position):
        raise typo
    if name in RESERVED:
        raise error(position, f"`{name}` cannot be a name: it is {RESERVED[name]}", _try(name, f"{name}_layer"))
    if not re.fullmatch(r"[A-Za-z0-9]\w*", name) or name.isdigit():
        cleaned = re.sub(r"\W+", "_", name).strip("_")[:40]
        better = cleaned if cleaned and not cleaned.isdigit() and cleaned not in RESERVED else f"layer{cleaned}"
        rule = "a name is letters, digits and `_`, not all digits and not starting with `_`"
        raise error(position, f"{quoted(name)} cannot be a name: {rule}", _try(name, better))
    return name


def _try(name: str, better: str) -> str:
    return correction(name, better, f"try `{better}`")


def is_free_for_blocks(name: str) -> bool:
    """A block beats every op and construct that was added after the first release, so that none breaks a spec."""
    construct = CONSTRUCTS.get(name.lower())
    return name.lower() not in ORIGINAL_OPS and not (construct and construct.is_original)


def check_block_name(name: str, position: Position) -> None:
    check_name(name, position)
    if not is_free_for_blocks(name):
        raise error(position, f"`{name}` is built in, so a block cannot have that name", _try(name, f"{name}_block"))


def check_input_name(name: str, position: Position) -> None:
    check_name(name, position)
    if name[0].isdigit() or name in _RESERVED_FOR_INPUTS:
        raise error(position, f"`{name}` cannot name an argument of `forward`", _try(name, f"input_{name}"))


def check_variable_name(name: str, position: Position) -> None:
    if name in LOOP_VARIABLES or name in SHAPE_VARIABLES:
        better = {"channels": "width", "size": "resolution"}.get(name, f"my_{name}")
        hint = f"choose another name, such as `{better}`"
        raise error(position, f"`${name}` is built in and cannot be declared", hint)
    if not re.fullmatch(r"[A-Za-z]\w*", name):
        hint = "declare it without the `$`" if name.startswith("$") else "write `name: value`, with a space"
        raise error(position, f"{quoted(name)} cannot name a param: use letters, digits and `_`, a letter first", hint)


def is_typo(name: str, other: str) -> bool:
    """Relatives, such as `block35` and `block17` or `stage_a` and `stage_b`, differ in their digits or last letter."""
    for mark in (_DIGITS, _LAST_LETTER):
        if mark.findall(name) != mark.findall(other):
            return False
    likeness = difflib.SequenceMatcher(None, name.lower(), other.lower()).ratio()
    return abs(len(name) - len(other)) <= 1 and likeness >= 0.8


def name_layers(
    layers: Iterable[Layer], report: Report, siblings: Iterable[Layer] = (), avoided: Container[str] = ()
) -> tuple[Layer, ...]:
    """Number the unnamed layers of a list (`conv`, `conv_2`), round the names that are written, taken or `avoided`."""
    layers = tuple(layers)
    taken = {layer.name for layer in siblings}
    for layer in layers:
        if layer.named and layer.name in taken:
            report.error(layer.position, f"two layers of this list are named `{layer.name}`")
        elif layer.named:
            taken.add(layer.name)
    namer = Namer(taken, avoided)
    return tuple(layer if layer.named else namer.name(layer) for layer in layers)


class Namer:
    """Gives out the free names of one list."""

    def __init__(self, taken: set[str], avoided: Container[str] = ()) -> None:
        self.taken, self.avoided = taken, avoided
        self.counts: Counter[str] = Counter()

    def name(self, layer: Layer) -> Layer:
        name = layer.name
        while name in self.taken or name in self.avoided or name in RESERVED:
            self.counts[layer.name] += 1
            name = f"{layer.name}_{self.counts[layer.name] + 1}"
        self.taken.add(name)
        return layer if name == layer.name else replace(layer, name=name)
