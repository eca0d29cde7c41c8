"""Choosing where a module runs."""

import torch

from archspec.diagnostics import ArchspecError, quoted


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if this machine has it; without a name, the best of CUDA, MPS and the CPU."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    present = [kind for kind, count in counts.items() if count]
    if name is None or name == "auto":
        return torch.device(present[0])
    try:
        device = torch.device(str(name).lower())
    except RuntimeError:
        raise ArchspecError(f"unknown device {quoted(str(name))}: use cpu, cuda, cuda:N or mps") from None
    if (device.index or 0) >= counts.get(device.type, 0):
        raise ArchspecError(f"device {device} is not available here; torch finds {' and '.join(present)}")
    return device
