"""From a file, a text or a PyTorch model to a `Network`, and from a run or a weights file to a `Model`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archspec.api.network import File, ImportedNetwork, Network
from archspec.diagnostics import ArchspecError, SpecError, argument
from archspec.files import is_run
from archspec.language.expand import load_file, load_text
from archspec.language.spec.limits import PARAMETERS
from archspec.language.spec.loader import InputOverride
from archspec.language.spec.sources import bundled_specs
from archspec.ops.base import show_shape
from archspec.variants.variant import Variant

if TYPE_CHECKING:
    import torch

    from archspec.api.model import Model
    from archspec.training.runs import Run
    from archspec.weights import WeightsFile

Spec = File | Network


def load(
    spec: File,
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
) -> Network:
    """Load a spec file, a bundled spec by its name, or an ONNX file. Raises SpecError if a spec has mistakes."""
    if is_onnx(spec):
        from archspec.api.onnx_network import load_onnx  # Here, because it needs torch and the `onnx` extra.

        return load_onnx(Path(spec), params, input, patches)
    return Network(load_file(spec, params, input, patches), patches=tuple(patches))


def loads(
    text: str,
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
) -> Network:
    """Load a spec from its text. A path in `extends` starts from the current folder."""
    return Network(load_text(text, params, input, patches=patches), patches=tuple(patches))


def from_module(model: torch.nn.Module, input: Any, name: str = "") -> ImportedNetwork:
    """Write a PyTorch model as a spec that is checked to equal it.

    `input` is a sample's shape, an example batch, or a mapping of the inputs' names to either.
    """
    from archspec.importers.pipeline import import_module

    imported = import_module(model, input, name)
    return ImportedNetwork(imported.expansion, imported)


def import_model(
    source: File,
    input: Any = None,
    arguments: Mapping[str, object] | None = None,
    *,
    pretrained: bool = False,
    checkpoint: File | None = None,
    transform_input: bool = True,
    patches: Sequence[File] = (),
) -> ImportedNetwork:
    """As `from_module`, for `timm:NAME`, `torchvision:NAME`, `hf:NAME`, `FILE.onnx`, or `FILE.py:CLASS`.

    The last runs that file. It also takes Ultralytics' `FILE.yaml` and `FILE.pt`, for whose unknown modules `patches`
    hold blocks.
    """
    from archspec.importers.sources import ModelSource, import_source

    stored = None if checkpoint is None else Path(checkpoint)
    model = ModelSource(str(source), arguments or {}, stored, transform_input, list(map(Path, patches)))
    imported = import_source(model, input, pretrained)
    return ImportedNetwork(imported.expansion, imported)


def open_model(
    source: Spec,
    weights: File | None = None,
    *,
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
    partial: bool = False,
    last: bool = False,
    device: str | torch.device | None = None,
    max_parameters: int | None = PARAMETERS,
) -> Model:
    """Open a run folder or a weights file, or a spec with its `weights`. Of a run it takes the best, or the `last`."""
    if weights is None and partial:
        raise ArchspecError(f"{argument('partial', True)} needs {argument('weights')}")
    if not isinstance(source, Network):
        source = os.path.expanduser(source)  # noqa: PTH111 (it keeps `./`)
    path, run = _find_weights(source, weights, last)
    if _is_weights_file(source):
        from archspec.weights import open_weights

        network = Network(load_text(open_weights(str(source)).spec, params, input, patches, stored=True))
    elif isinstance(source, Network):
        network = Network(Variant(source.expansion, source.name, params or {}, input, patches).load())
    else:
        network = load(source, params, input, patches)

    from archspec.api.model import fill_model
    from archspec.weights import open_weights

    file, notes = open_weights(path), list[str]()
    if input is None and not partial:
        network = _at_stored_size(network, file, notes)
    return fill_model(network, file, run, device, partial, max_parameters, notes)


def names_weights(source: Spec) -> bool:
    """Whether it is a run folder or a weights file. A bundled spec's name is neither, even beside such a folder."""
    return _is_weights_file(source) or holds_runs(source)


def holds_runs(source: Spec) -> bool:
    # `train lenet5 --out lenet5` is a natural thing to type, but a bundled name means the spec in every command.
    if isinstance(source, Network) or source in bundled_specs():
        return False
    if not os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return False
    from archspec.training.runs import find_runs

    return bool(find_runs(Path(source)))


def _is_weights_file(source: Spec) -> bool:
    return not isinstance(source, Network) and Path(source).suffix.lower() == ".safetensors" and not holds_runs(source)


def _find_weights(source: Spec, weights: File | None, last: bool) -> tuple[Path, Run | None]:
    from archspec.training.runs import find_weights

    if weights is None and not names_weights(source):
        name = as_network(source).name
        folder = f"`./{name}` for the run folder of that name" if is_run(name) else "a run folder in its place"
        raise ArchspecError(f"a spec has no weights: pass {argument('weights')}, or give {folder}")
    place = os.path.expanduser(str(weights or source))  # noqa: PTH111
    if last and not holds_runs(Path(place)):
        raise ArchspecError(f"{argument('last', True)} is for a run folder, and {place} is a file")
    return find_weights(place, "last" if last else "best")


def _at_stored_size(network: Network, file: WeightsFile, notes: list[str]) -> Network:
    """At another size than it was trained at, a classifier can be no better than chance."""
    stored = [node.shape for node in file.graph.inputs]
    written = {node.path: node.shape for node in network.graph.inputs}
    only_sizes_differ = [(shape[0], len(shape)) for shape in stored] == [
        (each[0], len(each)) for each in written.values()
    ]
    if only_sizes_differ and stored != list(written.values()):
        with suppress(SpecError):  # Then it is another network, which loading will say.
            network = loads(network.expansion.text(), input=dict(zip(written, stored, strict=True)))
            sizes = " and ".join(map(show_shape, stored))
            notes.append(f"using the weights' input size, {sizes}; {argument('input')} overrides it")
    return network


def is_onnx(spec: File) -> bool:
    return os.fspath(spec).lower().endswith(".onnx")


def as_network(spec: Spec, input: InputOverride | None = None) -> Network:
    """`input` is for a file, which may need one to load."""
    return spec if isinstance(spec, Network) else load(spec, input=input)


def as_variant(
    spec: Spec,
    input: InputOverride | None,
    patches: Sequence[File],
    taken: Sequence[Variant] = (),
    outline: bool = False,
) -> Variant:
    """Its title is none of those `taken`. With `outline`, an ONNX file's weights are not read."""
    if isinstance(spec, Network):
        twins = [each for each in taken if each.title.partition(" #")[0] == spec.name]
        title = f"{spec.name} #{len(twins) + 1}" if twins else spec.name
        return Variant(spec.outline if outline else spec.expansion, title, input=input, patches=patches)
    if is_onnx(spec):
        network = load(spec, input=input)
        return Variant(network.outline if outline else network.expansion, str(spec), patches=patches)
    return Variant(spec, str(spec), input=input, patches=patches)


def distinct(specs: Spec | Sequence[Spec]) -> list[Spec]:
    if isinstance(specs, str | os.PathLike | Network):
        return [specs]
    if not specs:
        raise ArchspecError("give at least one spec")
    return list({id(spec) if isinstance(spec, Network) else spec: spec for spec in specs}.values())
