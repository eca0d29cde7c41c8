"""Settles how a file's inputs and outputs become a spec's: their names, their sizes, and where their channels are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.importers.onnx.elementwise import ELEMENTWISE
from archspec.importers.onnx.model import OnnxModel, OnnxNode, OnnxPort
from archspec.importers.onnx.outline import InputShapes
from archspec.importers.recovery import legal_name
from archspec.ops.base import Shape, show_shape
from archspec.verification import random_inputs

_USUAL_SIZE = 224
_LONGEST_OUTPUT_NAME = 32  # This leaves room for a number, so that recovery keeps the name.
_WINDOW_OPS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_KEEP_AXES = {
    *ELEMENTWISE,
    *("Pad", "Cast", "Identity", "Dropout", "Resize", "Concat", "Slice", "PRelu"),
    *("Softmax", "LogSoftmax", "BatchNormalization", "LayerNormalization"),
}


@dataclass(frozen=True)
class Interface:
    shapes: dict[str, Shape]  # Of one sample of each input, under the spec's name for it.
    ports: list[OnnxPort]  # The file's inputs, in the same order.
    output_names: dict[str, str]  # The spec's name for each of the file's outputs.
    channels_last: set[str]  # Among the file's inputs and outputs.
    batch: int | None  # The size that the file fixes.
    open_axes: dict[str, list[int]]  # Of a sample of each input, those whose sizes the file leaves open.

    @property
    def is_dynamic(self) -> bool:
        return any(self.open_axes.values())

    @property
    def own_shapes(self) -> list[Shape]:
        return list(self.shapes.values())

    def other_shapes(self) -> Iterator[list[Shape]]:
        """Yields sizes that the file may take too: odd ones, and then multiples, which many networks need.

        Each adds at least 32, so that a map of any usual stride changes too.
        """
        if not self.is_dynamic:
            return
        for extras in ((35, 37, 39), (32, 64, 32), (64, 64, 64)):
            shapes = []
            for name, shape in self.shapes.items():
                sizes = list(shape)
                for axis in self.open_axes[name]:
                    sizes[axis] += extras[axis % len(extras)]
                shapes.append(tuple(sizes))
            yield shapes

    def random_batch(self, shapes: Sequence[Shape], size: int) -> tuple[Tensor, ...]:
        inputs = list(random_inputs(shapes, size))
        generator = torch.Generator().manual_seed(0)
        for place, port in enumerate(self.ports):
            if port.id_count:
                inputs[place] = torch.randint(port.id_count, inputs[place].shape, generator=generator, device="cpu")
        return tuple(inputs)

    def file_inputs(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Gives a spec's inputs as the file takes them."""
        named = zip((port.name for port in self.ports), inputs, strict=True)
        return {name: x.movedim(1, -1) if name in self.channels_last else x for name, x in named}

    def spec_outputs(self, outputs: Mapping[str, Tensor]) -> Tensor | dict[str, Tensor]:
        """Gives the file's outputs as the spec does."""
        results: dict[str, Tensor] = {}
        for name, y in outputs.items():
            if name in self.channels_last:
                y = y.movedim(-1, 1)
            elif y.dim() == 1:
                y = y[:, None]  # One number for each sample becomes one channel.
            results[self.output_names[name]] = y
        return results if len(results) > 1 else results["out"]


def find_interface(model: OnnxModel, given: InputShapes, is_ours: bool = False) -> Interface:
    """`given` has the spec's shapes, channels first, for a file that leaves sizes open.

    A file that `is_ours` has a spec's names, and its channels first whatever its first layers do.
    """
    if not model.inputs or not model.activations.issuperset(model.outputs):
        raise ArchspecError("it has an output that does not depend on any input")
    ports = _ports_by_spec_name(model)
    wanted = _given_shapes(ports, given)
    last = set() if is_ours else _channels_last(model, wanted)
    shapes, open_axes = {}, {}
    for name, port in ports.items():
        sizes = (port.sizes[-1], *port.sizes[1:-1]) if port.name in last else port.sizes[1:]
        shapes[name] = _sample_shape(port, sizes, wanted.get(port.name))
        first_axis = 0 if port.id_count else 1  # Ids have no channels.
        open_axes[name] = [axis for axis in range(first_axis, len(shapes[name])) if not sizes or sizes[axis] is None]
    batch = next((port.sizes[0] for port in model.inputs if port.sizes and port.sizes[0]), None)
    outputs = {name: name for name in model.outputs} if is_ours else _output_names(model, list(ports))
    return Interface(shapes, model.inputs, outputs, last, batch, open_axes)


def _output_names(model: OnnxModel, inputs: list[str]) -> dict[str, str]:
    """The first output is `out`, and the others keep their names as far as a spec allows."""
    first, *others = model.outputs
    names = {first: "out"}
    for name in others:
        names.setdefault(name, legal_name(name[:_LONGEST_OUTPUT_NAME], [*names.values(), *inputs]))
    return names


