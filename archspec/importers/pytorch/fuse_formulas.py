"""Joins each run of arithmetic into one formula.

The steps `global_avg_pool`, `x - y`, `x ** 2` and `scale: 0.5` become `formula: (x - mean(x, space)) ** 2 / 2`. In a
step's own term, its inputs are named by their numbers. `formula_names.py` gives the finished formula its names.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from archspec.importers.pytorch.elementwise import Operand, apply
from archspec.importers.pytorch.formula_names import finish_formula
from archspec.importers.trace import ModuleCall, Trace, TracedOp, readers
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import ELEMENTWISE, Apply, Cut, Index, Name, Reduce, Term
from archspec.ops.joins import Add, Join, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

_FIRST = Name("0")
_POOLS: dict[str, Term] = {
    "global_avg_pool": Reduce("mean", (_FIRST,), "space"),
    "global_max_pool": Reduce("max", (_FIRST,), "space"),
    "channel_mean": Reduce("mean", (_FIRST,), (0,)),
    "channel_max": Reduce("max", (_FIRST,), (0,)),
    "softmax": Reduce("softmax", (_FIRST,), (0,)),
}

Homes = Mapping[TracedOp, tuple[ModuleCall, ...]]


def fuse_formulas(trace: Trace) -> None:
    """The last step of a run becomes its formula, and the others then lead nowhere."""
    terms = {step: term for step in trace.steps if (term := _term(step)) is not None}
    homes = _homes(trace.steps)
    _leave_structure(terms, homes)
    for run in _runs(trace, list(terms), homes):
        operators = sum(isinstance(step.op, Add | Multiply | Scale) for step in run)
        if any(isinstance(step.op, Formula) for step in run) or (operators > 1 and len(run) > 2):
            finish_formula(run, terms)
            run[-1].calls = homes[run[-1]]


def _runs(trace: Trace, steps: list[TracedOp], homes: Homes) -> list[list[TracedOp]]:
    """A step joins the run of its readers, if they are all in one run, and in its module."""
    read_by = readers(trace.steps, trace.results)
    ends: dict[object, TracedOp] = {}  # For each step, the last of its run.
    runs: dict[TracedOp, list[TracedOp]] = {}
    for step in reversed(steps):
        end, *others = {ends.get(reader) for reader in read_by[step]}
        ends[step] = end if end and not others and homes[end] == homes[step] else step
        runs.setdefault(ends[step], []).append(step)
    return [run[::-1] for run in runs.values()]


def _term(step: TracedOp) -> Term | None:
    """What a step computes from its inputs, if a formula can say it."""
    op = step.op
    if isinstance(op, Formula):
        return op.result
    if isinstance(op, Add | Multiply):
        sign = "+" if isinstance(op, Add) else "*"
        operands: list[Term] = [Name(str(place)) for place in range(len(step.inputs))]
        return functools.reduce(lambda left, right: Apply(sign, (left, right)), operands)
    if isinstance(op, Scale):
        return _scale_term(op, step)
    if isinstance(op, Slice) and op.dim:
        return Index((_FIRST,), (*[Cut()] * op.dim, Cut(op.start or None, op.stop)))
    if op is None or step.refusal or op.model_dump(exclude_defaults=True):
        return None
    return apply(op.key, _FIRST) if op.key in ELEMENTWISE else _POOLS.get(op.key)


def _scale_term(op: Scale, step: TracedOp) -> Term | None:
    if isinstance(op.by, tuple) or isinstance(op.shift, tuple):
        return None
    factor: Operand = 1 if op.by is None else op.by
    shift: Operand = op.shift or 0
    if "weight" in step.tensors:
        factor = Name("weight")
    if "bias" in step.tensors:
        shift = Name("bias")
    if factor == -1:
        return apply("-", shift, _FIRST) if shift else apply("neg", _FIRST)
    if isinstance(factor, float) and 0 < factor < 1 and abs(1 / factor - round(1 / factor)) < 1e-13:
        scaled = apply("/", _FIRST, round(1 / factor))
    else:
        scaled = apply("*", factor, _FIRST)
    return apply("-", scaled, -shift) if isinstance(shift, int | float) and shift < 0 else apply("+", scaled, shift)


def _homes(steps: Sequence[TracedOp]) -> Homes:
    """The module whose arithmetic each step is part of. An activation's or pool's own module does not count."""
    counts = Counter(step.calls[-1] for step in steps)
    homes = {}
    for step in steps:
        is_small = step.op is not None and step.op.kind in ("activation", "pooling")
        is_alone = len(step.calls) > 1 and step.calls[-1].leaf and counts[step.calls[-1]] == 1
        homes[step] = step.calls[:-1] if is_small and is_alone else step.calls
    return homes


def _leave_structure(terms: dict[TracedOp, Term], homes: Homes) -> None:
    """Drops what reads better as a layer: a join of branches, such as a residual sum, and the activation of a layer."""
    operands: dict[TracedOp, frozenset[TracedOp]] = {}  # What each step's formula would read.
    needs_formula: set[TracedOp] = set()  # Those with something in them that no layer can say.
    for step in list(terms):
        assert step.op is not None
        inner = [source for source in step.inputs if source in terms and homes[source] == homes[step]]
        by_input = [operands[source] if source in inner else frozenset([source]) for source in step.inputs]
        operands[step] = frozenset().union(*by_input)
        if isinstance(step.op, Formula) or needs_formula.intersection(inner):
            needs_formula.add(step)
        joins_branches = isinstance(step.op, Join) and operands[step] not in by_input
        ends_layer = step.op.kind == "activation" and "running_mean" in step.inputs[0].tensors
        if ends_layer or (joins_branches and not needs_formula.issuperset(step.inputs)):
            del terms[step]
