"""A spec with the params, input and patches that the user puts on top of it."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archspec.diagnostics import ArchspecError, quoted
from archspec.graph.graph import Graph
from archspec.language.expand import Expansion, load_file, load_text
from archspec.language.spec.loader import InputOverride, load_spec, spec_files
from archspec.language.spec.report import Report
from archspec.language.spec.sources import bundled_patches, bundled_specs, open_spec
from archspec.ops.base import Shape
from archspec.ops.fields import show

INPUT = "input"  # Among params it stands for the input's shape, or for the length of its longest side.

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Variant:
    source: File | Expansion  # A file, a bundled name, or a spec that is loaded already.
    title: str  # What the user called the source.
    params: Mapping[str, object] = field(default_factory=dict)
    input: InputOverride | None = None
    patches: Sequence[File] = ()
    swept: Mapping[str, object] = field(default_factory=dict)  # The overrides that tell it from its siblings.

    @property
    def label(self) -> str:
        return " ".join(f"{name}={as_text(value)}" for name, value in self.swept.items())

    def load(self) -> Expansion:
        if not isinstance(self.source, Expansion):
            return load_file(self.source, self.params, self.input, self.patches)
        if not (self.params or self.input or self.patches):
            return self.source
        return _with_origins(load_text(self.source.text(), self.params, self.input, self.patches), self.source)

    def with_values(self, values: Mapping[str, object], graph: Graph | None = None) -> "Variant":
        """With more params, or another `input`. Its own `graph`, if that is at hand, saves loading it."""
        params = {**self.params, **{name: value for name, value in values.items() if name != INPUT}}
        input = self.input
        if INPUT in values:
            input = _resized(_sizes(values[INPUT]), graph or self.load().graph)
        return replace(self, params=params, input=input, swept={**self.swept, **values})

    def declared(self) -> set[str]:
        """The names of its params, which a file tells even if it needs some of them set to load."""
        if isinstance(self.source, Expansion):
            return set(replace(self, params={}, input=None).load().spec.params)
        file, report = open_spec(self.source), Report()
        with report.raising(file):
            return set(load_spec(file, {}, None, report, self.patches).params)

    def text_for(self, path: Path) -> str:
        """The variant as a spec to store at `path`: a few lines that extend its source, if that is a file."""
        expansion = self.load()
        if isinstance(self.source, Expansion):
            return expansion.text()
        parents = [json.dumps(_name_from(path, parent), ensure_ascii=False) for parent in (self.source, *self.patches)]
        lines = [f"extends: {parents[0]}" if len(parents) == 1 else f"extends: [{', '.join(parents)}]"]
        if self.input is not None:
            shapes = {node.path: list(node.shape) for node in expansion.graph.inputs}
            is_unnamed = list(shapes) == [INPUT]
            lines.append(f"input: {json.dumps(shapes[INPUT] if is_unnamed else shapes)}")
        if self.params:
            lines += ["params:", *(f"  {name}: {text}" for name, text in expansion.spec.overrides.items())]
        return "\n".join(lines) + "\n"


def as_text(value: object) -> str:
    """A value as `--set` takes it."""
    return value if isinstance(value, str) else show(tuple(value) if isinstance(value, list) else value)


def patch_names(patches: Sequence[File]) -> dict[str, str]:
    """Each patch's name in folders and tables: that of its file or, where two files have one name, its path."""
    paths = list(map(str, patches))
    stems = [Path(path).stem for path in paths]
    return {path: stem if stems.count(stem) == 1 else path for path, stem in zip(paths, stems, strict=True)}


def _name_from(child: Path, parent: File) -> str:
    """How the spec at `child` names `parent` in its `extends`."""
    file, folder = spec_files(parent)[0].resolve(), child.resolve().parent
    if child.resolve() in (each.resolve() for each in spec_files(parent)):
        raise ArchspecError(f"the result extends {child}, so it cannot replace it; choose another name")
    bundled = (bundled_specs() | bundled_patches()).get(str(parent))
    if bundled and bundled.resolve() == file:
        return str(parent)
    # On Windows, no relative path leads to another drive.
    return Path(os.path.relpath(file, folder) if file.anchor == folder.anchor else file).as_posix()


def _with_origins(derived: Expansion, original: Expansion) -> Expansion:
    """Gives back what a spec's text does not hold: which params were set, and which file wrote each recipe field."""
    spec, train = derived.spec, dict(derived.spec.train)
    for name, entry in spec.train.items():
        if entry.position.source is spec.position.source:
            train[name] = original.spec.train.get(name, entry)
    return replace(derived, spec=replace(spec, train=train, overrides={**original.spec.overrides, **spec.overrides}))


def _sizes(value: object) -> Shape:
    text = as_text(value)
    if not re.fullmatch(r"[\[(]?\d{1,9}( *[x,] *\d{1,9})*[\])]?", text):
        raise ArchspecError(f"{quoted(text)} is no input size; write it like 224, 224x160 or 3x224x160")
    return tuple(map(int, re.findall(r"\d+", text)))


def _resized(sizes: Shape, graph: Graph) -> InputOverride:
    """`64` is the length of the longest side, `64x48` a size, and `3x64x48` a whole shape.

    Other maps with as many axes as the first input, such as the levels of a pyramid, keep their proportion to it.
    """
    first = graph.inputs[0]
    shapes, sides = {node.path: node.shape for node in graph.inputs}, first.shape[1:]
    if not sides or len(sizes) not in (1, len(sides)):
        shapes[first.path] = sizes
    else:
        if len(sizes) == 1:
            factors = [sizes[0] / max(sides)] * len(sides)
        else:
            factors = [new / old for new, old in zip(sizes, sides, strict=True)]
        shapes = {name: _scaled(shape, factors) for name, shape in shapes.items()}
    return shapes if len(shapes) > 1 else shapes[first.path]


def _scaled(shape: Shape, factors: Sequence[float]) -> Shape:
    if len(shape[1:]) != len(factors):
        return shape
    return shape[0], *(math.ceil(round(side * factor, 6)) for side, factor in zip(shape[1:], factors, strict=True))
