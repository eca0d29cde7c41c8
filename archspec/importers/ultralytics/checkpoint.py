"""Imports an Ultralytics checkpoint, which is a whole pickled model, without running any of it.

Each pickled object arrives as a stand-in that has only its class's name and its attributes. The model's own YAML
gives the spec. Its layers with weights are then paired with the spec's, in the order in which they run, and each pair
must agree in shapes, settings and activation. That also catches a module that somebody has changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from archspec.analysis.detector import find_detector
from archspec.data.preprocessing import letterbox
from archspec.diagnostics import ArchspecError, Position, Source
from archspec.graph.graph import Graph, Node
from archspec.importers.pipeline import Imported
from archspec.importers.ultralytics.config import Config, parse_config
from archspec.importers.ultralytics.modules import ACTIVATIONS, HEADS, MODULES, Fields
from archspec.importers.ultralytics.spec import write_spec
from archspec.ops.base import Shape, show_shape
from archspec.ops.normalization import BatchNorm
from archspec.ops.weighted import Conv
from archspec.tasks.record import TaskRecord
from archspec.weights.checkpoints import StandIn, read_stored

_RUN_FIRST = ("cv1", "m", "attn", "ffn", "qkv", "pe")  # A module's other children run in the order of their making.
_BRANCHES = (("cv2", "cv3"), ("one2one_cv2", "one2one_cv3"))  # Of a head: for boxes and for classes.


@dataclass(frozen=True)
class _StoredLayer:
    path: str
    module: StandIn
    tensors: dict[str, Tensor]
    activation: str | None = None  # The class of the one that follows a norm, where the checkpoint says.


def import_checkpoint(path: Path, input: Shape | None, patches: Sequence[Path]) -> Imported:
    stored = read_stored(path)
    model = (stored.get("ema") or stored.get("model")) if isinstance(stored, dict) else stored
    if not isinstance(model, StandIn) or not isinstance(model.state.get("yaml"), dict):
        hint = "for a state dict, name its model and pass this file as the checkpoint"
        raise ArchspecError(f"{path} holds no Ultralytics model; {hint}")
    try:
        return _import_model(model, stored.get("train_args") if stored is not model else None, path, input, patches)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ArchspecError(f"the model in {path} does not have the modules that its own YAML lists") from None


def _import_model(model: StandIn, training: Any, path: Path, input: Shape | None, patches: Sequence[Path]) -> Imported:
    config = _config(model.state["yaml"], path)
    modules = list(_children(_children(model)["model"]).values())
    overrides = {row.number: _stored_fields(row.module, modules[row.number]) for row in config.rows}
    side = (training or {}).get("imgsz", 640)
    side = side if isinstance(side, int) else max(side)
    shape = input or (config.settings.channels, side, side)
    written = write_spec(config, path, shape, patches, overrides)

    layers = [layer for row in written.rows for layer in _layers(modules[row.number], f"model.{row.number}")]
    state = _carry(layers, written.expansion.graph, path)
    notes = list(written.notes)
    if own := sorted({row.module for row in written.rows} - {*MODULES, *HEADS, "Concat", "CBFuse"}):
        notes.append(f"the weights fit your {', '.join(own)}; that it computes what the module did cannot be checked")
    names = model.state["names"]
    classes = [str(names[index]) for index in range(len(names))]
    detector = find_detector(written.expansion.graph)
    assert detector
    preprocessing, task = letterbox(detector), TaskRecord(name="detection")
    return Imported(written.text, written.expansion, state, None, tuple(notes), preprocessing, classes, task)


def _config(content: dict[str, Any], path: Path) -> Config:
    """Errors show the rows as a text of their own, one in each line."""
    rows = [*content.get("backbone", ()), *content.get("head", ())]
    source = Source(
        f"{path} (its rows)", "\n".join(yaml.safe_dump(row, default_flow_style=True).strip() for row in rows)
    )
    positions = [Position(source, number + 1) for number in range(len(rows))]
    return parse_config(content, content.get("scale") or "", source, positions)


def _children(module: StandIn) -> dict[str, StandIn]:
    return {name: child for name, child in module.state["_modules"].items() if child is not None}


def _kind(module: StandIn) -> str:
    return type(module).__name__


def _stored_fields(name: str, module: StandIn) -> Fields:
    """What Ultralytics' releases build differently from the same row, as this checkpoint has it."""
    if name == "SPPF" and _kind(_children(_children(module)["cv1"])["act"]) == "Identity":
        return {"hidden_act": "identity"}
    if name not in HEADS:
        return {}
    children = _children(module)
    first_layer = _children(_children(children.get("cv3") or children["one2one_cv3"])["0"])["0"]
    return {"separable": _kind(first_layer) == "Sequential", "nms_free": "one2one_cv3" in children}


