"""Runs a model once on tensors without data, and records each torch function that it calls."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch import shape_cache
from archspec.importers.pytorch.aten_graph import (
    BATCH,
    Recording,
    TorchCall,
    Value,
    leading_to,
    replaced,
    spread_weights,
)
from archspec.importers.pytorch.decompositions import DECOMPOSITIONS, assigned
from archspec.importers.pytorch.drop_path import DRAW, draw, find_drop_paths
from archspec.importers.pytorch.execution import (
    QUESTIONS,
    borrowed,
    following,
    function_name,
    in_float64,
    named_tensors,
    random_state,
    writes_in_place,
)
from archspec.importers.pytorch.known_modules import known_op
from archspec.importers.trace import ModuleCall
from archspec.ops.base import Op, Shape, show_shape

_READS = {"bool", "item", "tolist", "numpy", "int", "index", "array", "equal", "allclose", "is_nonzero"}
_FACTORIES = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor"}
_LOOKUPS = {"embedding", "embedding_bag", "one_hot"}
_active: ContextVar["_Recorder | None"] = ContextVar("recorder", default=None)


@contextmanager
def module_call(call: ModuleCall) -> Iterator[None]:
    """Records what runs inside as the work of a submodule. Outside a recording it does nothing."""
    recorder = _active.get()
    if recorder is not None:
        recorder.calls = (*recorder.calls, call)  # type: ignore[assignment]
    yield
    if recorder is not None:
        recorder.calls = recorder.calls[:-1]  # type: ignore[assignment]


def as_op(op: Op, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Gives `function(x)`, which a recording takes for one op without weights."""
    recorder = _active.get()
    if recorder is None:
        return function(x)
    recorder.idle = True
    result = function(x).clone()
    named = {"op": op, "module": None}
    recorder._note(TorchCall(f"{op.key} module", None, (recorder.value(x),), named, recorder.calls), [result])
    recorder.idle = False
    return result


@torch.inference_mode(False)  # It also turns gradients on, so that a model which turns them off shows.
def record(model: nn.Module, inputs: Mapping[str, Shape], training: bool) -> Recording:
    recorder = _Recorder(model)
    tensors = [torch.empty(BATCH, *shape, device="meta", dtype=torch.float32) for shape in inputs.values()]
    values = [Value(tuple(tensor.shape), True, name=name) for name, tensor in zip(inputs, tensors, strict=True)]
    for tensor, value in zip(tensors, values, strict=True):
        recorder.keep(tensor, value)
    with borrowed(model, training), following(model, recorder.enter, recorder.leave):
        token = _active.set(recorder)
        try:
            with recorder:
                returned = model(*tensors)
        except (ArchspecError, MemoryError):
            raise
        except Exception as failure:  # The model is the user's code, and may raise anything.
            shapes = " and ".join(map(show_shape, inputs.values()))
            reason = f"{recorder.calls[-1]} fails: {_reason(failure, recorder, inputs)}"
            raise ArchspecError(f"the model cannot run on samples of {shapes}: {reason}") from failure
        finally:
            _active.reset(token)
        results = [(name, recorder.value(tensor)) for name, tensor in named_tensors(returned)]
    if not results:
        raise ArchspecError(f"the model returns {type(returned).__name__}, not a tensor or a tuple or dict of them")
    if not all(isinstance(value, Value) and value.from_input for _, value in results):
        raise ArchspecError("the model returns a tensor that does not come from its input through torch functions")
    find_drop_paths(recorder.made)
    needed = leading_to(value for _, value in results)
    calls = [call for call in recorder.made if call in needed]
    for call in (call for call in calls if call.name == DRAW):
        raise _chance_refused(call.calls[-1])
    spread_weights(calls)
    return Recording(values, calls, results, recorder.calls[0], recorder.ports)


def _chance_refused(place: ModuleCall) -> ArchspecError:
    return ArchspecError(f"{place} draws random numbers of its own, which a spec cannot do")


