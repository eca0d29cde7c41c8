"""Ops written in Python. What any other op declares is found by running the module without data."""

import inspect
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import torch
from pydantic import AfterValidator, Field, PydanticSchemaGenerationError, TypeAdapter, ValidationError, create_model
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from archspec.diagnostics import ArchspecError
from archspec.language.spec.keywords import CONSTRUCTS, MODIFIERS
from archspec.ops.base import MAX_RANK, OpError, Role, Saved, Shape, SizeError, Stored, per_axis, show_shape
from archspec.ops.custom import Custom
from archspec.ops.fields import Boolean, Integer, Number, count, each, plain, show
from archspec.ops.registry import register
from archspec.ops.windows import Window

Layer = TypeVar("Layer", bound=type[nn.Module])

_BATCH = 2
_MOST_REAL_VALUES = 2**24  # Of a sample, for a module that cannot run without data.
_GROWTH = 96  # A multiple of every usual stride.
_TYPES: dict[object, object] = {int: Integer, float: Number, bool: Boolean}
_STATISTICS: dict[str, Role] = {"running_mean": "mean", "running_var": "variance", "num_batches_tracked": "counter"}


def op(name: str) -> Callable[[Layer], Layer]:
    """Make a module's class an op that specs can name. Its arguments are the fields, and `in_channels` is filled in.

    The module takes one tensor and gives one. An attribute `receptive_field` declares the window that an output sees.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ArchspecError('an op needs a name of small letters, digits and _: `@archspec.op("my_op")`')
    if name in (*CONSTRUCTS, *MODIFIERS):
        raise ArchspecError(f"`{name}` is built in, so an op in Python cannot have that name")

    def decorate(layer: Layer) -> Layer:
        if not (isinstance(layer, type) and issubclass(layer, nn.Module)):
            raise ArchspecError(f"the op `{name}` must be a subclass of torch.nn.Module")
        parameters = _parameters(layer)
        fields, adapters = _fields(name, layer, parameters)
        made = create_model(layer.__name__, __base__=_PythonOp, __doc__=layer.__doc__ or name, **fields)
        made.key, made.layer, made.adapters = name, layer, adapters
        made.takes_channels = "in_channels" in parameters
        register(made)
        return layer

    return decorate


def _fields(
    key: str, layer: type[nn.Module], parameters: Mapping[str, inspect.Parameter]
) -> tuple[dict[str, Any], dict[str, TypeAdapter[Any]]]:
    """For each argument that a spec can write, its pydantic field, and what converts a value to its type."""
    fields: dict[str, Any] = {}
    adapters = {}
    for name, parameter in parameters.items():
        if name == "in_channels":
            continue
        if name[0] == "_" or name == "like" or hasattr(_PythonOp, name) or name in _PythonOp.__class_vars__:
            raise ArchspecError(f"the op `{key}` cannot have a field named `{name}`; rename the argument")
        is_required = parameter.default is parameter.empty
        try:
            adapters[name] = _adapter(parameter.annotation)
        except PydanticSchemaGenerationError:
            if is_required:
                raise ArchspecError(f"a spec cannot write `{name}` of the op `{key}`; give it a default") from None
            continue
        kind = _TYPES.get(parameter.annotation) or Annotated[Any, _checked_by(adapters[name])]
        default = ... if is_required else _hashable(parameter.default)
        fields[name] = (kind, Field(default, description=f"See {layer.__name__}."))
    return fields, adapters


def _parameters(layer: type[nn.Module]) -> dict[str, inspect.Parameter]:
    try:
        signature = inspect.signature(layer, eval_str=True)
    except NameError:  # An annotation that only a type checker can read.
        signature = inspect.signature(layer)
    return {name: at for name, at in signature.parameters.items() if at.kind not in (at.VAR_POSITIONAL, at.VAR_KEYWORD)}


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Any if annotation is inspect.Parameter.empty or isinstance(annotation, str) else annotation)


def _hashable(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return value if isinstance(value, Hashable) else repr(value)


def _is_data(value: object) -> bool:
    return all(map(_is_data, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | None)


def _checked_by(adapter: TypeAdapter[Any]) -> AfterValidator:
    """The op keeps a value as the spec has it, which unlike a list can be hashed."""

    def check(value: object) -> object:
        if not _is_data(value):
            raise ValueError("must be a number, a word or a list of them")
        try:
            adapter.validate_python(value)
        except ValidationError as failure:
            raise ValueError(
                f"{failure.errors()[0]['msg'].replace('Input should', 'must')}, not {show(value)}"
            ) from None
        return plain(value)

    return AfterValidator(check)


class _Run(NamedTuple):
    output: Shape
    macs: int
    stored: dict[str, Stored]
    receptive_field: object
    device: str


class _PythonOp(Custom):
    adapters: ClassVar[dict[str, TypeAdapter[Any]]]
    takes_channels: ClassVar[bool]

    def arguments(self, input: Shape) -> dict[str, Any]:
        given = {
            name: self.adapters[name].validate_python(value) for name, value in self if name in self.model_fields_set
        }
        return {"in_channels": input[0], **given} if self.takes_channels else given

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return _run(self, input).output

    def stored(self, input: Shape) -> dict[str, Stored]:
        return _run(self, input).stored

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        return _run(self, inputs[0]).macs

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return _saved(self, inputs[0])

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return () if _grown(self, inputs[0]) == _run(self, inputs[0]).output else (0,)

    def declared_windows(self, input: Shape) -> tuple[Window, ...] | None:
        run = _run(self, input)
        if run.receptive_field is None or len(run.output) != len(input):
            return None
        windows = []
        grown = _grown(self, input) or run.output
        kernels = per_axis(each(count)(run.receptive_field), input, "receptive_field")
        for kernel, size, units, more in zip(kernels, input[1:], run.output[1:], grown[1:], strict=True):
            stride, rest = divmod(_GROWTH, more - units) if more > units else divmod(size, units)
            if rest:
                return None
            total = (units - 1) * stride + kernel - size
            before = min(max(0, -(-total // 2)), kernel - 1)
            windows.append(Window(kernel, stride, 1, before, total - before))
        return tuple(windows)


@contextmanager
def _built(op: _PythonOp, input: Shape, device: str) -> Iterator[tuple[nn.Module, Tensor]]:
    """The layer and a batch for it. Checking a spec leaves the random numbers of the program as they were."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.device(device):
        yield op.layer(**op.arguments(input)), torch.rand(_BATCH, *input)


