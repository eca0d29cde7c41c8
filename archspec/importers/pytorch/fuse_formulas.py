"""Joins each run of arithmetic into one formula, with names for its operands, weights and repeated parts."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from archspec.importers.pytorch.arithmetic import start_value
from archspec.importers.pytorch.elementwise import apply
from archspec.importers.trace import ModelTensor, ModuleCall, Trace, TracedOp, readers
from archspec.language.spec.names import RESERVED
from archspec.ops.base import Role
from archspec.ops.formula import Formula, Weight
from archspec.ops.formula.terms import ELEMENTWISE, REDUCTIONS, Apply, Cut, Einsum, Index, Name, Reduce, Term, text
from archspec.ops.joins import Add, Join, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

_LONGEST = 76  # A longer expression gets a `let`.
_POOLS: dict[str, Term] = {
    "global_avg_pool": Reduce("mean", (Name("0"),), "space"),
    "global_max_pool": Reduce("max", (Name("0"),), "space"),
    "channel_mean": Reduce("mean", (Name("0"),), (0,)),
    "channel_max": Reduce("max", (Name("0"),), (0,)),
    "softmax": Reduce("softmax", (Name("0"),), (0,)),
}
_PART_NAMES = {
    "mean": "average",
    "var": "variance",
    "sum": "total",
    "softmax": "shares",
    "sqrt": "root",
    "-": "offset",
    "/": "ratio",
}


def fuse_formulas(trace: Trace) -> None:
    """The last step of a run becomes its formula, and the others then lead nowhere."""
    terms = {step: term for step in trace.steps if (term := _term(step)) is not None}
    homes = _homes(trace.steps)
    _leave_structure(terms, homes)
    read_by, runs = readers(trace.steps, trace.results), dict[TracedOp, list[TracedOp]]()
    for step in reversed(terms):
        run, *others = {id(runs.get(each)): runs.get(each) for each in read_by[step]}.values()  # type: ignore[arg-type]
        runs[step] = run if run and not others and homes[run[0]] == homes[step] else []
        runs[step].append(step)
    for last, run in runs.items():
        operators = sum(isinstance(step.op, Add | Multiply | Scale) for step in run)
        if last is run[0] and (any(isinstance(step.op, Formula) for step in run) or (operators > 1 and len(run) > 2)):
            _finish(run[::-1], terms)
            last.calls = homes[last]


def _term(step: TracedOp) -> Term | None:
    """What a step computes from its inputs, which are named by their numbers, if a formula can say it."""
    op, first = step.op, Name("0")
    if isinstance(op, Formula):
        return op.result
    if isinstance(op, Add | Multiply):
        operands: list[Term] = [Name(str(place)) for place in range(len(step.inputs))]
        while operands[1:]:
            operands[:2] = [Apply("+" if isinstance(op, Add) else "*", tuple(operands[:2]))]
        return operands[0]
    if isinstance(op, Scale) and not isinstance(op.by, tuple) and not isinstance(op.shift, tuple):
        by = Name("weight") if "weight" in step.tensors else 1 if op.by is None else op.by
        shift = Name("bias") if "bias" in step.tensors else op.shift or 0
        if by == -1:
            return apply("-", shift, first) if shift else apply("neg", first)
        divides = isinstance(by, float) and 0 < by < 1 and abs(1 / by - round(1 / by)) < 1e-13
        scaled = apply("/", first, round(1 / by)) if divides else apply("*", by, first)  # type: ignore[operator]
        return apply("-", scaled, -shift) if not isinstance(shift, Name) and shift < 0 else apply("+", scaled, shift)
    if isinstance(op, Slice) and op.dim and not op.size_inputs:
        return Index((first,), (*[Cut()] * op.dim, Cut(op.start or None, op.stop)))
    if op is None or step.refusal or op.model_dump(exclude_defaults=True):
        return None
    return apply(op.key, first) if op.key in ELEMENTWISE else _POOLS.get(op.key)


def _homes(steps: Sequence[TracedOp]) -> dict[TracedOp, tuple[ModuleCall, ...]]:
    """The module whose arithmetic each step is part of. An activation's or pool's own module does not count."""
    sizes = Counter(step.calls[-1] for step in steps)
    return {
        step: step.calls[
            : -1 if small and step.calls[1:] and step.calls[-1].leaf and sizes[step.calls[-1]] == 1 else None
        ]
        for step in steps
        for small in [step.op is not None and step.op.kind in ("activation", "pooling")]
    }


def _leave_structure(terms: dict[TracedOp, Term], homes: Mapping[TracedOp, tuple[ModuleCall, ...]]) -> None:
    """Drops what reads better as a layer: a join of branches, such as a residual sum, and the activation of a layer."""
    operands: dict[TracedOp, frozenset[TracedOp]] = {}
    worded: set[TracedOp] = set()  # Those with something in them that only a formula can say.
    for step in list(terms):
        inner = [source for source in step.inputs if source in terms and homes[source] == homes[step]]
        own = [operands[source] if source in inner else frozenset([source]) for source in step.inputs]
        operands[step] = frozenset().union(*own)
        if isinstance(step.op, Formula) or worded.intersection(inner):
            worded.add(step)
        assert step.op is not None
        branches = isinstance(step.op, Join) and operands[step] not in own and not worded.issuperset(step.inputs)
        if branches or (step.op.kind == "activation" and "running_mean" in step.inputs[0].tensors):
            del terms[step]


def _rewritten(term: Term, change: Callable[[Term], Term]) -> Term:
    """With `change` applied to each term, after its arguments."""
    if term.arguments:
        term = replace(term, arguments=tuple(_rewritten(each, change) for each in term.arguments))  # type: ignore[arg-type]
    return change(term)


def _finish(run: list[TracedOp], terms: Mapping[TracedOp, Term]) -> None:
    inputs = list(dict.fromkeys(source for step in run for source in step.inputs if source not in run))
    operands = list("xyzuvw"[: len(inputs)]) if len(inputs) < 7 else [f"x{place}" for place in range(len(inputs))]
    uses = {(step, name): tensor for step in run for name, tensor in step.tensors.items()}
    tensors, weights = _weights(uses, operands)
    known: dict[TracedOp, Term] = {source: Name(name) for source, name in zip(inputs, operands, strict=True)}
    parts: dict[Term, Name] = {}  # Each different term once, with names for its arguments.

    def shared(term: Term) -> Term:
        return parts.setdefault(term, Name(f"_{len(parts)}")) if term.arguments else term

    for step in run:
        names = {str(place): known[source] for place, source in enumerate(step.inputs)}
        names |= {name: _rewritten(weights[step, name], shared) for name in step.tensors}
        known[step] = _rewritten(terms[step], lambda term: names[term.name] if isinstance(term, Name) else shared(term))  # noqa: B023
    last = run[-1]
    *lets, (_, result) = _with_lets(parts, {*operands, *tensors}) or [("", known[last])]
    op = Formula.model_construct(result=result, let=tuple(lets), operands=tuple(operands))
    roles = weight_uses(op)
    if any(isinstance(term, Einsum) for term in parts):
        roles |= {name: "kernel" for name, tensor in tensors.items() if len(tensor.shape) > 1}
    trained = tuple(Weight(name, tensor.shape, _start(tensor, roles[name])) for name, tensor in tensors.items())
    last.op, last.inputs, last.tensors = op.model_copy(update={"trained": trained}), tuple(inputs), tensors


def _with_lets(parts: Mapping[Term, Name], taken: set[str]) -> list[tuple[str, Term]]:
    """Names what is used twice, or would make a line too long. The last is the result."""
    counts = Counter(argument for term in parts for argument in term.arguments)
    written: dict[Term, Term] = {}
    lets: list[tuple[str, Term]] = []

    def named(key: Term) -> None:
        term = written[key]
        kind = "product" if isinstance(term, Einsum) else _PART_NAMES.get(getattr(term, "function", ""), "term")
        lets.append((_free_name(kind, taken), term))
        written[key] = Name(lets[-1][0])

    def whole(term: Term) -> Term:
        return _simplified(replace(term, arguments=tuple(written.get(each, each) for each in term.arguments)))  # type: ignore[arg-type]

    for term, key in parts.items():
        for each in term.arguments if isinstance(term, Einsum) else ():
            if written.get(each, each).arguments and len(text(written[each])) > _LONGEST // 3:
                named(each)
        while len(text(whole(term))) > _LONGEST:
            inner = [each for each in term.arguments if written.get(each, each).arguments]
            if not inner:
                break
            named(max(inner, key=lambda each: len(text(written[each]))))
        written[key] = whole(term)
        if counts[key] > 1 and getattr(term, "function", "") != "count":
            named(key)
    return [*lets, ("", written[key])] if parts else []


def _simplified(term: Term) -> Term:
    """One index for slices of different axes."""
    match term:
        case Index((Index(arguments, inner),), outer):
            pairs = list(itertools.zip_longest(inner, outer, fillvalue=Cut()))
            if all(Cut() in pair for pair in pairs):
                return Index(arguments, tuple(first if second == Cut() else second for first, second in pairs))
    return term


def _weights(
    uses: Mapping[tuple[TracedOp, str], ModelTensor], operands: Sequence[str]
) -> tuple[dict[str, ModelTensor], dict[tuple[TracedOp, str], Term]]:
    """The formula's weights, and a term for each use. Uses of single values and rows of one parameter are slices."""
    by_source = defaultdict(list)
    for key, tensor in uses.items():
        index = torch.arange(tensor.source.numel(), device="cpu") if tensor.index is None else tensor.index
        shape = list(index.shape)
        while shape[1:] and shape[-1] == 1:
            shape.pop()
        by_source[id(tensor.source)].append((key, replace(tensor, index=index.reshape(shape))))
    tensors: dict[str, ModelTensor] = {}
    terms: dict[tuple[TracedOp, str], Term] = {}
    names: dict[object, Name] = {}
    for own in by_source.values():
        rows = [
            tensor.index.tolist() if tensor.index is not None and len(tensor.shape) == 1 else [] for _, tensor in own
        ]
        whole = sorted(set(itertools.chain(*rows)))
        cuts = [_cut(row, whole) for row in rows]
        for (key, tensor), cut in zip(own, cuts, strict=True):
            sliced = None not in cuts and cut is not None
            tensor = replace(tensor, index=torch.tensor(whole, device="cpu")) if sliced else tensor
            if (tensor.identity, tensor.shape) not in names:
                name = _free_name(tensor.name, {*operands, *tensors})
                names[tensor.identity, tensor.shape], tensors[name] = Name(name), tensor
            term = names[tensor.identity, tensor.shape]
            terms[key] = Index((term,), (cut,)) if sliced and cut and cut != Cut() else term
    return tensors, terms