def _reason(failure: Exception, recorder: "_Recorder", inputs: Mapping[str, Shape]) -> str:
    """torch's own words name our batch, or no sizes at all, where the first layer gets a wrong shape."""
    layer = recorder.running[-1][0] if recorder.running else None
    if isinstance(layer, nn.modules.conv._ConvNd) and not recorder.made and len(inputs) == 1:
        [shape], axes = inputs.values(), len(layer.kernel_size)
        if (shape[0], len(shape) - 1) != (layer.in_channels, axes):
            return f"it needs {layer.in_channels} channels first and then {axes} sizes, without the batch"
    return str(failure).strip().partition("\n")[0] or type(failure).__name__


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.calls = (ModuleCall("", type(model).__name__),)
        self.ports: dict[ModuleCall, list[Value]] = {}
        self.made: list[TorchCall] = []
        # Keyed by id. Each entry holds its tensor, so that the id is not given to another.
        self.values: dict[int, tuple[Tensor, int, Value]] = {}
        self.running: list[tuple[nn.Module, Op | None]] = []
        self.idle = False  # Inside a module that is known as a whole, or in our own code.
        self.random_state = random_state()
        self.stand_ins = {id(parameter): shape_cache.without_data(parameter) for parameter in model.parameters()}
        self.weight_storages = {tensor.untyped_storage() for tensor in self.stand_ins.values()}
        for key, parameter in model.named_parameters():
            self.keep(parameter, Value(tuple(parameter.shape), False, None, parameter, key.rpartition(".")[2]))

    def keep(self, tensor: Tensor, value: Value) -> None:
        self.values[id(tensor)] = tensor, _version(tensor), value

    def value(self, tensor: Tensor) -> Any:
        """What stands for a tensor in a recording."""
        if id(tensor) not in self.values:
            return tensor
        _, version, value = self.values[id(tensor)]
        if version != _version(tensor):
            what = "an in-place write through a slice or view"
            self._note(TorchCall("write", None, (value,), {}, self.calls, what), [tensor])
        return self.values[id(tensor)][2]

    def enter(self, module: nn.Module, call: ModuleCall) -> None:
        self._refuse_chance()
        if self.running:
            self.calls = (*self.calls, call)  # type: ignore[assignment]
        was_idle, self.idle = self.idle, True
        op = None if was_idle else known_op(module)
        self.running.append((module, op))
        self.idle = was_idle or op is not None

    def leave(self, module: nn.Module, arguments: tuple[Any, ...], result: Any) -> Any:
        self._refuse_chance()
        _, op = self.running.pop()
        if op is not None:
            result = result.clone()  # It may have returned its input, which others still read as it was.
            named = {"op": op, "module": module}
            self._note(TorchCall(f"{op.key} module", None, (self.value(arguments[0]),), named, self.calls), [result])
            self.idle = False
        known = (self.values.get(id(tensor)) for _, tensor in named_tensors((arguments, result)))
        self.ports[self.calls[-1]] = [each[2] for each in known if each]
        if self.running:
            self.calls = self.calls[:-1]  # type: ignore[assignment]
        return result

    def _refuse_chance(self) -> None:
        """One run shows only one outcome of `if random() < p`. Dropout draws nothing on tensors without data."""
        before, self.random_state = self.random_state, random_state()
        if before != self.random_state and not self.idle:
            raise _chance_refused(self.calls[-1])

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, function_name(func)
        tensors = [tensor for _, tensor in named_tensors((args, kwargs))]
        if self.idle and any(tensor.is_meta for tensor in tensors):  # A known module's buffers have data.
            args, kwargs = replaced((args, kwargs), Tensor, lambda each: each if each.is_meta else each.to("meta"))
        if self.idle or name in QUESTIONS:
            return func(*args, **kwargs)
        if self.running and self.running[-1][0].training and (drawn := draw(name, args)):
            result = args[0] if writes_in_place(func) else torch.empty(drawn[0], device="meta")
            self._note(TorchCall(DRAW, None, drawn[1:], {}, self.calls), [result])
            return result
        if not any(id(tensor) in self.values for tensor in tensors):
            return in_float64(func, args, kwargs)  # Numbers that the model works out get the digits of the check.
        if name == "device":  # So that the tables which a model makes beside its input have values.
            return torch.device("cpu")
        lends_form = name == "to" or name.endswith("_as")  # All but the first tensor lend only a shape or a type.
        if name in _FACTORIES or (lends_form and id(tensors[0]) not in self.values):
            args, kwargs = replaced((args, kwargs), Tensor, self._with_data)
            return in_float64(func, args, kwargs)
        if name in DECOMPOSITIONS:
            start = len(self.made)
            with self:
                result = DECOMPOSITIONS[name](*args, **kwargs)
            for call in self.made[start:]:
                call.decomposed = True
            if result is not NotImplemented:
                return result
        self._check(name, func, tensors[0])
        if name == "setitem" and self._assign(*args):
            return None
        # Read before the call, which may overwrite its arguments.
        positional, named = replaced((args[:1], {}) if lends_form else (args, kwargs), Tensor, self.value)
        call = TorchCall(name, func, positional, named, self.calls, self._refusal(name))
        hollow, options = replaced((args, kwargs), Tensor, lambda tensor: self._hollow(name, tensor))
        if name in ("to", "cpu"):
            result = hollow[0].to(next((each for each in (*args, *kwargs.values()) if type(each) is torch.dtype), None))
        else:
            result = shape_cache.run(func, hollow, options)
        outputs = [tensor for _, tensor in named_tensors(result)]
        if writes_in_place(func) and not any(output is tensors[0] for output in outputs):
            outputs.append(tensors[0])
        if name in ("to", "float", "type", "type_as") and outputs and not outputs[0].is_floating_point():
            call.refusal = "a cast to integers"
        if name == "batch_norm":
            call.kwargs["module"] = self.running[-1][0]
        self._note(call, outputs)
        return result

    def _assign(self, target: Tensor, key: Any, value: Any) -> bool:
        """Lets `target` stand for a new tensor from now on. Its other views are then stale, and refused if read."""
        with self:
            result = assigned(target, key, value)
        if result is not None:
            torch.autograd.graph.increment_version(target)
            self.keep(target, self.value(result))
        return result is not None

    def _check(self, name: str, func: Callable[..., Any], first: Tensor) -> None:
        place, value = self.calls[-1], self.value(first)
        if writes_in_place(func) and self.stand_ins.get(id(first), first).untyped_storage() in self.weight_storages:
            raise ArchspecError(f"{place} changes its weights as it runs, which a spec cannot do")
        if name in _READS:
            raise ArchspecError(f"{place} decides by the values in a tensor, which a spec cannot do")
        if name in _LOOKUPS and isinstance(value, Value) and value.from_input:
            raise ArchspecError(f"{place} uses {name}, which a spec cannot say: its tensors hold numbers, not indexes")

    def _refusal(self, name: str) -> str:
        return "" if torch.is_grad_enabled() else f"{name} under `no_grad` or in an `autograd.Function`"

    def _note(self, call: TorchCall, outputs: list[Tensor]) -> None:
        from_input = any(value.from_input for value in call.inputs)
        for tensor in outputs:
            call.outputs.append(Value(tuple(tensor.shape), from_input, call))
            self.keep(tensor, call.outputs[-1])
        self.made += [call] * bool(outputs)

    def _hollow(self, name: str, tensor: Tensor) -> Tensor:
        """Indexes and sizes keep their values, since shapes follow from them."""
        if tensor.is_meta and id(tensor) not in self.stand_ins and id(tensor) in self.values:
            return tensor
        if not tensor.is_floating_point() and (name in ("getitem", "setitem") or not tensor.dim()):
            return tensor
        return self.stand_ins[id(tensor)] if id(tensor) in self.stand_ins else shape_cache.without_data(tensor)

    def _with_data(self, tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=torch.float32) if id(tensor) in self.values else tensor


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
