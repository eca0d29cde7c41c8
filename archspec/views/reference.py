"""The documentation of each op, block and construct, for `archspec show` and for an editor."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

from archspec.diagnostics import printable
from archspec.language.spec.keywords import BUILTIN, CONSTRUCTS
from archspec.language.spec.names import is_free_for_blocks
from archspec.language.spec.signatures import option_words, written_fields
from archspec.language.spec.standard import standard_blocks
from archspec.language.spec.syntax import Block, Call, Constant, Layer, Value, is_required
from archspec.language.spec.writer import value_text
from archspec.ops import OPS
from archspec.ops.base import Op
from archspec.ops.fields import Fields, show
from archspec.recipe import Recipe

_WIDTH = 110
# A usual value for each field that some op or standard block needs.
_SAMPLES = {
    "out": "64",
    "kernel": "3",
    "size": "5",
    "groups": "4",
    "heads": "4",
    "window": "[8, 8]",
    "count": "1000",
    "classes": "80",
    "p": "0.1",
    "amount": "1",
    "like": "input",
    "shape": "[16, 16, 16]",
    "result": "x * sigmoid(x)",
    "pattern": "c h w -> c (h w)",
}
# For the ops that need one of several fields, though none of them is required.
_EXAMPLES = {
    "upsample": "upsample: {scale: 2, mode: bilinear}",
    "slice": "slice: {start: 0, stop: 16}",
    "scale": "scale: {by: 0.1, learn: true}",
}


class Field(NamedTuple):
    default: str | None  # None if it is required, and empty if it can be left out but has no plain default.
    description: str = ""
    words: tuple[str, ...] = ()  # Those that it takes, such as `same`.
    takes_layer: bool = False

    @property
    def summary(self) -> str:
        sentences = [self.description]
        words = [f"`{word}`" for word in self.words if word not in ("true", "false")]
        if not all(word in self.description for word in words):
            sentences.append(f"Choices: {', '.join(words)}.")
        if self.default is None:
            sentences.append("Required.")
        elif self.default:
            sentences.append(f"Default: `{self.default}`.")
        return " ".join(filter(None, sentences)) or "Optional."


class ReferenceEntry(NamedTuple):
    name: str
    kind: str
    description: str
    fields: Mapping[str, Field]
    example: str


def find_entry(key: str, blocks: Mapping[str, Block]) -> ReferenceEntry | None:
    """The entry of what a key means among these blocks. That of `train` has the recipe's fields."""
    if key in blocks and is_free_for_blocks(key):
        block = blocks[key]
        fields = {name: _param(name, entry.value) for name, entry in block.params.items()}
        kind = "standard block" if block.standard else "block"
        return ReferenceEntry(key, kind, block.description.strip(), fields, _example(key, fields))
    key = key.lower().removeprefix(BUILTIN)
    if key in OPS:
        fields = _fields(written_fields(OPS[key]))
        return ReferenceEntry(key, "op", summary_of(OPS[key]), fields, _EXAMPLES.get(key) or _example(key, fields))
    if key in CONSTRUCTS:
        construct = CONSTRUCTS[key]
        fields = {**_fields(construct.fields), "layers": Field(None, "Its layers.")} if construct.fields else {}
        return ReferenceEntry(key, "construct", construct.description, fields, construct.example)
    if key == "train":
        return ReferenceEntry(key, "recipe", "How the network is trained.", _fields(Recipe), "train: {epochs: 30}")
    return None


def summary_of(op: type[Op]) -> str:
    return " ".join((inspect.getdoc(op) or "").split())


def _fields(model: type[Fields]) -> dict[str, Field]:
    fields = {}
    for name, field in model.model_fields.items():
        default = None
        if not field.is_required():
            default = "" if field.default in (None, (), {}) else show(field.default)
        words = option_words(model, name)
        if field.annotation in (bool, bool | None):
            words = ("true", "false")
        fields[name] = Field(default, field.description or "", words)
    return fields


def _param(name: str, value: Value) -> Field:
    """A block declares no types, so its default and its name tell what a param takes."""
    if is_required(value):
        return Field(None)
    default = value.value if isinstance(value, Constant) else None
    words: tuple[str, ...] = ()
    if isinstance(default, bool):
        words = ("true", "false")
    elif name in OPS["conv"].model_fields:
        words = option_words(OPS["conv"], name)
    takes_layer = default in OPS or default in standard_blocks() or isinstance(value, Layer | Call)
    return Field(value_text(value), words=words, takes_layer=takes_layer)


def _example(key: str, fields: Mapping[str, Field]) -> str:
    """With the fields that are required, or else with the first at its default."""
    given = {name: _SAMPLES.get(name, "...") for name, field in fields.items() if field.default is None}
    if not given:
        plain = ((name, field.default) for name, field in fields.items() if field.default and "$" not in field.default)
        given = dict(list(plain)[:1])
    arguments = ", ".join(f"{name}: {value}" for name, value in given.items())
    return f"{key}: {{{arguments}}}" if given else key


def markdown(entry: ReferenceEntry) -> str:
    fields = "\n".join(f"- `{name}`: {field.summary}" for name, field in entry.fields.items())
    parts = [f"`{entry.name}` ({entry.kind})", entry.description, fields, f"```yaml\n- {entry.example}\n```"]
    return "\n\n".join(filter(None, parts))


def entry_text(entry: ReferenceEntry) -> str:
    lines = textwrap.wrap(f"{entry.name} ({entry.kind}): {printable(entry.description)}", _WIDTH)
    if entry.fields:
        lines += ["", "Fields:", *_columns({name: field.summary for name, field in entry.fields.items()})]
    return "\n".join([*lines, "", "Example:", f"  - {entry.example}"]) + "\n"


def index_text() -> str:
    """Every op, standard block and construct, with the first sentence of its description."""
    sections = {
        "Ops": {key: summary_of(op) for key, op in OPS.items()},
        "Standard blocks": {name: block.description for name, block in standard_blocks().items()},
        "Constructs": {key: construct.description for key, construct in CONSTRUCTS.items()},
    }
    lines = []
    for title, descriptions in sections.items():
        firsts = {name: text.partition(". ")[0].strip().removesuffix(".") for name, text in descriptions.items()}
        lines += [f"{title}:", *_columns(firsts), ""]
    return "\n".join([*lines, "`archspec show NAME` gives the fields of one, and `archspec list` the bundled specs.\n"])


def _columns(texts: Mapping[str, str]) -> list[str]:
    width = max(map(len, texts)) + 4
    lines = []
    for name, text in texts.items():
        first = f"  {name}".ljust(width)
        lines += textwrap.wrap(text, _WIDTH, initial_indent=first, subsequent_indent=" " * width) or [first.rstrip()]
    return lines