def _ports_by_spec_name(model: OnnxModel) -> dict[str, OnnxPort]:
    if len(model.inputs) == 1:
        return {"input": model.inputs[0]}
    ports: dict[str, OnnxPort] = {}
    for port in model.inputs:
        ports[legal_name(port.name, [*ports, "out"])] = port
    return ports


def _given_shapes(ports: Mapping[str, OnnxPort], given: InputShapes) -> dict[str, Shape]:
    """Gives the shapes by the file's names. A user may call an input by either of its names."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        return {port.name: tuple(given) for port in ports.values()}
    by_any_name = {port.name: port for port in ports.values()} | dict(ports)
    if unknown := given.keys() - by_any_name.keys():
        raise ArchspecError(f"it has no input {quoted(min(unknown))}, only {', '.join(ports)}")
    return {by_any_name[name].name: tuple(shape) for name, shape in given.items()}


def _sample_shape(port: OnnxPort, sizes: tuple[int | None, ...], given: Shape | None) -> Shape:
    if len(port.sizes) == 1:
        raise ArchspecError(f"its input {quoted(port.name)} has one axis, and a spec's have a batch axis and another")
    written = "x".join(str(size or "any") for size in sizes) or "any shape"
    takes = f"its input {quoted(port.name)} takes samples of {written}"
    if given is not None:
        fits = len(given) == len(sizes) and all(size in (None, given[axis]) for axis, size in enumerate(sizes))
        if sizes and not fits:
            raise ArchspecError(f"{takes} (channels first, without the batch), not {show_shape(given)}")
        return given
    if not sizes or (None in sizes and not _has_usual_size(port, sizes)):
        raise ArchspecError(f"{takes}; give one with {argument('input')}, channels first")
    return tuple(size or _USUAL_SIZE for size in sizes)


def _has_usual_size(port: OnnxPort, sizes: tuple[int | None, ...]) -> bool:
    """An image, a signal or a row of ids has one. A volume has none, and neither have channels."""
    return len(sizes) == 1 if port.id_count else len(sizes) <= 3 and sizes[0] is not None


def _channels_last(model: OnnxModel, given: Mapping[str, Shape]) -> set[str]:
    """Finds the inputs that have their channels last, and if there are any, the outputs that do."""
    inputs = set()
    for port in model.inputs:
        if _is_convolved_channels_last(port, model):
            inputs.add(port.name)
        elif _is_open_sequence(port):
            features = port.sizes[-1]
            is_given_as_in_file = port.name in given and given[port.name][:1] != (features,)
            if not is_given_as_in_file:
                inputs.add(port.name)
    if not inputs:
        return inputs
    return inputs | _outputs_moved_back(model) | {port.name for port in model.output_ports if _is_open_sequence(port)}


def _is_open_sequence(port: OnnxPort) -> bool:
    """Tells whether a tensor is batch x any length x a fixed number of features, as a recurrent layer takes it."""
    return len(port.sizes) == 3 and port.sizes[1] is None and port.sizes[2] is not None and not port.id_count


class _LastAxis(NamedTuple):
    """Where an input's last axis is in a later tensor."""

    axis: int
    rank: int


def _is_convolved_channels_last(port: OnnxPort, model: OnnxModel) -> bool:
    """Follows an input's last axis to the first convolution or pool, and tells whether it is the channels there."""
    if len(port.sizes) <= 2:
        return False
    tracked = {port.name: _LastAxis(len(port.sizes) - 1, len(port.sizes))}
    for node in model.nodes:
        before = next((tracked[name] for name in node.inputs if name in tracked), None)
        if before is None:
            continue
        if node.op in _WINDOW_OPS:
            return before.axis == 1
        if after := _moved(before, node, port):
            tracked[node.outputs[0]] = after
    return False


def _moved(last: _LastAxis, node: OnnxNode, port: OnnxPort) -> _LastAxis | None:
    order = list(node.attributes.get("perm", ()))
    if node.op == "Transpose" and last.axis in order:
        return _LastAxis(order.index(last.axis), last.rank)
    if node.op == "Unsqueeze" and last.axis == last.rank - 1:
        return _LastAxis(last.axis + 1, last.rank + 1)  # TensorFlow convolves a sequence as an image of one row.
    if node.op == "Reshape" and last.rank == 4 and port.sizes[-1] == 1 and port.sizes[1] != 1:
        return _LastAxis(1, last.rank)  # Where there is one channel, a reshape does for the transpose.
    return last if node.op in _KEEP_AXES else None


def _outputs_moved_back(model: OnnxModel) -> set[str]:
    moved_back: set[str] = set()
    for node in model.nodes:
        order = list(node.attributes.get("perm", ()))
        moves_channels_last = len(order) > 2 and order == [0, *range(2, len(order)), 1]
        keeps_them = node.op in _KEEP_AXES and not moved_back.isdisjoint(node.inputs)
        is_dense = node.op == "MatMul" and node.inputs[0] in moved_back and node.inputs[1] in model.constants
        if moves_channels_last or keeps_them or is_dense:
            moved_back.add(node.outputs[0])
    return moved_back.intersection(model.outputs)
