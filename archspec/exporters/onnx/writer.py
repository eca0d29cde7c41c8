"""What the translation of one layer writes its nodes with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import onnx
from torch import Tensor

from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import may_broadcast
from archspec.ops.base import Shape

OPSET = 18
END = 2**63 - 1  # Of a slice.
_LATER_OPSETS = {"Gelu": 20, "GridSample": 20}


class Writer:
    """Adds nodes to an ONNX graph. Tensors are their names.

    `variants` are the network at other input sizes: none if the file is for one size.
    """

    node: Node

    def __init__(
        self, proto: onnx.GraphProto, graph: Graph, state: Mapping[str, Tensor], variants: Sequence[Graph]
    ) -> None:
        self.proto, self.graph, self.state, self.variants = proto, graph, state, variants
        self.opset = OPSET
        self.may_broadcast = may_broadcast(graph) if variants else frozenset()
        self.taken: set[str] = set()
        self._stored: dict[object, str] = {}

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """Those of the current layer's inputs, at the spec's size."""
        return self.graph.input_shapes(self.node)

    @property
    def rank(self) -> int:
        """The number of spatial axes of the current layer's first input."""
        return len(self.shapes[0]) - 1

    def unique(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self.taken:
            count += 1
            name = f"{wanted}_{count}"
        self.taken.add(name)
        return name

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node. An input is a tensor, None for one that is left out, or a constant."""
        return self.several(1, kind, *inputs, **attributes)[0]

    def several(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs."""
        self.opset = max(self.opset, _LATER_OPSETS.get(kind, OPSET))
        given = ["" if one is None else one for one in inputs]  # ONNX skips an optional input by an empty name.
        names = [one if isinstance(one, str) else self.constant(one) for one in given]
        while names and not names[-1]:
            names.pop()
        results = [self.unique(f"{self.node.path}/{kind}") for _ in range(count)]
        self.proto.node.append(onnx.helper.make_node(kind, names, results, results[0], **attributes))
        return results

    def constant(self, value: Any) -> str:
        """Python's whole numbers become int64, and its others float32."""
        array = numpy.asarray(value)
        if array.dtype == numpy.float64 and not isinstance(value, numpy.ndarray):
            array = array.astype(numpy.float32)
        return self._store((array.dtype, array.shape, array.tobytes()), f"{self.node.path}/constant", array)

    def has(self, name: str) -> bool:
        return self._key(name) in self.state

    def values(self, name: str) -> Tensor:
        """One of the current layer's stored tensors."""
        return self.state[self._key(name)].detach().cpu().float()

    def weight(self, name: str, values: Tensor | None = None) -> str:
        """A stored tensor under its `state_dict` key, with its own values or the given form of them."""
        values = self.values(name) if values is None else values
        return self._store((self._key(name), values.shape), self._key(name), values.numpy())

    def optional(self, name: str) -> str | None:
        return self.weight(name) if self.has(name) else None

    def per_channel(self, name: str) -> str:
        """A stored vector in the shape that broadcasts along the channels."""
        return self.weight(name, self.values(name).view(-1, *[1] * self.rank))

    def channels_last(self, x: str, rank: int) -> str:
        """`x` has `rank` spatial axes."""
        return self("Transpose", x, perm=[0, *range(2, rank + 2), 1]) if rank else x

    def channels_first(self, x: str, rank: int) -> str:
        return self("Transpose", x, perm=[0, rank + 1, *range(1, rank + 1)]) if rank else x

    def sizes(self, x: str, shape: Shape, start: int = 1, stop: int | None = None) -> str:
        """The sizes of axes `start:stop` of a sample, whose `shape` at the spec's size is given."""
        if not self.variants:
            return self.constant(list(shape[start:stop]))
        return self("Shape", x, start=start + 1, **({} if stop is None else {"end": stop + 1}))

    def size(self, x: str, shape: Shape, axis: int) -> str:
        """The size of one axis of a sample, as a scalar."""
        return self("Squeeze", self.sizes(x, shape, axis, axis + 1)) if self.variants else self.constant(shape[axis])

    def _key(self, name: str) -> str:
        return f"{self.graph.owner(self.node).path}.{name}"

    def _store(self, key: object, name: str, array: Any) -> str:
        if key not in self._stored:
            self._stored[key] = self.unique(name)
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            # Made in place: appending a finished tensor would copy it twice more.
            tensor = self.proto.initializer.add(name=self._stored[key], data_type=kind, dims=array.shape)
            tensor.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return self._stored[key]
