"""Runs a model once on tensors without data, and records each ATen operator that it calls.

At that level `x + y`, `torch.add(x, other=y)` and `x.add_(y)` are one operator, whose schema names its arguments. An
operator that torch defines in terms of others is recorded as those, unless it is one of `decompositions.KEPT_WHOLE`.
"""

import inspect
import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch.aten_graph import (
    BATCH,
    DROPOUTS,
    RECURRENT,
    AtenCall,
    Recording,
    Value,
    find_all,
    leading_to,
    replace_all,
)
from archspec.importers.pytorch.decompositions import decompose, index_with_every_slice, lp_pool, with_part_replaced
from archspec.importers.pytorch.drop_path import find_drop_paths
from archspec.importers.pytorch.execution import (
    Float32OnCpu,
    Interceptor,
    attribute_read_by,
    borrowed,
    intercepting,
    named_arguments,
    named_tensors,
    operator_name,
    run_in_float64,
    written_argument,
)
from archspec.importers.pytorch.known_modules import known_op
from archspec.importers.pytorch.memory import Memory, SlicePlace
from archspec.importers.pytorch.shapes import META, run_on_meta, run_recurrent_on_meta, without_data
from archspec.importers.pytorch.spread_weights import mark_spread_weights
from archspec.importers.trace import ModuleCall
from archspec.ops.base import Op, Shape, show_shape

aten = torch.ops.aten

_READS = {"local_scalar_dense", "equal", "tolist", "numpy", "__array__"}  # They give a tensor's values to Python.
_FACTORIES = {"zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty"}
_SIZED_BY_VALUES = {"nonzero", "masked_select", "unique2", "pack_padded_sequence"}
_INDEXED = {"index", "index_put"}  # With a mask, the shape of their result follows from its values.
_RANDOM = "draws random numbers of its own, which a spec cannot do"
_CHANGES_WEIGHTS = "changes its weights as it runs, which a spec cannot do"
_HOOKED = "has a hook on its gradients, which a spec cannot express"

_active: ContextVar["_Recorder | None"] = ContextVar("recorder", default=None)


@torch.inference_mode(False)  # It also turns gradients on, so that a model which turns them off shows.
def record(model: nn.Module, inputs: Mapping[str, Shape], training: bool) -> Recording:
    with borrowed(model, training):
        recorder = _Recorder(model)
        tensors = [recorder.add_input(name, shape) for name, shape in inputs.items()]
        input_values = [recorder.memory.value(tensor) for tensor in tensors]
        try:
            with recorder.recording():
                returned = model(*tensors)
        except (ArchspecError, MemoryError):
            raise
        except Exception as failure:  # The model is the user's code, and may raise anything.
            shapes = " and ".join(map(show_shape, inputs.values()))
            reason = f"{recorder.calls[-1]} fails: {_reason(failure, recorder, inputs)}"
            raise ArchspecError(f"the model cannot run on samples of {shapes}: {reason}") from failure
        results = [(name, recorder.memory.value(tensor)) for name, tensor in named_tensors(returned)]
    if not results:
        raise ArchspecError(f"the model returns {type(returned).__name__}, not a tensor or a tuple or dict of them")
    if not all(value.from_input for _, value in results):
        raise ArchspecError("the model returns a tensor that does not come from its input through torch functions")
    calls = _needed_calls(recorder.made, [value for _, value in results])
    return Recording(input_values, calls, results, recorder.calls[0], recorder.ports)


@contextmanager
def module_call(call: ModuleCall) -> Iterator[None]:
    """Records what runs inside as the work of a submodule. Outside a recording it does nothing."""
    recorder = _active.get()
    if recorder is not None:
        recorder.calls = (*recorder.calls, call)
    yield
    if recorder is not None:
        recorder.calls = recorder.calls[:-1]