def _cut(row: list[int], whole: list[int]) -> Cut | None:
    if row == whole or not row:
        return Cut() if row else None
    start, stop = whole.index(row[0]), whole.index(row[-1]) + 1
    step = whole.index(row[1]) - start if row[1:] else 1
    return Cut(start, stop, step if step > 1 else None) if step > 0 and whole[start:stop:step] == row else None


def _free_name(name: str, taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]
    if not name[:1].isalpha() or name in (
        *RESERVED,
        *ELEMENTWISE,
        *REDUCTIONS,
        "space",
        "channels",
        "concat",
        "einsum",
    ):
        name = f"weight_{name}".strip("_")
    name = next(
        each for each in itertools.chain([name], (f"{name}{n}" for n in itertools.count(2))) if each not in taken
    )
    taken.add(name)
    return name


def weight_uses(op: Formula) -> dict[str, Role]:
    """For each name in a formula, whether it is a `gain`, a `kernel` or else a `bias`, by its first use."""

    def uses(term: Term, role: Role) -> Iterator[tuple[str, Role]]:
        if isinstance(term, Name):
            yield term.name, role
        function = getattr(term, "function", "")
        own: Role = "kernel" if isinstance(term, Einsum) else "bias" if function in ("+", "-", "") else "gain"
        for argument in term.arguments:
            yield from uses(argument, role if isinstance(term, Index) else own)

    found = (pair for term in (*(term for _, term in op.let), op.result) for pair in uses(term, "bias"))
    return dict(reversed(list(found)))


def _start(tensor: ModelTensor, role: str) -> float | str:
    value = start_value(tensor.source)
    return value if value is not None else 1 if role == "gain" else "trunc_normal"
