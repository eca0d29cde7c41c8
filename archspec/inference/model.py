"""`optimize`: rewrites a compiled module's graph, gives it to an engine, and checks the result."""

import copy
import ctypes
import functools
import itertools
import platform
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from archspec.backend.module import graph_of
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.graph.sizes import resized
from archspec.inference.engines.in_torch import build_torch, own_copy
from archspec.inference.engines.inductor import build_inductor
from archspec.inference.engines.native import build_native
from archspec.inference.engines.onnx_runtime import build_onnx_runtime
from archspec.inference.entry import Entry
from archspec.inference.native.target import host
from archspec.inference.program import Program, copy_with_hooks, program_of
from archspec.inference.rewrites import rewritten
from archspec.inference.timing import fastest, plain_work
from archspec.verification import Result, Runner, full_precision, map_result, relative_error, tolerance

_BUILDERS = {
    "native": build_native,
    "torch": build_torch,
    "onnxruntime": build_onnx_runtime,
    "inductor": build_inductor,
}
ENGINES = (*_BUILDERS, "auto")
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class OptimizedModel:
    """Computes what the model computed in eval mode when it was optimized, without gradients.

    A copy or a pickle holds the rewritten network, and builds the engine again for its own machine.
    """

    def __init__(
        self,
        entry: Entry,
        engine: str,
        source: Program | nn.Module,
        shapes: list[torch.Size],
        run: Runner | None = None,
    ) -> None:
        self.engine, self.device, self.dtype = engine, entry.device, entry.working_dtype
        self._entry, self._source, self._shapes = entry, source, shapes
        self._stored = _stored_dtype(engine, entry)
        if isinstance(source, nn.Module):
            run = functools.partial(_run_plain, source)
        elif run is None:
            with torch.inference_mode(False), torch.no_grad():
                run = _BUILDERS[engine](
                    source, entry.cast((torch.zeros(shape, device=self.device) for shape in shapes), self._stored)
                )
        self._run = run

    def __call__(self, *inputs: Tensor, **named: Tensor) -> Result:
        # Each call into torch takes a microsecond, which shows on a small network.
        checked = [x.detach() if x.requires_grad else x for x in self._entry.checked(inputs, named)]
        result = self._run(*self._entry.cast(checked, self._stored))
        return result if self._stored == self._entry.dtype else map_result(lambda y: y.to(self._entry.dtype), result)

    def __reduce__(self) -> tuple[Any, ...]:
        return OptimizedModel, (self._entry, self.engine, self._source, self._shapes)

    def __repr__(self) -> str:
        return f"OptimizedModel(engine={self.engine!r}, device={self.device}, dtype={self.dtype})"


def optimize(
    model: fx.GraphModule,
    example: Tensor | tuple[Tensor, ...],
    *,
    engine: str | None = None,
    dtype: torch.dtype | None = None,
) -> OptimizedModel:
    """A faster stand-in for `model.eval()`, tuned for inputs like `example` and right for any other.

    `engine` is `native`, which is the default on the CPU, `torch`, which is the default elsewhere, `onnxruntime`,
    `inductor`, or `auto`, which times those that work here and keeps the best. `dtype` is the precision to compute in;
    results come back in the model's own. The model is left as it is.
    """
    examples = tuple(example) if isinstance(example, tuple | list) else (example,)
    _check_arguments(model, examples, engine, dtype)
    entry = Entry(model, examples[0], dtype)
    if entry.dtype not in DTYPES or entry.device.type == "meta":
        raise ArchspecError(f"cannot optimize a model that computes in {entry.dtype} on {entry.device}")
    if engine == "native" and entry.device.type != "cpu":
        raise ArchspecError(f"the native engine runs on the CPU, but the model is on {entry.device}")
    examples = tuple(x.detach() for x in entry.checked(examples, {}))
    with torch.inference_mode(False), torch.no_grad():
        fast, complaint = _tuned(model, entry, examples, engine or "native")
    if platform.libc_ver()[0] == "glibc":  # It would keep what packing and the check have freed, up to 100 MB.
        ctypes.CDLL(None).malloc_trim(0)
    if complaint:
        warnings.warn(complaint, stacklevel=2)
    return fast


