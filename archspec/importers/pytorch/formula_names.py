"""Finishes a formula for people to read: names for its operands, its weights, and its long or repeated parts."""

import itertools
import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from archspec.importers.pytorch.parameters import initial_value, numbering
from archspec.importers.trace import ModelTensor, TracedOp
from archspec.language.spec.names import RESERVED
from archspec.ops.base import Role
from archspec.ops.formula import Formula, Weight
from archspec.ops.formula.op import STORED
from archspec.ops.formula.primitives import PRIMITIVES
from archspec.ops.formula.terms import Apply, Cut, Einsum, Index, Name, Reduce, Term, text

_LONGEST = 76  # A longer expression gets a `let`.
_TAKEN_WORDS = {*RESERVED, *PRIMITIVES, *keyword.kwlist, "space", "channels"}
_PART_NAMES = {
    "mean": "average",
    "var": "variance",
    "sum": "total",
    "softmax": "shares",
    "sqrt": "root",
    "-": "offset",
    "/": "ratio",
}

Use = tuple[TracedOp, str]  # A step, and its name for a weight.


def finish_formula(run: list[TracedOp], terms: Mapping[TracedOp, Term]) -> None:
    """Makes the last step of a run the formula for all of it. `terms` says what each step computes."""
    inputs = list(dict.fromkeys(source for step in run for source in step.inputs if source not in run))
    operands = _operand_names(len(inputs))
    uses = {(step, name): tensor for step in run for name, tensor in step.tensors.items()}
    tensors, weight_terms = _named_weights(uses, operands)
    results: dict[TracedOp, Term] = {source: Name(name) for source, name in zip(inputs, operands, strict=True)}
    parts: dict[Term, Name] = {}
    for step in run:
        meanings = {str(place): results[source] for place, source in enumerate(step.inputs)}
        meanings |= {name: _rewritten(weight_terms[step, name], partial(_as_part, parts, {})) for name in step.tensors}
        results[step] = _rewritten(terms[step], partial(_as_part, parts, meanings))
    last = run[-1]
    lets, result = _Lets(parts, {*operands, *tensors}).write(results[last])
    op = Formula.model_construct(result=result, let=tuple(lets), operands=tuple(operands))
    used = {term.name for term in op.program.walk() if isinstance(term, Name)}
    last.tensors = {name: tensor for name, tensor in tensors.items() if name in used}
    last.op, last.inputs = _with_weights(op, last.tensors), tuple(inputs)


def _operand_names(count: int) -> list[str]:
    letters = "xyzuvw"
    return list(letters[:count]) if count <= len(letters) else [f"x{place}" for place in range(count)]


def _rewritten(term: Term, change: Callable[[Term], Term]) -> Term:
    """With `change` applied to each term, after its arguments."""
    return change(_with_arguments(term, [_rewritten(each, change) for each in term.arguments]))


def _with_arguments(term: Term, arguments: Sequence[Term]) -> Term:
    return replace(term, arguments=tuple(arguments)) if arguments else term  # type: ignore[arg-type]


def _as_part(parts: dict[Term, Name], meanings: Mapping[str, Term], term: Term) -> Term:
    """Each different term is kept once in `parts`, and a provisional name stands for it in other terms."""
    if isinstance(term, Name):
        return meanings.get(term.name, term)
    return parts.setdefault(term, Name(f"_{len(parts)}")) if term.arguments else term


