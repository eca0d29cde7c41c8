"""The weights file: safetensors, with the spec that the weights belong to in its metadata."""

import base64
import binascii
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO

import safetensors
import safetensors.torch
import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from archspec.analysis.detector import find_detector
from archspec.data.preprocessing import Preprocessing
from archspec.data.record import Seen
from archspec.diagnostics import ArchspecError, SpecError, quoted, validation_reason
from archspec.files import replacing
from archspec.graph.graph import Graph, Node
from archspec.language.expand import Expansion, load_text
from archspec.language.spec.sources import SUFFIXES
from archspec.ops.base import Shape, show_shape
from archspec.tasks.record import TaskRecord

FORMAT = "archspec-weights"
FORMAT_VERSION = 1

_CONVERT = (
    "make one with `archspec weights SPEC --from timm:NAME --checkpoint {path} -o FILE`, or for a state dict with "
    "the spec's own keys, load it into `net.compile()` and call `net.save_weights`"
)


@dataclass(frozen=True, eq=False)
class WeightsFile:
    """What a weights file holds."""

    path: Path
    state: dict[str, Tensor] = field(repr=False)
    spec: str = field(repr=False)
    preprocessing: Preprocessing | None
    classes: tuple[str, ...] | None = field(repr=False)
    task: TaskRecord | None = None
    seen: Seen | None = field(default=None, repr=False)  # So that a copy outside its run scores none of them either.

    @cached_property
    def graph(self) -> Graph:
        """The network that the weights were saved from."""
        try:
            graph = load_text(self.spec, stored=True).graph
        except SpecError as failure:
            reason = failure.diagnostics[0].message
            raise ArchspecError(f"{self.path} is damaged: the spec in it does not load: {reason}") from None
        if fault := misfit(self.state, graph) or _misfit_at_ends(graph, self.preprocessing, self.classes):
            raise ArchspecError(f"{self.path} is damaged: it does not fit the spec in it: {fault}")
        return graph


def tensor_shapes(graph: Graph, node: Node) -> dict[str, Shape]:
    """The tensors that a node owns, by the last part of their `state_dict` keys."""
    return {name: stored.shape for name, stored in graph.stored(node).items()} if node.shares is None else {}


def layers_with_weights(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if tensor_shapes(graph, node)]


def misfit(state: Mapping[str, Tensor], graph: Graph) -> str | None:
    """The first reason why `state` is not the `state_dict` of `graph`."""
    shapes = {f"{node.path}.{key}": shape for node in graph.nodes for key, shape in tensor_shapes(graph, node).items()}
    for key, shape in shapes.items():
        if key not in state:
            return f"`{key}` is missing"
        if tuple(state[key].shape) != shape:
            return f"`{key}` is {show_shape(tuple(state[key].shape))}, not {show_shape(shape)}"
    return next((f"{quoted(key)} belongs to no layer" for key in state if key not in shapes), None)


def _misfit_at_ends(graph: Graph, preprocessing: Preprocessing | None, classes: Sequence[str] | None) -> str | None:
    input, output = graph.inputs[0].shape, graph.nodes[graph.outputs[0].node].shape
    if preprocessing is not None and preprocessing.channels != input[0]:
        return f"the preprocessing is for {preprocessing.channels} channels, but the input is {show_shape(input)}"
    if preprocessing is not None and preprocessing.size is not None and len(input) != 3:
        return f"the preprocessing is for images, but the input is {show_shape(input)}"
    detector = find_detector(graph)
    scores = detector.classes if detector else output[0]
    if classes is not None and len(classes) != scores and (len(classes), scores) != (2, 1):
        return f"{len(classes)} class names do not fit {scores} outputs"
    return None


