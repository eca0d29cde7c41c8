"""An ONNX file in the place of a spec."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from archspec.api.network import File, ImportedNetwork, Network
from archspec.importers.onnx.outline import InputShapes, outline_onnx
from archspec.language.expand import Expansion, load_text
from archspec.language.spec.loader import InputOverride

if TYPE_CHECKING:
    from archspec.importers.pipeline import Imported


def load_onnx(
    path: Path, params: Mapping[str, object] | None, input: InputOverride | None, patches: Sequence[File]
) -> Network:
    """With params or patches it is another network, which has no weights."""
    shapes: InputShapes = None
    if isinstance(input, Mapping):
        shapes = {name: _shape(shape) for name, shape in input.items()} or None
    elif input:
        shapes = _shape(input)
    if params or patches:
        return Network(load_text(_import(path, shapes).text, params, patches=patches))
    return OnnxNetwork(path, shapes)


def _import(path: Path, shapes: InputShapes) -> Imported:
    from archspec.importers.onnx.pipeline import import_onnx  # Here, because it needs torch.

    return import_onnx(path, shapes)


def _shape(shape: Sequence[int] | str) -> tuple[int, ...]:
    """Read as a spec's `input` is, with the same errors."""
    return load_text("{input: [1], layers: [identity]}", input=shape).graph.inputs[0].shape


class OnnxNetwork(ImportedNetwork):
    """Tables and diagrams come from the nodes alone. All else first imports the weights, with every check."""

    _outline: Expansion
    _source: tuple[Path, InputShapes]

    def __init__(self, path: Path, input: InputShapes) -> None:
        vars(self).update(_outline=outline_onnx(path, input), _source=(path.absolute(), input))

    @cached_property
    def imported(self) -> Imported:
        return _import(*self._source)

    @property
    def expansion(self) -> Expansion:
        return self.imported.expansion

    @property
    def outline(self) -> Expansion:
        return self._outline