class _Lets:
    """Writes the parts out again, and names those that are used twice or would make a line too long."""

    def __init__(self, parts: Mapping[Term, Name], taken: set[str]) -> None:
        self.parts, self.taken = parts, taken
        self.written: dict[Term, Term] = {}  # By provisional name.
        self.lets: list[tuple[str, Term]] = []

    def write(self, result: Term) -> tuple[list[tuple[str, Term]], Term]:
        counts = Counter(argument for term in self.parts for argument in term.arguments)
        for term, key in self.parts.items():
            self._shorten(term)
            self.written[key] = self._whole(term)
            if counts[key] > 1 and _function(term) != "count":
                self._name(key)
        return self.lets, self.written.get(result, result)

    def _shorten(self, term: Term) -> None:
        inner = [each for each in dict.fromkeys(term.arguments) if self.written.get(each, each).arguments]
        if isinstance(term, Einsum):
            for each in [each for each in inner if self._length(each) > _LONGEST // 3]:
                self._name(each)
                inner.remove(each)
        while inner and len(text(self._whole(term))) > _LONGEST:
            longest = max(inner, key=self._length)
            self._name(longest)
            inner.remove(longest)

    def _length(self, key: Term) -> int:
        return len(text(self.written[key]))

    def _name(self, key: Term) -> None:
        term = self.written[key]
        word = "product" if isinstance(term, Einsum) else _PART_NAMES.get(_function(term), "term")
        name = _free_name(word, self.taken)
        self.lets.append((name, term))
        self.written[key] = Name(name)

    def _whole(self, term: Term) -> Term:
        return _with_one_index(_with_arguments(term, [self.written.get(each, each) for each in term.arguments]))


def _function(term: Term) -> str:
    return term.function if isinstance(term, Apply | Reduce) else ""


def _with_one_index(term: Term) -> Term:
    """`x[:, 1:][:, :, 2:]` is `x[:, 1:, 2:]`."""
    match term:
        case Index((Index(arguments, inner),), outer):
            pairs = list(itertools.zip_longest(inner, outer, fillvalue=Cut()))
            if all(Cut() in pair for pair in pairs):
                return Index(arguments, tuple(first if second == Cut() else second for first, second in pairs))
    return term


def _named_weights(
    uses: Mapping[Use, ModelTensor], operands: Sequence[str]
) -> tuple[dict[str, ModelTensor], dict[Use, Term]]:
    """The formula's weights, and a term for each use."""
    by_source: dict[object, dict[Use, ModelTensor]] = defaultdict(dict)
    for use, tensor in uses.items():
        by_source[id(tensor.source)][use] = _without_trailing_ones(tensor)
    tensors: dict[str, ModelTensor] = {}
    terms: dict[Use, Term] = {}
    names: dict[object, Name] = {}
    for own in by_source.values():
        for use, (tensor, cut) in zip(own, _as_slices(list(own.values())), strict=True):
            key = tensor.identity, tensor.shape
            if key not in names:
                names[key] = Name(_free_name(tensor.name, {*operands, *tensors}))
                tensors[names[key].name] = tensor
            terms[use] = names[key] if cut == Cut() else Index((names[key],), (cut,))
    return tensors, terms


def _without_trailing_ones(tensor: ModelTensor) -> ModelTensor:
    """A formula gives a tensor axes of 1 at its end by itself."""
    shape = list(tensor.shape)
    while len(shape) > 1 and shape[-1] == 1:
        shape.pop()
    index = numbering(tensor.shape) if tensor.index is None else tensor.index
    return replace(tensor, index=index.reshape(shape or [1]))


def _as_slices(tensors: list[ModelTensor]) -> list[tuple[ModelTensor, Cut]]:
    """Single values and rows of one parameter become slices of one weight: `w[0] * x + w[1] * y`."""
    rows = [tensor.index.tolist() for tensor in tensors if tensor.index is not None and len(tensor.shape) == 1]
    entries = sorted(set(itertools.chain(*rows)))
    cuts = [cut for row in rows if (cut := _cut(row, entries)) is not None]
    if len(cuts) < len(tensors):
        return [(tensor, Cut()) for tensor in tensors]
    whole = replace(tensors[0], index=torch.tensor(entries, device="cpu"))
    return [(whole, cut) for cut in cuts]


def _cut(row: list[int], whole: list[int]) -> Cut | None:
    if row == whole:
        return Cut()
    start, stop = whole.index(row[0]), whole.index(row[-1]) + 1
    step = whole.index(row[1]) - start if len(row) > 1 else 1
    return Cut(start, stop, step if step > 1 else None) if step > 0 and whole[start:stop:step] == row else None


def _free_name(name: str, taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]
    if not name[:1].isalpha() or name in _TAKEN_WORDS:
        name = f"weight_{name}".strip("_")
    candidates = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
    name = next(each for each in candidates if each not in taken)
    taken.add(name)
    return name


def _with_weights(op: Formula, tensors: Mapping[str, ModelTensor]) -> Formula:
    roles = weight_roles(op)
    has_product = any(isinstance(term, Einsum) for term in op.program.walk())
    trained, fixed = [], []
    for name, tensor in tensors.items():
        is_gain = roles[name] == "gain" and not (has_product and len(tensor.shape) > 1)
        value = initial_value(tensor.source)
        if not tensor.trainable:
            fixed.append(Weight(name, tensor.shape, STORED))
        elif value is not None:
            trained.append(Weight(name, tensor.shape, value))
        else:
            trained.append(Weight(name, tensor.shape, 1 if is_gain else "trunc_normal"))
    return op.model_copy(update={"trained": tuple(trained), "fixed": tuple(fixed)})


def weight_roles(op: Formula) -> dict[str, Role]:
    """For each name in a formula: by its first use a `gain`, a `kernel` or else a `bias`, unless it is a `constant`."""
    roles: dict[str, Role] = {weight.name: "constant" for weight in op.fixed}
    for term in (*(term for _, term in op.let), op.result):
        for name, role in _uses(term, "bias"):
            roles.setdefault(name, role)
    return roles


def _uses(term: Term, role: Role) -> Iterator[tuple[str, Role]]:
    if isinstance(term, Name):
        yield term.name, role
    elif isinstance(term, Einsum):
        role = "kernel"
    elif not isinstance(term, Index):
        role = "bias" if _function(term) in ("+", "-", "") else "gain"
    for argument in term.arguments:
        yield from _uses(argument, role)