def _layers(module: StandIn, path: str, activation: str | None = None) -> Iterator[_StoredLayer]:
    """The layers with weights in a module, in the order in which they run."""
    children = _children(module)
    if _kind(module) in HEADS:
        yield from _head_layers(children, path)
        return
    follower = _kind(children["act"]) if _kind(module) in ("Conv", "DWConv") and "act" in children else None
    for name in [*(name for name in _RUN_FIRST if name in children), *(n for n in children if n not in _RUN_FIRST)]:
        layers = _layers(children[name], f"{path}.{name}", follower if name == "bn" else None)
        is_projection = name == "qkv" and _kind(module) in ("Attention", "AAttn")
        yield from (_in_thirds(layer, module) for layer in layers) if is_projection else layers
    tensors = module.state["_parameters"] | module.state["_buffers"]
    if tensors := {name: tensor.detach() for name, tensor in tensors.items() if tensor is not None}:
        yield _StoredLayer(path, module, tensors, activation)


def _head_layers(children: dict[str, StandIn], path: str) -> Iterator[_StoredLayer]:
    """Level by level. The fixed weights that decode boxes are left out."""
    for names in _BRANCHES:
        levels = _children(children[names[0]]) if names[0] in children else {}
        for level in levels:
            for name in names:
                yield from _layers(_children(children[name])[level], f"{path}.{name}.{level}")


def _in_thirds(layer: _StoredLayer, attention: StandIn) -> _StoredLayer:
    """Ultralytics' channels run q k v q k v, head by head, and ours q q k k v v."""
    heads, value_width = attention.state["num_heads"], attention.state["head_dim"]
    key_width = attention.state.get("key_dim", value_width)
    channels = torch.arange(heads * (2 * key_width + value_width)).view(heads, -1)
    order = torch.cat([part.flatten() for part in channels.split([key_width, key_width, value_width], 1)])
    tensors = {name: tensor[order] if tensor.dim() else tensor for name, tensor in layer.tensors.items()}
    return _StoredLayer(layer.path, layer.module, tensors, layer.activation)


def _carry(layers: Sequence[_StoredLayer], graph: Graph, path: Path) -> dict[str, Tensor]:
    """The stored tensors under the spec's keys, in float32."""
    owners = [node for node in graph.nodes if node.shares is None and graph.stored(node)]
    if not any(_kind(layer.module) == "BatchNorm2d" for layer in layers):
        raise ArchspecError(f"{path} was saved after `fuse()`, which loses the norms; import the file from training")
    state: dict[str, Tensor] = {}
    spare_bias = None
    for node, layer in zip(owners, layers, strict=False):
        tensors = {
            name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in layer.tensors.items()
        }
        if spare_bias is not None:
            tensors["running_mean"] = tensors["running_mean"] - spare_bias
        # Some of YOLO12's convolutions have a bias before their norm, which the norm's mean can hold.
        spare_bias = None if "bias" in graph.stored(node) else tensors.pop("bias", None)
        shapes = {name: each.shape for name, each in graph.stored(node).items()}
        if difference := _shape_difference(shapes, tensors) or _setting_difference(graph, node, layer):
            raise ArchspecError(
                f"`{layer.path}` in {path} is not the layer that its YAML stands for, `{node.path}`: {difference}; "
                "if that module was changed, supply it as a block"
            )
        state |= {f"{node.path}.{name}": tensor for name, tensor in zip(shapes, tensors.values(), strict=True)}
    if len(owners) != len(layers):
        raise ArchspecError(f"{path} has {len(layers)} layers with weights, and its YAML stands for {len(owners)}")
    return state


def _shape_difference(shapes: dict[str, Shape], tensors: dict[str, Tensor]) -> str | None:
    stored = [tuple(tensor.shape) for tensor in tensors.values()]
    if stored == list(shapes.values()):
        return None
    return f"it holds {', '.join(map(show_shape, stored))}, not {', '.join(map(show_shape, shapes.values()))}"


def _setting_difference(graph: Graph, node: Node, layer: _StoredLayer) -> str | None:
    settings = layer.module.state
    if isinstance(node.op, Conv):
        for name in ("stride", "dilation"):
            ours = getattr(node.op, name)
            if settings.get(name) != ((ours, ours) if isinstance(ours, int) else tuple(ours)):
                return f"its {name} is {settings.get(name)}, not {ours}"
    if isinstance(node.op, BatchNorm) and settings.get("eps") != node.op.eps:
        return f"its eps is {settings.get('eps')}, not {node.op.eps}"
    if layer.activation:
        readers = graph.value_readers[node.id]
        ours = readers[0].op.key if len(readers) == 1 and readers[0].op.is_activation else "identity"
        if ACTIVATIONS.get(layer.activation) != ours:
            return f"{layer.activation} follows it, not {ours}"
    return None
