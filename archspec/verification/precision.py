"""TF32, the float32 of ten bits that CUDA devices use by default: asking about it, and turning it off for a while.

torch has two interfaces for it: the older `allow_tf32` flags, and a tree of `fp32_precision` settings in which `none`
follows the parent. Reading a flag raises while it disagrees with the tree, so both are kept in step here.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

CPU = torch.device("cpu")

_backends: Any = torch.backends


def uses_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and any(setting.fp32_precision == "tf32" for setting in _cuda_settings())


@contextmanager
def full_precision(device: torch.device = CPU) -> Iterator[None]:
    """Turns off autocast and TF32, whose rounding would hide a mistake. Every setting is as before afterwards."""
    with ExitStack() as undo:
        undo.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            _turn_off_tf32(undo)
        yield


def _cuda_settings() -> tuple[Any, ...]:
    return _backends.cudnn.conv, _backends.cudnn.rnn, _backends.cuda.matmul


def _turn_off_tf32(undo: ExitStack) -> None:
    # The parent goes first. A setting that follows it must stay untouched, since Python cannot set cuDNN's default.
    _override(_backends.cudnn, undo)
    for setting in _cuda_settings():
        if setting.fp32_precision == "tf32":
            _override(setting, undo)
    _lower_matmul_flag(undo)
    # Setting cuDNN's flag would overwrite that default too, so the flag only reads as off.
    module_class = type(_backends.cudnn)
    undo.callback(setattr, module_class, "allow_tf32", vars(module_class)["allow_tf32"])
    module_class.allow_tf32 = False


def _override(setting: Any, undo: ExitStack) -> None:
    undo.callback(setattr, setting, "fp32_precision", _own_value(setting))
    setting.fp32_precision = "ieee"


def _own_value(setting: Any) -> str:
    """What the setting holds itself, which is `none` if it follows the root of the tree."""
    root = _backends.fp32_precision
    _backends.fp32_precision = "none"
    value: str = setting.fp32_precision
    _backends.fp32_precision = root
    return value


def _lower_matmul_flag(undo: ExitStack) -> None:
    """Undo `set_float32_matmul_precision("high")` for now, or `allow_tf32 = True`, which sets the same flag."""
    with suppress(RuntimeError):  # It raises if the flag is on, now that the tree says otherwise.
        if not _backends.cuda.matmul.allow_tf32:
            return
    on_cpu = _backends.mkldnn.matmul
    before = "medium" if on_cpu.fp32_precision == "bf16" else "high"
    undo.callback(setattr, on_cpu, "fp32_precision", _own_value(on_cpu))
    undo.callback(torch.set_float32_matmul_precision, before)
    torch.set_float32_matmul_precision("highest")
