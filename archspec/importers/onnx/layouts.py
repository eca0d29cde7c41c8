"""How a file's inputs and outputs become a spec's: their names, their sizes, and where their channels are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.importers.onnx.operators import EACH_VALUE
from archspec.importers.onnx.reading import Model, Port
from archspec.importers.recovery import legal_name
from archspec.ops.base import Shape, show_shape

USUAL_SIDE = 224
_KEEP_LAYOUT = {*EACH_VALUE, "Pad", "Cast", "Identity", "Dropout", "Resize", "Concat", "Slice", "PRelu"}
_KEEP_LAYOUT |= {"Softmax", "LogSoftmax", "BatchNormalization", "LayerNormalization"}

Shapes = Sequence[int] | Mapping[str, Sequence[int]] | None


@dataclass(frozen=True)
class Layout:
    shapes: dict[str, Shape]  # Of one sample of each input, under the spec's name for it.
    inputs: list[str]  # The file's names for them.
    channels_last: set[str]  # Among the file's inputs and outputs.
    batch: int | None  # The size that the file fixes.
    open_axes: dict[str, list[int]]  # Of a sample of each input, those whose sizes the file leaves open.

    @property
    def is_dynamic(self) -> bool:
        return any(self.open_axes.values())

    def other_shapes(self) -> Iterator[list[Shape]]:
        """Sizes that the file may take too: odd ones, and then multiples, which many networks need."""
        for more in ((3, 5, 7), (32, 64, 32), (64, 64, 64)) if self.is_dynamic else ():
            yield [
                tuple(size + more[axis % 3] * (axis in self.open_axes[name]) for axis, size in enumerate(shape))
                for name, shape in self.shapes.items()
            ]

    def for_file(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        named = zip(self.inputs, inputs, strict=True)
        return {name: x.movedim(1, -1) if name in self.channels_last else x for name, x in named}

    def results(self, outputs: Mapping[str, Tensor]) -> Tensor | dict[str, Tensor]:
        """The file's outputs as the spec gives them. One number for each sample becomes one channel."""
        results: dict[str, Tensor] = {}
        for name, y in outputs.items():
            y = y.movedim(-1, 1) if name in self.channels_last else y[:, None] if y.dim() == 1 else y
            results[legal_name(name, [*results, *self.shapes]) if results else "out"] = y
        return results if len(results) > 1 else results["out"]


def find_layout(model: Model, given: Shapes, channels_first: bool = False) -> Layout:
    """`given` has the spec's shapes, channels first, for a file that leaves sizes open."""
    if not model.inputs or not model.values().issuperset(model.outputs):
        raise ArchspecError("it has an output that does not depend on any input")
    names: list[str] = []
    for port in model.inputs:
        names.append(legal_name(port.name, [*names, "out"]) if model.inputs[1:] else "input")
    if given is not None and not isinstance(given, Mapping):
        given = dict.fromkeys(names, given)
    if unknown := set(given or ()) - {*names, *(port.name for port in model.inputs)}:
        raise ArchspecError(f"it has no input {quoted(min(unknown))}, only {', '.join(names)}")
    last, shapes, open_axes = set() if channels_first else _channels_last(model), {}, {}
    for name, port in zip(names, model.inputs, strict=True):
        sizes = (port.sizes[-1], *port.sizes[1:-1]) if port.name in last else port.sizes[1:]
        shapes[name] = _shape(port, sizes, (given or {}).get(name) or (given or {}).get(port.name))
        open_axes[name] = [axis for axis in range(1, len(shapes[name])) if not (sizes and sizes[axis])]
    batch = next((port.sizes[0] for port in model.inputs if port.sizes and port.sizes[0]), None)
    return Layout(shapes, [port.name for port in model.inputs], last, batch, open_axes)


def _shape(port: Port, sizes: tuple[int | None, ...], given: Sequence[int] | None) -> Shape:
    written = "x".join(str(size or "any") for size in sizes) or "any shape"
    takes = f"its input {quoted(port.name)} takes samples of {written}"
    if len(port.sizes) == 1:
        raise ArchspecError(f"its input {quoted(port.name)} has one axis, and a spec's have a batch axis and another")
    if given is None:
        if not sizes or (None in sizes and (len(sizes) != 3 or sizes[0] is None)):
            raise ArchspecError(f"{takes}; give one with {argument('input')}, channels first")
        return tuple(size or USUAL_SIDE for size in sizes)
    if sizes and (len(given) != len(sizes) or any(a not in (None, b) for a, b in zip(sizes, given, strict=True))):
        raise ArchspecError(f"{takes} (channels first, without the batch), not {show_shape(tuple(given))}")
    return tuple(given)


def _channels_last(model: Model) -> set[str]:
    """The inputs whose last axis is moved to the front before any layer, and then the outputs that are moved back."""
    # For each tensor, the inputs that it follows from before any layer: where their last axes are now, and its rank.
    ends = {port.name: {port: (-1, len(port.sizes))} for port in model.inputs if len(port.sizes) > 2}
    is_last: dict[str, bool] = {}
    moved_back: set[str] = set()
    for node in model.nodes:
        order = list(node.attributes.get("perm", ()))
        for port, (axis, rank) in (pair for name in node.inputs for pair in ends.get(name, {}).items()):
            if node.op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool"):
                is_last.setdefault(port.name, axis == 1 - rank)
                continue
            if node.op == "Transpose" and axis + rank in order:
                axis = order.index(axis + rank) - rank
            elif node.op == "Unsqueeze" and axis == -1:  # TensorFlow convolves a sequence as a picture of one row.
                rank += 1
            elif node.op == "Reshape" and rank == 4 and port.sizes[-1] == 1 != port.sizes[1]:
                axis = -3  # Where there is one channel, it does for the transpose.
            elif node.op not in _KEEP_LAYOUT:
                continue
            ends.setdefault(node.outputs[0], {}).setdefault(port, (axis, rank))
        is_kept = node.op in _KEEP_LAYOUT and not moved_back.isdisjoint(node.inputs)
        is_dense = node.op == "MatMul" and node.inputs[0] in moved_back and node.inputs[1] in model.constants
        if is_kept or is_dense or (len(order) > 2 and order == [0, *range(2, len(order)), 1]):
            moved_back.add(node.outputs[0])
    inputs = set(filter(is_last.get, is_last))
    return inputs | moved_back.intersection(model.outputs) if inputs else inputs
