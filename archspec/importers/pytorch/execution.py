"""Runs somebody else's model in a chosen mode, with its operators intercepted, and leaves it as it was."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from archspec.importers.pytorch.aten_graph import replace_all

CPU = torch.device("cpu")


@contextmanager
def borrowed(model: nn.Module, training: bool) -> Iterator[None]:
    """Puts a model in a mode, with its statistics frozen, and afterwards undoes what its run has stored in it."""
    attributes = [vars(module) for module in model.modules()]
    held = [value for own in attributes for value in own.values() if type(value) in (dict, OrderedDict, list)]
    containers = [(container, container.copy()) for container in (*attributes, *held)]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        for module in model.modules():
            module.training = training and not isinstance(module, nn.modules.batchnorm._BatchNorm)
        yield
    finally:
        for container, contents in containers:
            container.clear()
            if isinstance(container, list):
                container.extend(contents)
            else:
                container.update(contents)
        for buffer, values in buffers:
            buffer.data.copy_(values)


class Interceptor(TorchDispatchMode):
    """Gets each ATen operator that runs inside `intercepting`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch wraps every call in a guard against its compiler, which `intercepting` has turned off."""
        return False


class Float32OnCpu(TorchFunctionMode):
    """Tells a model that its tensors are float32 on the CPU, so that it takes the same steps in every run of ours."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        attribute = attribute_read_by(func)
        if attribute == "device":
            return CPU
        if attribute == "dtype" and args[0].is_floating_point():
            return torch.float32
        return func(*args, **kwargs or {})


@contextmanager
def intercepting(operators: Interceptor, functions: Float32OnCpu) -> Iterator[None]:
    """Sends torch's Python functions to `functions`, and the ATen operators that those call to `operators`.

    Autograd is skipped, since it would take `linear`, `layer_norm` and attention apart before we see them.
    """
    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # So that the tables which a model makes have the digits of the check.
    try:
        with (
            torch.compiler.set_stance("force_eager"),
            torch.device("cpu"),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            operators,
            functions,
        ):
            yield
    finally:
        torch.set_default_dtype(default_dtype)


def attribute_read_by(function: Any) -> str:
    """`shape` for the function that `x.shape` calls, and nothing for a function that reads no attribute."""
    return str(function.__self__.__name__) if getattr(function, "__name__", "") == "__get__" else ""


def operator_name(operator: Any) -> str:
    """`add` for `aten.add_.Tensor`, and `softmax` for `aten._softmax.default`."""
    return str(operator.overloadpacket.__name__).strip("_")


def named_arguments(operator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of an operator's arguments by name, in the order of its schema, with the defaults filled in."""
    arguments = {}
    for place, argument in enumerate(operator._schema.arguments):
        given = args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
        arguments[argument.name] = given
    return arguments


def written_argument(operator: Any) -> str | None:
    """The name of the argument that an operator overwrites, as `add_` does `self`."""
    for argument in operator._schema.arguments:
        if argument.alias_info is not None and argument.alias_info.is_write:
            return str(argument.name)
    return None


def run_in_float64(operator: Any, arguments: dict[str, Any]) -> Any:
    """Runs an operator on the CPU in float64, whatever device and type of float the model asks for."""
    widened = replace_all(arguments, Tensor | torch.dtype | torch.device, _widened)
    if target := written_argument(operator):
        widened[target] = arguments[target]
        return operator(**widened)
    return replace_all(operator(**widened), Tensor, _widened)


def _widened(item: Tensor | torch.dtype | torch.device) -> object:
    if isinstance(item, torch.device):
        return CPU
    if isinstance(item, torch.dtype):
        return torch.float64 if item.is_floating_point else item
    return item.to(CPU, torch.float64) if item.is_floating_point() else item.cpu()


def named_tensors(result: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in what a module takes or gives, each with its key or field if it has one."""
    if isinstance(result, Tensor):
        yield name, result
    elif isinstance(result, Mapping):
        for key, item in result.items():
            yield from named_tensors(item, str(key))
    elif is_dataclass(result) and not isinstance(result, type):
        yield from named_tensors({field.name: getattr(result, field.name, None) for field in fields(result)})
    elif isinstance(result, tuple | list):
        names = getattr(result, "_fields", [name] * len(result))
        for field, item in zip(names, result, strict=True):
            yield from named_tensors(item, field)
