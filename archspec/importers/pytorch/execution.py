"""Running somebody else's model: in a chosen mode, knowing which module is at work, and leaving it as it was."""

import pickle
import random
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch.aten_graph import replaced
from archspec.importers.trace import ModuleCall

QUESTIONS = {"shape", "size", "dim", "ndim", "numel", "len"}
_CASTS = {"to", "float", "type", "type_as", "half", "bfloat16"}


def function_name(function: Callable[..., Any]) -> str:
    """`add` for `torch.add`, `add_` and `__add__`; for a tensor's attribute, the attribute's name."""
    name = getattr(function, "__name__", type(function).__name__)
    if name == "__float__":  # It reads a value, where `float` is a cast.
        return "item"
    return str(function.__self__.__name__ if name == "__get__" else name).strip("_")  # type: ignore[attr-defined]


def named_tensors(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in a result or in arguments, each with its key or field if it has one."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, str(key))
    elif is_dataclass(value) and not isinstance(value, type):
        yield from named_tensors({field.name: getattr(value, field.name, None) for field in fields(value)})
    elif isinstance(value, tuple | list):
        for field, item in zip(getattr(value, "_fields", [name] * len(value)), value, strict=True):
            yield from named_tensors(item, field)


def writes_in_place(function: Callable[..., Any]) -> bool:
    """Whether it changes its first argument, as `clamp_`, `*=` and an assignment to `.data` do."""
    return bool(re.fullmatch(r".*[^_]_|__(set|setitem|iadd|isub|imul|itruediv)__", getattr(function, "__name__", "")))


def in_float64(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a torch function, whatever types of float the model asks for."""
    name = function_name(function)
    if name in QUESTIONS or name == "dtype":
        return function(*args, **kwargs)
    kept = args[:1] if writes_in_place(function) else ()
    args, kwargs = replaced((args[len(kept) :], kwargs), Tensor | torch.dtype, _widened)
    types = (getattr(each, "dtype", each) for each in (*args, *kwargs.values()))
    if name in _CASTS and all(each.is_floating_point for each in types if isinstance(each, torch.dtype)):
        return args[0]
    result = function(*kept, *args, **kwargs)
    return result if kept else replaced(result, Tensor, _widened)


def _widened(value: Tensor | torch.dtype) -> Tensor | torch.dtype:
    if isinstance(value, Tensor):
        return value.double() if value.is_floating_point() else value
    return torch.float64 if value.is_floating_point else value


def random_state() -> object:
    """Changes when Python, NumPy or torch on the CPU draws a number."""
    return random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().numpy().tobytes()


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
        with torch.compiler.set_stance("force_eager"), torch.device("cpu"):
            yield
    finally:
        for container, contents in containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for buffer, values in buffers:
            buffer.data.copy_(values)


@contextmanager
def following(
    model: nn.Module,
    enter: Callable[[nn.Module, ModuleCall], None],
    leave: Callable[[nn.Module, tuple[Any, ...], Any], Any],
) -> Iterator[None]:
    """Calls `enter` and `leave` round every module's run. What `leave` returns, if anything, replaces the result."""
    with ExitStack() as hooks:
        for path, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                raise ArchspecError(f"`{path or 'the model'}` is TorchScript, which hides its ops: pass the original")

            def before(module: nn.Module, arguments: object, path: str = path) -> None:
                enter(
                    module,
                    ModuleCall(
                        path,
                        type(module).__name__,
                        type(module) is nn.Sequential,
                        not any(True for _ in module.children()),
                    ),
                )

            hooks.enter_context(module.register_forward_pre_hook(before, prepend=True))
            hooks.enter_context(module.register_forward_hook(leave))
        yield
