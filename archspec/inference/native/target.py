"""The processor that code is generated for."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm
import torch

LINE = 64  # Bytes in a cache line.


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # As LLVM writes them: `+avx2,-sse4a`.
    cache: int = 1 << 20  # Bytes that one core has to itself.

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def multiplies_bfloat16(self) -> bool:
        """Whether dot products on vectors are its best way to do so. Where there are tiles, torch uses those."""
        return self.has("avx512bf16") and not self.has("amx-bf16")

    @functools.cached_property
    def lanes(self) -> int:
        """The floats in a vector register."""
        if self.has("avx512f"):
            return 16
        return 8 if self.has("avx") else 4

    @functools.cached_property
    def registers(self) -> int:
        return 16 if self.architecture == "x86_64" and self.lanes < 16 else 32


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them everywhere; the processor's name then implies them.
        features = ""
    # Apple's large second level is shared by a cluster of cores.
    cache = min(torch.cpu.get_capabilities().get("l2_cache_size") or Target.cache, 2 << 20)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, cache)