def as_op(op: Op, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Gives `function(x)`, which a recording takes for one op without weights."""
    recorder = _active.get()
    return function(x) if recorder is None else recorder.add_known_op(op, x, function(x))


def _needed_calls(calls: list[AtenCall], results: list[Value]) -> list[AtenCall]:
    find_drop_paths(calls)
    needed = leading_to(results)
    for call in calls:
        if call in needed and call.is_random and not call.from_input and call.name not in DROPOUTS:
            raise ArchspecError(f"{call.calls[-1]} {_RANDOM}")
    calls = [call for call in calls if call in needed]
    mark_spread_weights(calls)
    return calls


def _reason(failure: Exception, recorder: "_Recorder", inputs: Mapping[str, Shape]) -> str:
    """torch's own words name our batch, or no sizes at all, where the first layer gets a wrong shape."""
    layer = recorder.modules[-1] if recorder.modules else None
    if isinstance(layer, nn.modules.conv._ConvNd) and not recorder.made and len(inputs) == 1:
        [shape] = inputs.values()
        axes = len(layer.kernel_size)
        if (shape[0], len(shape) - 1) != (layer.in_channels, axes):
            return f"it needs {layer.in_channels} channels first and then {axes} sizes, without the batch"
    return str(failure).strip().partition("\n")[0] or type(failure).__name__


def _random_state() -> object:
    """Changes when Python or NumPy draws a number."""
    return random.getstate(), pickle.dumps(numpy.random.get_state())


class _Recorder(Interceptor):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.model = model
        self.made: list[AtenCall] = []
        self.memory = Memory(model, self.made)
        self.ports: dict[ModuleCall, list[Value]] = {}
        self.calls: tuple[ModuleCall, ...] = (ModuleCall("", type(model).__name__),)
        self.modules: list[nn.Module] = []  # Those that are running.
        self.known_ops = {module: known_op(module) for module in model.modules()}
        self.random_state = _random_state()
        self.part_of = ""  # The operator that is being decomposed.
        self.paused = False  # While our own code runs outside `__torch_dispatch__`.

    def add_input(self, name: str, shape: Shape) -> Tensor:
        meta = torch.empty(BATCH, *shape, device=META, dtype=torch.float32)
        return self.memory.add_placeholder(meta, Value(tuple(meta.shape), from_input=True, name=name))

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as undo:
            for path, module in self.model.named_modules():
                if isinstance(module, torch.jit.ScriptModule):
                    raise ArchspecError(
                        f"`{path or 'the model'}` is TorchScript, which hides its ops: pass the original"
                    )
                undo.enter_context(module.register_forward_pre_hook(partial(self._enter, path), prepend=True))
                undo.enter_context(module.register_forward_hook(self._leave))
            undo.callback(_active.reset, _active.set(self))
            with intercepting(self, _PythonFunctions(self)):
                yield

    @contextmanager
    def pause(self) -> Iterator[None]:
        self.paused = True
        try:
            yield
        finally:
            self.paused = False

    def refuse(self, what: str) -> ArchspecError:
        return ArchspecError(f"{self.calls[-1]} {what}")

    def refuse_read(self, tensor: Tensor) -> ArchspecError:
        """One run shows only one outcome of `if x.sum() > 0`, or of `if torch.rand(1) < p`."""
        value = self.memory.value(tensor)
        if not value.from_input and any(call.is_random for call in leading_to([value])):
            return self.refuse(_RANDOM)
        return self.refuse("decides by the values in a tensor, which a spec cannot do")

    def _enter(self, path: str, module: nn.Module, arguments: object) -> None:
        self._check_random_state()
        if self.modules:
            is_leaf = not any(True for _ in module.children())
            self.calls = (*self.calls, ModuleCall(path, type(module).__name__, type(module) is nn.Sequential, is_leaf))
        self.modules.append(module)
        hooked_weights = any(weight._backward_hooks for weight in module.parameters(recurse=False))
        if module._backward_hooks or module._backward_pre_hooks or hooked_weights:
            raise self.refuse(_HOOKED)

    def _leave(self, module: nn.Module, arguments: tuple[Any, ...], result: Any) -> Any:
        if op := self.known_ops[module]:
            result = self.add_known_op(op, arguments[0], result)
            self.random_state = _random_state()
        self._check_random_state()
        self.ports[self.calls[-1]] = [self.memory.value(tensor) for _, tensor in named_tensors((arguments, result))]
        self.modules.pop()
        if self.modules:
            self.calls = self.calls[:-1]
        return result

    def _check_random_state(self) -> None:
        if _random_state() != self.random_state:
            raise self.refuse(_RANDOM)

    def add_known_op(self, op: Op, x: Tensor, result: Tensor) -> Tensor:
        """Records one of our ops in place of the calls that made `result` from `x`, which then lead nowhere."""
        with self.pause():
            call = self._new_call(f"known {op.key}", {"self": x, "op": op})
            placeholder: Tensor = self._add_results(call, without_data(result))
        return placeholder

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        if func in (aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default):
            func, args = aten.reshape.default, args[:2]  # torch chooses among these by a placeholder's strides.
        name, arguments = operator_name(func), named_arguments(func, args, kwargs)
        if "dropout" in name and not (arguments.get("p", 1) and arguments.get("train", True)):
            return args[0]
        if name in ("one_hot", "embedding_bag") and not all(map(self.memory.is_table, find_all(args, Tensor))):
            raise self.refuse(f"uses {name}, which a spec cannot express")  # torch would blame our float placeholder.
        result = self._decompose(func, args, kwargs)
        return self._run_operator(name, func, arguments) if result is NotImplemented else result

    def _run_operator(self, name: str, func: Any, arguments: dict[str, Any]) -> Any:
        first: Any = next(iter(arguments.values()), None)
        is_fixed = all(map(self.memory.is_table, find_all(arguments, Tensor)))
        if not is_fixed and (name in _READS or name in _SIZED_BY_VALUES):
            raise self.refuse_read(first)
        if name in _FACTORIES:
            return self._make_table(func, arguments)
        target = written_argument(func)
        if target and self.memory.is_weight(arguments[target]):
            raise self.refuse(_CHANGES_WEIGHTS)
        if is_fixed and torch.Tag.nondeterministic_seeded not in func.tags:
            result = self._run_on_tables(func, arguments)
        elif target:
            result = arguments[target]
            self._run_in_place(func, arguments, result)
        else:
            result = self.run("magnitude" if name == "abs" and first.is_complex() else name, func, arguments)
        if part := SlicePlace.taken_by(name, arguments):
            self.memory.mark_part(result, part)
        return result

    def _decompose(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, self.part_of = self.part_of, self.part_of or operator_name(operator)
        try:
            with self:
                return decompose(operator, args, kwargs, self.memory.is_table)
        finally:
            self.part_of = outer

    def run(self, name: str, operator: Any, arguments: dict[str, Any], overwrites: bool = False) -> Any:
        """Records a call whose values are unknown, and gives placeholders for its results."""
        call = self._new_call(name, arguments, operator)
        call.is_random = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        metas = replace_all(arguments, Tensor, self.memory.meta)
        if name in _INDEXED:
            metas["indices"] = replace_all(arguments["indices"], Tensor, self._index_with_values)
        elif name == "embedding":
            metas["indices"] = metas["indices"].long()  # A recording's inputs are floats.
        elif name in RECURRENT and "input" in metas:
            return self._add_results(call, run_recurrent_on_meta(operator, metas))
        return self._add_results(call, run_on_meta(operator, metas, overwrites))

    def _index_with_values(self, index: Tensor) -> Tensor:
        if self.memory.is_table(index):
            return index.cpu()
        if index.dtype == torch.bool:
            raise self.refuse_read(index)
        return self.memory.meta(index)

    def _new_call(self, name: str, arguments: dict[str, Any], operator: Any = None) -> AtenCall:
        values = replace_all(arguments, Tensor, self.memory.value)
        if values.pop("out", None) is not None:
            operator = None
        call = AtenCall(name, values, self.calls, operator, self.modules[-1] if self.modules else None, self.part_of)
        if not torch.is_grad_enabled():
            call.refusal = f"{call.title} under `no_grad` or in an `autograd.Function`"
        return call

    def _add_results(self, call: AtenCall, metas: Any) -> Any:
        from_input = any(value.from_input for value in call.inputs)

        def placeholder(meta: Tensor) -> Tensor:
            call.outputs.append(Value(tuple(meta.shape), call, from_input))
            return self.memory.add_placeholder(meta, call.outputs[-1])

        result = replace_all(metas, Tensor, placeholder)
        if call.outputs:
            self.made.append(call)
        return result

    def _make_table(self, operator: Any, arguments: dict[str, Any]) -> Tensor:
        """`zeros_like(x)` and its kind take only a shape and a type from their argument."""
        like = arguments["self"]
        blank = torch.zeros((), dtype=torch.float64 if like.is_floating_point() else like.dtype).expand(like.shape)
        table: Tensor = run_in_float64(operator, arguments | {"self": blank})
        return table.zero_() if "empty" in operator_name(operator) else table

    def _run_on_tables(self, operator: Any, arguments: dict[str, Any]) -> Any:
        """Computes with fixed tables. The call is kept, since a formula may say how a table follows the input size."""
        call = self._new_call(operator_name(operator), arguments, operator)
        call.refusal = ""
        if call.name == "detach":  # A table has no gradient, and torch detaches each one that it makes.
            call.name = "alias"
        if target := written_argument(operator):
            self.memory.preserve_tables(arguments[target])
        result = run_in_float64(operator, arguments)
        for table in find_all(result, Tensor):
            if target:
                self.memory.note_write(table, Value(tuple(table.shape), call, table=table))
            call.outputs.append(self.memory.add_table(table, call))
        return result

    def _run_in_place(self, operator: Any, arguments: dict[str, Any], target: Tensor) -> None:
        name = operator_name(operator)
        if name == "copy":
            self._copy(arguments["src"], target)
        elif name in ("fill", "zero"):
            self._copy(self._recorded(torch.add, torch.zeros(target.shape), arguments.get("value", 0)), target)
        elif torch.Tag.inplace_view in operator.tags:  # As `squeeze_`, which changes the shape and no values.
            result = self.run(name, operator, arguments)
            target.as_strided_(result.shape, result.stride())
            self.memory.assign(target, self.memory.value(result))
        else:
            self._overwrite(target, self.run(name, operator, arguments, overwrites=True))

    def _copy(self, source: Tensor, target: Tensor) -> None:
        if not torch.is_grad_enabled():  # The target would keep its old gradient, so the recording must show it.
            self._overwrite(target, self.run("copy", aten.copy.default, {"self": target, "src": source}))
            return
        if source.shape != target.shape:
            source = self._recorded(Tensor.expand, source, target.shape)
        if not self._are_same_part(source, target):
            self._overwrite(target, source)

    def _recorded(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        with self:
            return function(*arguments)

    def _are_same_part(self, first: Tensor, second: Tensor) -> bool:
        """`y[:, :2] += 1` ends by copying the slice onto itself."""
        own, other = self.memory.meta(first), self.memory.meta(second)
        places = [(each.storage_offset(), each.shape, each.stride()) for each in (own, other)]
        return own.untyped_storage() is other.untyped_storage() and places[0] == places[1]

    def _overwrite(self, target: Tensor, result: Tensor) -> None:
        """Lets `target` hold `result`. If it is a slice, the whole tensor becomes a concatenation that holds it."""
        value = self.memory.value(result)
        if part := self.memory.part(target):
            self._overwrite(part.whole, self._recorded(with_part_replaced, part, result))
        else:
            call = AtenCall("write", {"self": value}, self.calls)
            call.outputs.append(Value(value.shape, call, value.from_input))
            self.memory.note_write(target, call.outputs[0])
        self.memory.assign(target, value)


class _PythonFunctions(Float32OnCpu):
    """What never reaches ATen, or has lost its meaning by then."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        recorder, kwargs = self.recorder, kwargs or {}
        name = getattr(func, "__name__", "")
        if recorder.paused:
            return func(*args, **kwargs)
        if func in (functional.interpolate, functional.local_response_norm):
            return self._run_whole(func, args, kwargs)
        if func in (functional.lp_pool1d, functional.lp_pool2d, functional.lp_pool3d):
            return lp_pool(*args, **kwargs)
        if name == "__getitem__":
            return index_with_every_slice(*args)
        self._check(name, args)
        if name in ("is_contiguous", "stride") and not recorder.memory.is_table(args[0]):
            return func(recorder.memory.meta(args[0]), *args[1:], **kwargs)
        # Code that checks values asks the first, and `if x.requires_grad: x.register_hook(f)` must show.
        if attribute_read_by(func) in ("is_meta", "requires_grad"):
            return not recorder.memory.is_table(args[0])
        return super().__torch_function__(func, types, args, kwargs)

    def _check(self, name: str, args: tuple[Any, ...]) -> None:
        recorder = self.recorder
        if name == "register_hook":
            raise recorder.refuse(_HOOKED)
        if name in _READS and not recorder.memory.is_table(args[0]):
            raise recorder.refuse_read(args[0])
        if name == "__set__" and isinstance(args[1], Tensor) and not recorder.memory.is_table(args[0]):  # `x.data = y`
            is_weight = recorder.memory.is_weight(args[0])
            raise recorder.refuse(_CHANGES_WEIGHTS if is_weight else "assigns to `.data`, which a spec cannot do")

    def _run_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Records a function that torch writes in Python as one call."""
        if self.recorder.memory.is_table(args[0]):
            return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        with self.recorder.pause():
            return self.recorder.run(function.__name__, function, dict(bound.arguments))
