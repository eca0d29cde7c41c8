"""Runs a model once on tensors without data, and records each torch function that it calls as steps."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch.activations import ACTIVATIONS, pointwise
from archspec.importers.pytorch.arithmetic import ARITHMETIC, Learned
from archspec.importers.pytorch.layers import LAYERS
from archspec.importers.pytorch.modules import known_op
from archspec.importers.pytorch.running import (
    borrowed,
    following,
    function_name,
    named_tensors,
    random_state,
    replace_tensors,
    writes_in_place,
)
from archspec.importers.pytorch.views import BATCH, Builder, View
from archspec.importers.trace import ModuleCall, Result, Trace, TracedOp, UnsupportedError
from archspec.ops.activations import DropPath
from archspec.ops.base import Op, OpError, Shape, show_shape
from archspec.ops.joins import Input

_TRANSLATIONS = LAYERS | ACTIVATIONS | ARITHMETIC
_RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
_COPIES = {"contiguous", "clone", "to", "float", "double", "type", "type_as"}
_PERMUTES = {"permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT"}
_EXPANDS = {"expand", "expand_as", "broadcast_to"}
_CUTS = {"getitem", "split", "split_with_sizes", "tensor_split", "chunk", "narrow", "select", "unbind"}
_READS = {"bool", "item", "tolist", "numpy", "int", "index", "array", "equal", "allclose", "is_nonzero"}


@torch.inference_mode(False)  # It also turns gradients on, so that a model which turns them off shows.
def record(model: nn.Module, inputs: Mapping[str, Shape], training: bool) -> Trace:
    """Everything that one run does, steps that lead nowhere included."""
    recorder = _Recorder(model)
    tensors = [torch.empty(BATCH, *shape, device="meta", dtype=torch.float32) for shape in inputs.values()]
    steps = {name: recorder.start(tensor) for name, tensor in zip(inputs, tensors, strict=True)}
    with borrowed(model, training), following(model, recorder.enter, recorder.leave):
        try:
            with recorder:
                returned = model(*tensors)
        except (ArchspecError, MemoryError):
            raise
        except Exception as failure:  # The model is the user's code, and may raise anything.
            shapes = " and ".join(map(show_shape, inputs.values()))
            reason = str(failure).strip().partition("\n")[0] or type(failure).__name__
            place = recorder.builder.calls[-1]
            raise ArchspecError(f"the model cannot run on samples of {shapes}: {place} fails: {reason}") from failure
        results = [Result(name, recorder.finish(tensor)) for name, tensor in named_tensors(returned)]
    if not results:
        raise ArchspecError(f"the model returns {type(returned).__name__}, not a tensor or a tuple or dict of them")
    return Trace(steps, recorder.builder.steps, results)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.builder = Builder(calls=(ModuleCall("", type(model).__name__),))
        # Keyed by id. Each entry holds its tensor, so that the id is not given to another.
        self.views: dict[int, tuple[Tensor, int, View]] = {}
        self.derived: dict[int, tuple[Tensor, Learned | None]] = {}  # From weights; None if more than reshaped.
        self.running: list[tuple[nn.Module, Op | None]] = []
        self.idle = False  # Inside a module that is known as a whole, or in our own code.
        self.random_state = random_state()
        self.weight_storages = {parameter.untyped_storage() for parameter in model.parameters()}

    def start(self, tensor: Tensor) -> TracedOp:
        step = TracedOp(Input(), (), tuple(tensor.shape[1:]), self.builder.calls)
        self.builder.steps.append(step)
        self._keep(tensor, View(step))
        return step

    def finish(self, tensor: Tensor) -> TracedOp:
        if id(tensor) not in self.views:
            raise ArchspecError("the model returns a tensor that does not come from its input through torch functions")
        view = self._view(tensor)
        try:
            return self.builder.materialize(view)
        except (UnsupportedError, OpError):
            what = "a permute or repeat of its output" if tensor.dim() > 1 else "an output without a channel axis"
            return self._opaque(what, [view], tensor).step

    def enter(self, module: nn.Module, call: ModuleCall) -> None:
        self._refuse_chance()
        if self.running:
            self.builder.calls += (call,)
        was_idle, self.idle = self.idle, True
        op = None if was_idle else known_op(module)
        self.running.append((module, op))
        self.idle = was_idle or op is not None

    def leave(self, module: nn.Module, arguments: tuple[Any, ...], result: Any) -> Any:
        self._refuse_chance()
        _, op = self.running.pop()
        if op is not None:
            result = result.clone()  # It may have returned its input, which others still read as it was.
            view = self._view(arguments[0])
            if isinstance(op, DropPath):
                self._keep(result, pointwise(self.builder, op, view))
            else:
                self._keep(result, View(self.builder.add(op, self.builder.materialize(view))))
            self.idle = False
        if self.running:
            self.builder.calls = self.builder.calls[:-1]
        return result

    def _refuse_chance(self) -> None:
        """One run shows only one outcome of `if random() < p`. Dropout draws nothing on tensors without data."""
        before, self.random_state = self.random_state, random_state()
        if before != self.random_state and not self.idle:
            raise ArchspecError(f"{self.builder.calls[-1]} draws random numbers of its own, which a spec cannot do")

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.idle:
            return func(*args, **kwargs)
        name = function_name(func)
        tensors = [tensor for _, tensor in named_tensors((args, kwargs))]
        if tensors and writes_in_place(func) and tensors[0].untyped_storage() in self.weight_storages:
            raise ArchspecError(f"{self.builder.calls[-1]} changes its weights as it runs, which a spec cannot do")
        if not any(id(tensor) in self.views for tensor in tensors):
            return self._constant(name, tensors, func(*args, **kwargs))
        if name in _READS:
            raise ArchspecError(f"{self.builder.calls[-1]} decides by the values in a tensor, which a spec cannot do")
        # Read before the call, which may overwrite its arguments.
        views = {id(tensor): self._view(tensor) for tensor in tensors if id(tensor) in self.views}
        result = func(*replace_tensors(args, self._hollow), **replace_tensors(kwargs, self._hollow))
        outputs = [args[0]] if name == "setitem" else [tensor for _, tensor in named_tensors(result)]
        if outputs:
            positional, named = replace_tensors(
                (args, kwargs), lambda tensor: views.get(id(tensor)) or self._operand(name, tensor)
            )
            try:
                made, reason = self._translate(name, func, positional, named, outputs), name
            except (UnsupportedError, OpError, ValidationError) as refusal:
                made, reason = [], f"{name} {_explain(refusal)}".strip()
            weights = {str(place): tensor for place, tensor in enumerate(tensors) if self._is_weight(tensor)}
            for place, output in enumerate(outputs):
                fits = place < len(made) and made[place].shape == output.shape
                self._keep(output, made[place] if fits else self._opaque(reason, [*views.values()], output, weights))
        return result

    def _translate(
        self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> list[View]:
        builder, first = self.builder, args[0] if args else kwargs.get("input")
        if not torch.is_grad_enabled():
            raise UnsupportedError("under `no_grad` or in an `autograd.Function`")
        if name == "batch_norm" and not isinstance(self.running[-1][0], nn.modules.batchnorm._BatchNorm):
            raise UnsupportedError("outside a BatchNorm module")
        if translation := _TRANSLATIONS.get(name):
            if name not in ARITHMETIC and not isinstance(first, View):
                raise UnsupportedError("with weights that are computed")
            try:
                inspect.signature(translation).bind(builder, *args, **kwargs)
            except TypeError:
                raise UnsupportedError(f"with the arguments {', '.join(kwargs)}") from None
            view = translation(builder, *args, **kwargs)
            if name == "batch_norm":
                self._count_batches(view.step)
            return [view]
        if not isinstance(first, View) or outputs[0].dtype not in (torch.float32, torch.float64):
            raise UnsupportedError
        if name in _COPIES:
            return [first]
        if name in _RESHAPES:
            return [builder.view(first.step, first.numbers.reshape(outputs[0].shape))]
        if name in _EXPANDS:
            return [builder.view(first.step, first.numbers.expand(outputs[0].shape))]
        if name not in _PERMUTES | _CUTS:
            raise UnsupportedError
        if name == "getitem" and any(isinstance(key, View | Tensor | list) for key in _as_tuple(args[1])):
            raise UnsupportedError("with indexes")
        options = {key: value for key, value in kwargs.items() if key != "input"}
        if name in _PERMUTES:
            return [builder.view(first.step, func(first.numbers, *args[1:], **options))]

        def cut(view: View) -> list[View]:
            return [builder.cut(view, part) for part in _as_tuple(func(view.numbers, *args[1:], **options))]

        try:
            return cut(first)
        except UnsupportedError:  # After a shuffle, say, the part is a box only in the new arrangement.
            return cut(View(builder.materialize(first)))

    def _count_batches(self, step: TracedOp) -> None:
        """What a BatchNorm module keeps from the function that it calls."""
        module: Any = self.running[-1][0]
        step.tensors["num_batches_tracked"] = module.num_batches_tracked
        if module.momentum is None:
            step.refusal = "batch_norm with `momentum=None`"

    def _constant(self, name: str, tensors: list[Tensor], result: Any) -> Any:
        """Notes what a call without the input makes from weights."""
        if any(map(self._is_weight, tensors)):
            source = self._operand("mul", tensors[0])
            for _, output in named_tensors(result):
                if not isinstance(output, nn.Parameter):
                    kept = name in _RESHAPES | _COPIES | {"getitem"} and output.numel() == tensors[0].numel()
                    plain = kept and isinstance(source, Learned)
                    self.derived[id(output)] = output, Learned(source.parameter, output.shape) if plain else None
        return result

    def _is_weight(self, tensor: Tensor) -> bool:
        return isinstance(tensor, nn.Parameter) or id(tensor) in self.derived

    def _operand(self, name: str, tensor: Tensor) -> Any:
        """What a translation gets for a tensor that does not come from the input."""
        if not self._is_weight(tensor):
            return tensor
        if name not in ARITHMETIC:
            return tensor if isinstance(tensor, nn.Parameter) else tensor.to("meta")
        if isinstance(tensor, nn.Parameter):
            return Learned(tensor, tensor.shape)
        return self.derived[id(tensor)][1] or tensor.to("meta")

    def _hollow(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self.views or not tensor.is_floating_point():
            return tensor
        return torch.empty(tensor.shape, device="meta", dtype=torch.float32)

    def _view(self, tensor: Tensor) -> View:
        _, version, view = self.views[id(tensor)]
        if version != tensor._version:
            view = self._opaque("an in-place write through a slice or view", [view], tensor)
            self._keep(tensor, view)
        return view

    def _keep(self, tensor: Tensor, view: View) -> None:
        self.views[id(tensor)] = tensor, tensor._version, view

    def _opaque(self, what: str, views: list[View], output: Tensor, weights: dict[str, Tensor] | None = None) -> View:
        """A step for what the language cannot say. Only an import minds it, and only if it reaches an output."""
        batched = output.dim() > 1 and len(output) == BATCH
        shape = tuple(output.shape[1:]) if batched else (-(-output.numel() // BATCH),)
        step = TracedOp(None, tuple(view.step for view in views), shape, self.builder.calls, weights or {}, what)
        self.builder.steps.append(step)
        if batched:
            return View(step)
        return self.builder.view(step, torch.arange(output.numel(), dtype=torch.int32).view(output.shape))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _explain(refusal: Exception) -> str:
    if isinstance(refusal, ValidationError):
        return f"with this `{refusal.errors()[0]['loc'][0]}`"
    return f"where ours needs {refusal}" if isinstance(refusal, OpError) else str(refusal)
