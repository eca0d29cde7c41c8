"""Which value each tensor of a run holds at the moment, given that operators can overwrite tensors and their views."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn

from archspec.importers.pytorch.aten_graph import AtenCall, Value
from archspec.importers.pytorch.shapes import without_data


class SlicePlace(NamedTuple):
    """Where a slice lies in the tensor that it was cut from."""

    whole: Tensor
    dim: int
    start: int | None
    stop: int | None

    @classmethod
    def taken_by(cls, operator: str, arguments: dict[str, Any]) -> "SlicePlace | None":
        if operator == "alias":
            return cls(arguments["self"], 0, None, None)
        if operator == "slice" and arguments["step"] == 1:
            return cls(arguments["self"], arguments["dim"], arguments["start"], arguments["end"])
        if operator == "select":
            return cls(arguments["self"], arguments["dim"], arguments["index"], arguments["index"] + 1 or None)
        return None


@dataclass
class _Entry:
    tensor: Tensor  # It is held, so that its id is not given to another.
    value: Value
    meta: Tensor | None  # Its true strides and memory, without data. A fixed table has none, since it is real.
    last_write: Value | None = None  # The latest write to its memory that `value` takes into account.
    part: SlicePlace | None = None

    @property
    def storage(self) -> UntypedStorage:
        return (self.tensor if self.meta is None else self.meta).untyped_storage()


class Memory:
    """The model computes with placeholders: CPU tensors of the right shape that repeat a single value."""

    def __init__(self, model: nn.Module, calls: list[AtenCall]) -> None:
        self._calls = calls  # The recording so far.
        self._entries: dict[int, _Entry] = {}
        self._last_writes: dict[UntypedStorage, Value] = {}
        self._tables: dict[UntypedStorage, list[Value]] = defaultdict(list)
        self._weights: set[UntypedStorage] = set()
        for key, parameter in model.named_parameters():
            value = Value(tuple(parameter.shape), parameter=parameter, name=key.rpartition(".")[2])
            self._weights.add(self._add(parameter, value, without_data(parameter)).storage)
        for key, buffer in model.named_buffers():
            self.add_table(buffer, name=key.rpartition(".")[2])

    def add_placeholder(self, meta: Tensor, value: Value) -> Tensor:
        placeholder = torch.zeros((), dtype=meta.dtype, device="cpu").expand(meta.shape)
        self._add(placeholder, value, meta)
        return placeholder

    def add_table(self, table: Tensor, call: AtenCall | None = None, name: str = "") -> Value:
        value = Value(tuple(table.shape), call, table=table, name=name)
        self._tables[self._add(table, value, None).storage].append(value)
        return value

    def _add(self, tensor: Tensor, value: Value, meta: Tensor | None) -> _Entry:
        entry = self._entries[id(tensor)] = _Entry(tensor, value, meta)
        entry.last_write = self._last_writes.get(entry.storage)
        return entry

    def _entry(self, tensor: Tensor) -> _Entry:
        if id(tensor) not in self._entries:
            self.add_table(tensor)
        return self._entries[id(tensor)]

    def value(self, tensor: Tensor) -> Value:
        """What a tensor holds. If its memory has been written through another tensor, a spec cannot express that."""
        entry = self._entry(tensor)
        write = self._last_writes.get(entry.storage)
        if write is None or write is entry.last_write:
            return entry.value
        if write.table is not None and entry.meta is None:
            entry.value = Value(tuple(tensor.shape), table=tensor)
            self._tables[entry.storage].append(entry.value)
        else:
            assert write.call is not None
            call = AtenCall("write", {"self": entry.value, "written": write}, write.call.calls)
            call.refusal = "an in-place write through a slice or view"
            entry.value = Value(tuple(tensor.shape), call, entry.value.from_input or write.from_input)
            call.outputs.append(entry.value)
            self._calls.append(call)
        entry.last_write = write
        return entry.value

    def meta(self, tensor: Tensor) -> Tensor:
        meta = self._entry(tensor).meta
        return without_data(tensor) if meta is None else meta

    def is_table(self, tensor: Tensor) -> bool:
        return self.value(tensor).table is not None

    def is_weight(self, tensor: Tensor) -> bool:
        """Whether it is a parameter, or a view of one."""
        return self._entry(tensor).storage in self._weights

    def part(self, tensor: Tensor) -> SlicePlace | None:
        return self._entry(tensor).part

    def mark_part(self, tensor: Tensor, part: SlicePlace) -> None:
        self._entry(tensor).part = part

    def preserve_tables(self, tensor: Tensor) -> None:
        """Gives the values that lie in a table's memory copies of their own, since it is about to be overwritten."""
        for value in self._tables.pop(self._entry(tensor).storage, []):
            assert value.table is not None
            value.table = value.table.clone()

    def note_write(self, tensor: Tensor, value: Value) -> None:
        """From now on, each tensor that shares this one's memory is out of date, until it gets a value by `assign`."""
        self._last_writes[self._entry(tensor).storage] = value

    def assign(self, tensor: Tensor, value: Value) -> None:
        entry = self._entry(tensor)
        if entry.meta is None and value.table is None:
            entry.meta = without_data(tensor)
        entry.value, entry.last_write = value, self._last_writes.get(entry.storage)