def _tuned(
    model: fx.GraphModule, entry: Entry, examples: tuple[Tensor, ...], engine: str
) -> tuple[OptimizedModel, str]:
    """The stand-in, and what to warn of."""
    shapes, stored = [x.shape for x in examples], list(itertools.chain(model.parameters(), model.buffers()))

    def untuned(reason: str) -> tuple[OptimizedModel, str]:
        plain = copy_with_hooks(model).eval().requires_grad_(False).to(entry.working_dtype)
        return OptimizedModel(entry, "eager", plain, shapes), f"{reason}, so the model runs untuned"

    if (program := program_of(model)) is None:
        return untuned("the module's code was edited, or it comes from an older pickle that needs a new `compile`")
    judged = slice(None if program.layers else 1)  # A user's layer may mix the samples.
    expected = _expected(
        model, stored, entry.cast((x[judged] for x in examples), entry.dtype), on_cpu=not program.layers
    )
    names, program = _candidates(engine, entry), rewritten(program)
    programs = {dtype: program.copied(dtype, stored) for dtype in {_stored_dtype(name, entry) for name in names}}
    del program  # So that an engine can let go of each weight as it packs it.
    sources, runners, calls, errors = {}, {}, {}, {}
    for name in names:
        dtype = _stored_dtype(name, entry)
        sources[name] = replace(programs[dtype], in_bfloat16=dtype != entry.working_dtype)
        inputs = entry.cast(examples, dtype)
        try:
            runners[name] = _BUILDERS[name](sources[name], inputs)
            calls[name] = functools.partial(runners[name], *inputs)
            with full_precision(entry.device):
                errors[name] = relative_error(map_result(lambda y: y[judged], calls[name]()), expected)
        except Exception as failure:  # Exporters and compilers raise classes of their own, for many reasons.
            if name in ("native", "torch"):
                raise
            if engine != "auto":
                reason = str(failure).strip().partition("\n")[0]
                raise ArchspecError(f"the {name} engine cannot run this model: {reason}") from failure

    bound = max(map(tolerance, (entry.dtype, entry.working_dtype)))
    agreeing = {name: calls[name] for name in errors if errors[name] <= bound}
    chosen = fastest(agreeing, entry.device) if agreeing else min(errors, key=errors.__getitem__)
    fast = OptimizedModel(entry, chosen, sources[chosen], shapes, runners[chosen])
    if agreeing:
        return fast, ""
    whose = "the model's" if entry.device.type == "cpu" or sources[chosen].layers else "the model's on the CPU"
    difference = f"the tuned result differs from {whose} by {errors[chosen]:.1e} on the example, over {bound:.0e}"
    return (
        untuned(difference) if entry.working_dtype == entry.dtype else (fast, f"in {entry.working_dtype}, {difference}")
    )


def _candidates(engine: str, entry: Entry) -> list[str]:
    """The torch engine stands in where the native one has no kernels for the device or the precision."""
    dtypes = (torch.float32, torch.bfloat16) if host().multiplies_bfloat16 else (torch.float32,)
    has_kernels = entry.device.type == "cpu" and entry.working_dtype in dtypes
    names = _BUILDERS if engine == "auto" else [engine]
    return list(dict.fromkeys("torch" if name == "native" and not has_kernels else name for name in names))


def _stored_dtype(engine: str, entry: Entry) -> torch.dtype:
    """Of an engine's inputs, weights and results. The native one rounds only what it multiplies."""
    return torch.float32 if engine == "native" else entry.working_dtype


def _expected(model: nn.Module, stored: list[Tensor], inputs: tuple[Tensor, ...], on_cpu: bool) -> Result:
    """The model's own result. A device's kernels can be wrong in the model as well, so the CPU judges where it can."""
    if on_cpu and not inputs[0].is_cpu:
        return _run_plain(copy.deepcopy(model).eval().cpu(), *(x.cpu() for x in inputs))
    modes = {layer: layer.training for layer in model.modules()}
    if any(modes.values()) or not on_cpu:  # Our layers change no tensor in eval mode, so this copy can share them.
        model = copy.deepcopy(model, {id(tensor): tensor for tensor in stored} if on_cpu else None).eval()
    with full_precision(inputs[0].device):
        return _run_plain(model, *inputs)


def _run_plain(model: nn.Module, *inputs: Tensor) -> Result:
    """A user's first layer may work in place, and a result may be a view of an input."""
    with torch.no_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        return map_result(own_copy, model(*(x.clone() for x in inputs)))


def _check_arguments(
    model: object, examples: tuple[object, ...], engine: str | None, dtype: torch.dtype | None
) -> None:
    if not isinstance(model, fx.GraphModule):
        raise ArchspecError(
            f"optimize takes the module that `compile()` gives, not a {type(model).__name__}; "
            "`archspec import` makes a spec of another model"
        )
    if model._forward_hooks or model._forward_pre_hooks:
        raise ArchspecError("optimize cannot keep a forward hook on the whole model; remove it, or put it on a layer")
    if engine is not None and engine not in ENGINES:
        raise ArchspecError(f"unknown engine {quoted(str(engine))}: {suggest(str(engine), ENGINES, 'engines')}")
    if dtype is not None and dtype not in DTYPES:
        raise ArchspecError(f"dtype must be one of {', '.join(map(str, DTYPES))}, not {dtype!r}")
    if not examples or not all(isinstance(x, Tensor) and x.numel() for x in examples):
        raise ArchspecError("the example must be a batch of at least one sample: a tensor, or a tuple of one per input")


def for_samples(model: nn.Module, example: Tensor, samples: int) -> Runner:
    """`optimize(model, example)` on a CPU or a GPU if `samples` like it repay its start, and else the model."""
    graph = graph_of(model)
    if (
        graph is None
        or not isinstance(model, fx.GraphModule)
        or example.device.type not in ("cpu", "cuda")
        or model._forward_hooks
        or model._forward_pre_hooks
    ):
        return model
    graph = resized(graph, [example.shape[1:]])
    start = 2e10 + 4e8 * len(graph.nodes)  # In the same unit as the work.
    if samples * plain_work(graph) / 2 < start:
        return model
    with warnings.catch_warnings(action="ignore"):  # If it falls back, it is only as slow as the model.
        return optimize(model, example)