def save_weights(
    path: Path | str,
    state: Mapping[str, Tensor],
    expansion: Expansion,
    preprocessing: Preprocessing | None = None,
    classes: Sequence[str] | None = None,
    task: TaskRecord | None = None,
    force: bool = False,
    seen: Seen | None = None,
) -> None:
    """Write the whole `state_dict` of a module that was compiled from `expansion`."""
    graph = expansion.graph
    if (suffix := Path(path).suffix.lower()) in (*SUFFIXES, ".py", ".pth"):
        raise ArchspecError(f"cannot write {path}: weights are no {suffix} file; end the name in .safetensors")
    if reason := misfit(state, graph):
        raise ArchspecError(f"cannot write {path}: these are not the weights of {graph.name}: {reason}")
    if reason := _misfit_at_ends(graph, preprocessing, classes):
        raise ArchspecError(f"cannot write {path}: {reason}")
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "spec": expansion.text()}
    if preprocessing is not None:
        metadata["preprocessing"] = preprocessing.model_dump_json()
    if classes is not None:
        metadata["classes"] = json.dumps([str(name) for name in classes])
    if task is not None:
        metadata["task"] = task.model_dump_json()
    if seen is not None:
        metadata["samples"] = base64.b64encode(seen.to_bytes()).decode()
    with replacing(Path(path), force, receipt=False) as temporary, temporary.open("wb") as stream:
        _write_safetensors(stream, state, metadata)


def _write_safetensors(stream: BinaryIO, state: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """One tensor at a time. The library's `save` holds three copies of all, and orders the metadata at random."""
    keys = sorted(state, key=lambda key: (-state[key].element_size(), key))  # This aligns each tensor.
    entries: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for key in keys:
        tensor, end = state[key], start + state[key].nbytes
        entries[key] = {"dtype": _type_name(tensor.dtype), "shape": list(tensor.shape), "data_offsets": [start, end]}
        start = end
    header = json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    stream.writelines([len(header).to_bytes(8, "little"), header])
    for key in keys:
        values = state[key].detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        stream.write(values.view(-1).view(torch.uint8).numpy().data)


@cache
def _type_name(dtype: torch.dtype) -> str:
    """As the library writes it, such as `F32`."""
    file = safetensors.torch.save({"empty": torch.zeros(0, dtype=dtype, device="cpu")})
    return str(json.loads(file[8:])["empty"]["dtype"])


def open_weights(path: Path | str) -> WeightsFile:
    """Read a weights file. Nothing in it can run code."""
    path = Path(path)
    try:
        with path.open("rb") as stream:
            start = stream.read(9)
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            # Copies, since Windows cannot replace a file that is still mapped.
            state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (it is not a dict)
    except OSError as failure:
        raise ArchspecError(f"cannot read {path}: {failure.strerror or failure}") from None
    except safetensors.SafetensorError:
        if len(start) < 9 or start.endswith(b"{"):  # The header's length, then its JSON.
            raise ArchspecError(f"{path} is cut short or damaged; copy or write it again") from None
        hint = _CONVERT.format(path=path)
        raise ArchspecError(f"{path} is not a safetensors file; if it is a PyTorch checkpoint, {hint}") from None
    try:
        preprocessing = TypeAdapter[Preprocessing | None](Preprocessing | None)
        classes = TypeAdapter[tuple[str, ...] | None](tuple[str, ...] | None)
        return WeightsFile(
            path,
            state,
            metadata.get("spec", ""),
            preprocessing.validate_json(metadata.get("preprocessing", "null")),
            classes.validate_json(metadata.get("classes", "null")),
            TypeAdapter[TaskRecord | None](TaskRecord | None).validate_json(metadata.get("task", "null")),
            Seen.from_bytes(base64.b64decode(metadata["samples"])) if "samples" in metadata else None,
        )
    except (binascii.Error, ArchspecError):
        raise ArchspecError(f"{path} is damaged: its list of training samples cannot be read") from None
    except ValidationError as failure:
        reason = validation_reason(failure.errors()[0]["msg"])
        raise ArchspecError(
            f"{path} is damaged: its task, preprocessing or class names cannot be read: {reason}"
        ) from None


def is_weights_file(path: Path) -> bool:
    """Whether archspec wrote this file as weights. Only its header is read."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            return bool((file.metadata() or {}).get("format") == FORMAT)
    except (OSError, safetensors.SafetensorError):
        return False


def _check_format(path: Path, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ArchspecError(
            f"{path} is not an archspec weights file, as it holds no spec; {_CONVERT.format(path=path)}"
        )
    if (version := metadata.get("format_version", "")) != str(FORMAT_VERSION):
        raise ArchspecError(
            f"{path} has weights format {quoted(version)}, but this archspec reads {FORMAT_VERSION}; upgrade archspec"
        )