@lru_cache(maxsize=1024)
def _run(op: _PythonOp, input: Shape) -> _Run:
    devices = ("meta", "cpu") if math.prod(input) <= _MOST_REAL_VALUES else ("meta",)
    for device in devices:
        try:
            return _run_on(op, input, device)
        except OpError:
            raise
        except Exception as failure:  # Whatever the user's code raises.
            reason = f"{type(failure).__name__}: {str(failure).partition(chr(10))[0][:300]}"
    raise SizeError(f"{op.key} cannot run on {show_shape(input)}: {reason}", hint=f"see the class {op.layer.__name__}")


def _run_on(op: _PythonOp, input: Shape, device: str) -> _Run:
    with _built(op, input, device) as (layer, x), FlopCounterMode(display=False) as flops:
        if any(map(nn.parameter.is_lazy, layer.parameters())):
            hint = "give `__init__` the argument `in_channels`, which is filled in"
            raise OpError(f"{op.key} has a lazy layer, into which weights could not be loaded", hint=hint)
        y = layer.eval()(x)
    if not isinstance(y, Tensor) or not 2 <= y.dim() <= MAX_RANK + 2 or len(y) != _BATCH or not y.numel():
        got = f"the shape {list(y.shape)}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
        raise OpError(f"{op.key} must give one tensor with the batch first, but gives {got} for {list(x.shape)}")
    field = getattr(layer, "receptive_field", None)
    try:
        per_axis(1 if field is None else each(count)(field), input, "receptive_field")
    except ValueError as failure:
        raise OpError(f"the `receptive_field` of {op.layer.__name__} {failure}") from None
    return _Run(tuple(y.shape[1:]), flops.get_total_flops() // 2 // _BATCH, _stored(layer), field, device)


def _grown(op: _PythonOp, input: Shape) -> Shape | None:
    """Its output for a larger input, if it runs on that without data."""
    with suppress(Exception):
        return _run_on(op, (input[0], *(size + _GROWTH for size in input[1:])), "meta").output
    return None


def _stored(layer: nn.Module) -> dict[str, Stored]:
    trained = {name for name, parameter in layer.named_parameters() if parameter.requires_grad}
    tensors = {}
    for name, tensor in layer.state_dict().items():
        shape, last = tuple(tensor.shape), name.rpartition(".")[2]
        if name not in trained:
            tensors[name] = Stored(shape, _STATISTICS.get(last, "constant"))
        elif last == "weight" and len(shape) > 1:
            tensors[name] = Stored(shape, "kernel", math.prod(shape[1:]))
        elif last == "weight":
            tensors[name] = Stored(shape, "gain")
        else:
            tensors[name] = Stored(shape, "bias" if last == "bias" else "free")
    return tensors


@lru_cache(maxsize=1024)
def _saved(op: _PythonOp, input: Shape) -> Saved:
    kept: list[torch.UntypedStorage] = []

    def keep(tensor: Tensor) -> Tensor:
        kept.append(tensor.untyped_storage())
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    with _built(op, input, _run(op, input).device) as (layer, x), torch.enable_grad(), hooks:
        x = x.requires_grad_().clone()
        y = layer.train()(x)
    sizes = {id(storage): storage.nbytes() // 4 for storage in kept}
    has_input, has_output, *_ = [
        sizes.pop(id(tensor.untyped_storage()), 0) > 0 for tensor in (x, y, *layer.parameters(), *layer.buffers())
    ]
    return Saved((0,) if has_input else (), has_output, sum(sizes.values()) // _BATCH)
