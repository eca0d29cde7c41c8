"""How a file's inputs and outputs become a spec's: their names, their sizes, and where their channels are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from archspec.diagnostics import ArchspecError, quoted
from archspec.importers.onnx.operators import EACH_VALUE
from archspec.importers.onnx.reading import Model, Node, Port
from archspec.importers.recovery.references import legal_name
from archspec.ops.base import Shape, show_shape

USUAL_SIDE = 224
_KEEP_LAYOUT = (*EACH_VALUE, "Pad", "Cast", "Identity", "Resize", "Softmax", "Concat")

Shapes = Sequence[int] | Mapping[str, Sequence[int]] | None


@dataclass(frozen=True)
class Layout:
    shapes: dict[str, Shape]  # Of one sample of each input, under the spec's name for it.
    inputs: list[str]  # The file's names for them.
    channels_last: set[str]  # Among the file's inputs and outputs.
    batch: int | None  # The size that the file fixes.
    is_dynamic: bool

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


def find_layout(model: Model, given: Shapes) -> Layout:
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
    last, shapes = _channels_last(model), {}
    for name, port in zip(names, model.inputs, strict=True):
        shapes[name] = _shape(port, port.name in last, (given or {}).get(name) or (given or {}).get(port.name))
    is_dynamic = any(None in port.sizes[1:] or not port.sizes for port in model.inputs)
    batch = next((port.sizes[0] for port in model.inputs if port.sizes and port.sizes[0]), None)
    return Layout(shapes, [port.name for port in model.inputs], last, batch, is_dynamic)


def _shape(port: Port, is_last: bool, given: Sequence[int] | None) -> Shape:
    sizes = (port.sizes[-1], *port.sizes[1:-1]) if is_last else port.sizes[1:]
    written = "x".join(str(size or "any") for size in sizes)
    if given is not None:
        if port.sizes and (
            len(given) != len(sizes) or any(size not in (None, own) for size, own in zip(sizes, given, strict=True))
        ):
            raise ArchspecError(
                f"its input {quoted(port.name)} takes samples of {written}, not {show_shape(tuple(given))}"
            )
        return tuple(given)
    if not sizes or (None in sizes and (len(sizes) != 3 or sizes[0] is None)):
        raise ArchspecError(
            f"its input {quoted(port.name)} takes samples of {written or 'any shape'}; give one as `input`"
        )
    return tuple(size or USUAL_SIDE for size in sizes)


def _channels_last(model: Model) -> set[str]:
    """The inputs whose last axis is moved to the front before any layer, and then the outputs that are moved back."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in model.nodes:
        for name in node.inputs:
            readers[name].append(node)
    makers = {name: node for node in model.nodes for name in node.outputs}

    def moves(node: Node, back: bool) -> bool:
        order = list(node.attributes.get("perm", ()))
        rank = len(order)
        return rank > 2 and order == ([0, *range(2, rank), 1] if back else [0, rank - 1, *range(1, rank - 1)])

    def is_last(port: Port) -> bool:
        name = port.name
        while (node := next((each for each in readers[name] if each.op != "Shape"), None)) and node.op in _KEEP_LAYOUT:
            name = node.outputs[0]
        # Where there is one channel, a reshape does for the transpose.
        reshaped = node and node.op == "Reshape" and len(port.sizes) == 4 and port.sizes[3] == 1 != port.sizes[1]
        convolved = node and any(
            each.op in ("Conv", "MaxPool", "AveragePool", "Pad") for each in readers[node.outputs[0]]
        )
        return bool(port.sizes and node and convolved and (reshaped or moves(node, back=False)))

    def ends_last(name: str) -> bool:
        while (node := makers.get(name)) and node.op in _KEEP_LAYOUT:
            name = next((each for each in node.inputs if each in makers), "")
        return bool(node and moves(node, back=True))

    inputs = {port.name for port in model.inputs if is_last(port)}
    return inputs | set(filter(ends_last, model.outputs)) if inputs else inputs
