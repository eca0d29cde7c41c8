"""Writes LLVM functions as text, already in SSA form, so that no optimisation pass has to run.

llvmlite's own builder makes an object of every instruction, and takes longer than LLVM does to compile them.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class IrValue(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Integer = IrValue | int


def _value(value: Integer) -> IrValue:
    return IrValue("i64", str(value)) if isinstance(value, int) else value


class FunctionText(NamedTuple):
    """A function without its name, so that equal ones are compiled once."""

    text: str
    declarations: frozenset[str]


class Function:
    """A function that returns nothing, under construction."""

    def __init__(self, lanes: int, *parameters: str) -> None:
        self.lanes, self.vector = lanes, f"<{lanes} x float>"
        self.parameters = [IrValue(type, f"%p{index}") for index, type in enumerate(parameters)]
        self._lines: list[str] = []
        self._entry: list[str] = []
        self._declarations: set[str] = set()
        self._block = "entry"

    def source(self) -> FunctionText:
        # Without these widths, LLVM halves AVX-512's vectors.
        bits = 32 * self.lanes
        attributes = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        head = f"({', '.join(map(str, self.parameters))}) {attributes} {{"
        text = "\n".join([head, "entry:", *self._entry, *self._lines, "ret void", "}"])
        return FunctionText(text, frozenset(self._declarations))

    def emit(self, type: str, instruction: str) -> IrValue:
        result = IrValue(type, f"%v{len(self._lines)}")
        self._lines.append(instruction if type == "void" else f"{result.name} = {instruction}")
        return result

    def intrinsic(self, type: str, name: str, *arguments: IrValue, flags: str = "") -> IrValue:
        self._declarations.add(f"declare {type} @llvm.{name}({', '.join(argument.type for argument in arguments)})")
        return self.emit(type, f"call {flags} {type} @llvm.{name}({', '.join(map(str, arguments))})")

    # Scalars and vectors alike.

    def binary(self, instruction: str, left: IrValue, right: Integer) -> IrValue:
        return self.emit(left.type, f"{instruction} {left}, {_value(right).name}")

    def compare(self, instruction: str, left: IrValue, right: Integer) -> IrValue:
        type = f"<{self.lanes} x i1>" if left.type.startswith("<") else "i1"
        return self.emit(type, f"{instruction} {left}, {_value(right).name}")

    def select(self, condition: IrValue, yes: Integer, no: Integer) -> IrValue:
        return self.emit(_value(yes).type, f"select {condition}, {_value(yes)}, {_value(no)}")

    def cast(self, instruction: str, value: IrValue, type: str) -> IrValue:
        return self.emit(type, f"{instruction} {value} to {type}")

    # Memory. Offsets are in bytes.

    def at(self, pointer: IrValue, offset: Integer, times: Integer = 1) -> IrValue:
        if isinstance(offset, int) and isinstance(times, int):
            offset *= times
        elif times != 1:
            offset = self.binary("mul", _value(offset), times)
        return pointer if offset == 0 else self.emit("ptr", f"getelementptr i8, {pointer}, {_value(offset)}")

    def load(self, type: str, pointer: IrValue) -> IrValue:
        return self.emit(type, f"load {type}, {pointer}, align 1")

    def store(self, value: IrValue, pointer: IrValue) -> None:
        self.emit("void", f"store {value}, {pointer}, align 1")

    def stack(self, size: int) -> IrValue:
        name = f"%s{len(self._entry)}"
        self._entry.append(f"{name} = alloca [{size} x i8], align 64")
        return IrValue("ptr", name)

    def prefetch(self, pointer: IrValue, *, level: int = 1, write: bool = False) -> None:
        """Ask for a line in the cache of that level. It faults at no address."""
        options = (IrValue("i32", str(option)) for option in (int(write), 4 - level, 1))
        self.intrinsic("void", "prefetch.p0", pointer, *options)

    # Vectors.

    def constant(self, number: float) -> IrValue:
        return IrValue(self.vector, f"splat (float 0x{struct.pack('>d', _rounded(number)).hex()})")

    def listed(self, type: str, items: Iterable[int]) -> IrValue:
        parts = [f"{type} {item}" for item in items]
        return IrValue(f"<{len(parts)} x {type}>", f"<{', '.join(parts)}>")

    def first_lanes(self, count: int) -> IrValue:
        return IrValue(f"<{self.lanes} x i1>", f"<{', '.join(['i1 1'] * count + ['i1 0'] * (self.lanes - count))}>")

    def shuffle(self, vector: IrValue, lanes: Iterable[int], second: IrValue | None = None) -> IrValue:
        """The lanes of `second` are numbered after those of `vector`."""
        return self.emit(vector.type, f"shufflevector {vector}, {second or vector}, {self.listed('i32', lanes)}")

    def splat(self, scalar: IrValue) -> IrValue:
        type = f"<{self.lanes} x {scalar.type}>"
        one = self.emit(type, f"insertelement {type} poison, {scalar}, i64 0")
        return self.emit(type, f"shufflevector {one}, {type} poison, <{self.lanes} x i32> zeroinitializer")

    def fma(self, left: IrValue, right: IrValue, addend: IrValue) -> IrValue:
        return self.intrinsic(self.vector, f"fmuladd.v{self.lanes}f32", left, right, addend)

    def dot_pairs(self, left: IrValue, right: IrValue, addend: IrValue) -> IrValue:
        """As `fma`, where each lane of the factors holds two bfloat16s."""
        pairs = (self.cast("bitcast", factor, "<32 x bfloat>") for factor in (left, right))
        return self.intrinsic(self.vector, "x86.avx512bf16.dpbf16ps.512", addend, *pairs)

    # Control flow.

    def _label(self, name: str) -> None:
        self._lines.append(f"{name}:")
        self._block = name

    @contextmanager
    def repeat(self, *carried: list[IrValue]) -> Iterator[list[IrValue]]:
        """A loop that goes on while the condition holds that its body appends to the list given to it.

        Each list in `carried` holds values that pass from one turn to the next: the body reads and replaces them.
        """
        name, before = f"loop{len(self._lines)}", self._block
        self._lines.append(f"br label %{name}")
        self._label(name)
        place = len(self._lines)
        self._lines.append("")
        initial = [value for values in carried for value in values]
        phis = [IrValue(value.type, f"%{name}.{index}") for index, value in enumerate(initial)]
        remaining = iter(phis)
        for values in carried:
            values[:] = [next(remaining) for _ in values]
        condition: list[IrValue] = []
        yield condition
        final = [value for values in carried for value in values]
        self._lines[place] = "\n".join(
            f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{last.name}, %{self._block}]"
            for phi, first, last in zip(phis, initial, final, strict=True)
        )
        self._lines.append(f"br {condition[0]}, label %{name}, label %{name}.end")
        self._label(f"{name}.end")

    @contextmanager
    def loop(self, count: Integer, *carried: list[IrValue]) -> Iterator[IrValue]:
        """Runs `count` times, and at least once. It gives the number of the turn."""
        counter = [_value(0)]
        with self.repeat(counter, *carried) as condition:
            yield counter[0]
            counter[0] = self.binary("add", counter[0], 1)
            condition.append(self.compare("icmp slt", counter[0], count))

    @contextmanager
    def when(self, condition: IrValue) -> Iterator[None]:
        name = f"when{len(self._lines)}"
        self._lines.append(f"br {condition}, label %{name}, label %{name}.end")
        self._label(name)
        yield
        self._lines.append(f"br label %{name}.end")
        self._label(f"{name}.end")


def _rounded(number: float) -> float:
    """LLVM takes a float as the double of exactly its value."""
    try:
        return float(struct.unpack("f", struct.pack("f", number))[0])
    except OverflowError:
        return number * float("inf")


def module_text(sources: Sequence[FunctionText]) -> str:
    """The functions under the names `f0`, `f1` and so on."""
    declarations = sorted({line for source in sources for line in source.declarations})
    return "\n".join([*declarations, *(f"define void @f{index}{source.text}" for index, source in enumerate(sources))])
