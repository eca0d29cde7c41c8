"""`optimize`: rewrites a copy of a compiled module, gives it to an engine, and checks the result."""

import copy
import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, fx

from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.inference.engines.inductor import build_inductor
from archspec.inference.engines.native import build_native
from archspec.inference.engines.onnx_runtime import build_onnx_runtime
from archspec.inference.entry import Entry
from archspec.inference.program import Program
from archspec.inference.reading import read_program
from archspec.inference.rewrites.fold_after import fold_after
from archspec.inference.rewrites.fold_before import fold_before
from archspec.inference.rewrites.pool_first import pool_first
from archspec.inference.timing import fastest
from archspec.verification.agreement import Result, Runner, map_result, relative_error, tolerance

_BUILDERS = {"torch": build_native, "onnxruntime": build_onnx_runtime, "inductor": build_inductor}
ENGINES = (*_BUILDERS, "auto")
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class OptimizedModel:
    """Computes what the model computed in eval mode when it was optimized, without gradients."""

    def __init__(self, entry: Entry, engine: str, run: Runner) -> None:
        self.engine, self.device, self.dtype = engine, entry.device, entry.working_dtype
        self._entry, self._run = entry, run

    def __call__(self, *inputs: Tensor, **named: Tensor) -> Result:
        inputs = self._entry.checked(inputs, named)
        with _inference(self.device):
            result = self._run(*(x.detach().to(self.dtype) for x in inputs))
        # The copy is an ordinary tensor, and shares no memory with an input.
        return map_result(lambda y: y.to(self._entry.dtype, memory_format=torch.contiguous_format, copy=True), result)

    def __repr__(self) -> str:
        return f"OptimizedModel(engine={self.engine!r}, device={self.device}, dtype={self.dtype})"


def optimize(
    model: fx.GraphModule,
    example: Tensor | tuple[Tensor, ...],
    *,
    engine: str = "torch",
    dtype: torch.dtype | None = None,
) -> OptimizedModel:
    """A faster stand-in for `model.eval()`, tuned for inputs like `example` and right for any other.

    `engine` is `torch`, `onnxruntime`, `inductor`, or `auto`, which times those that work here and keeps the best.
    `dtype` is the precision to compute in; results come back in the model's own. The model is left as it is.
    """
    examples = tuple(example) if isinstance(example, tuple | list) else (example,)
    _check_arguments(model, examples, engine, dtype)
    entry = Entry(model, examples[0], dtype)
    if entry.dtype not in DTYPES or entry.device.type == "meta":
        raise ArchspecError(f"cannot optimize a model that computes in {entry.dtype} on {entry.device}")
    examples = tuple(x.detach() for x in entry.checked(examples, {}))
    plain = copy.deepcopy(model).eval().requires_grad_(False)

    with _inference(entry.device):
        program, expected = read_program(plain, tuple(x[:1].to(entry.dtype, copy=True) for x in examples))
        for rewrite in (fold_after, fold_before, pool_first):
            rewrite(program)
        if entry.working_dtype != entry.dtype:
            program = program.converted(entry.working_dtype)
        inputs = tuple(x.to(entry.working_dtype, copy=True) for x in examples)
        runners = _build(engine, program, inputs)
        errors = {
            name: relative_error(map_result(lambda y: y[:1], run(*inputs)), expected) for name, run in runners.items()
        }

        bound = max(tolerance(precision, entry.device) for precision in (entry.dtype, entry.working_dtype))
        agreeing = {name: functools.partial(runners[name], *inputs) for name in runners if errors[name] <= bound}
        chosen = fastest(agreeing, entry.device) if agreeing else min(errors, key=errors.__getitem__)
    if agreeing:
        return OptimizedModel(entry, chosen, runners[chosen])
    difference = f"the tuned result differs from the model's by {errors[chosen]:.1e} on the example, over {bound:.0e}"
    if entry.working_dtype != entry.dtype:
        warnings.warn(f"in {entry.working_dtype}, {difference}", stacklevel=2)
        return OptimizedModel(entry, chosen, runners[chosen])
    warnings.warn(f"{difference}, so the model runs untuned", stacklevel=2)
    return OptimizedModel(entry, "eager", plain)


def _check_arguments(model: object, examples: tuple[object, ...], engine: str, dtype: torch.dtype | None) -> None:
    if not isinstance(model, fx.GraphModule):
        raise ArchspecError(
            f"optimize takes the module that `compile()` gives, not a {type(model).__name__}; "
            "`archspec import` makes a spec of another model"
        )
    if model._forward_hooks or model._forward_pre_hooks:
        raise ArchspecError("optimize cannot keep a forward hook on the whole model; remove it, or put it on a layer")
    if engine not in ENGINES:
        raise ArchspecError(f"unknown engine {quoted(str(engine))}: {suggest(str(engine), ENGINES, 'engines')}")
    if dtype is not None and dtype not in DTYPES:
        raise ArchspecError(f"dtype must be one of {', '.join(map(str, DTYPES))}, not {dtype!r}")
    if not examples or not all(isinstance(x, Tensor) and x.numel() for x in examples):
        raise ArchspecError("the example must be a batch of at least one sample: a tensor, or a tuple of one per input")


def _build(engine: str, program: Program, inputs: tuple[Tensor, ...]) -> dict[str, Runner]:
    """The named engine, or for `auto` each that can run this program here."""
    runners = {}
    for name in _BUILDERS if engine == "auto" else [engine]:
        if name == "torch":
            runners[name] = build_native(program, inputs)
            continue
        try:
            run = _BUILDERS[name](program, inputs)
            run(*inputs)  # Some faults show only now.
            runners[name] = _ForOneShape(run, program, inputs)
        except Exception as failure:  # Exporters and compilers raise classes of their own, for many reasons.
            if engine != "auto":
                reason = str(failure).strip().partition("\n")[0]
                raise ArchspecError(f"the {name} engine cannot run this model: {reason}") from failure
    return runners


class _ForOneShape:
    """An engine that compiled for the example's shapes. Other shapes go to the torch engine, built when one comes."""

    def __init__(self, run: Runner, program: Program, inputs: tuple[Tensor, ...]) -> None:
        self.run, self.program, self.shapes = run, program, [x.shape for x in inputs]
        self.run_others: Runner | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        if [x.shape for x in inputs] == self.shapes:
            return self.run(*inputs)
        if self.run_others is None:
            self.run_others = build_native(self.program, inputs)
        return self.run_others(*inputs)


@contextmanager
def _inference(device: torch.device) -> Iterator[None]:
    """A caller's autocast would lower the precision unasked."""
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield
