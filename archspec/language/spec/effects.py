"""Reports what is written to no effect: a param, an argument, a loop's variable, a default, or a misnamed block."""

from collections import defaultdict
from collections.abc import Iterable

from archspec.diagnostics import Position, closest, correction, quoted
from archspec.language.spec import limits
from archspec.language.spec.names import is_typo
from archspec.language.spec.report import Report
from archspec.language.spec.symbols import Symbols, Variable
from archspec.language.spec.syntax import Block, Call, Entries, Spec


def check_effects(spec: Spec, symbols: Symbols, report: Report) -> None:
    _check_params(spec, symbols, report)
    _check_defaults(spec, symbols, report)
    _check_blocks(spec, symbols, report)


def check_variables_are_used(spec: Spec, symbols: Symbols, report: Report) -> None:
    """Only for a spec without other mistakes, since a misspelt `$name` also leaves a variable unused."""
    if report:
        return
    uses: dict[Position | None, list[Variable]] = defaultdict(list)
    for variable in symbols.variables:
        uses[variable.declaration].append(variable)
    for key, given in _given_arguments(spec, symbols).items():
        if key in spec.blocks and not spec.blocks[key].standard:
            _check_arguments(key, spec.blocks[key], given, uses, report)
    for loop in symbols.loops:
        if len(loop.lists) == 1:
            continue  # A loop's only variable may be there just to count the passes.
        for name, entry in loop.lists.items():
            if entry.position not in uses:
                message = f"nothing in this loop uses `${name}`"
                report.refuse(entry.position, message, "use it, or remove its list", is_inherited=name in loop.spared)


def _check_params(spec: Spec, symbols: Symbols, report: Report) -> None:
    """A file may offer a block with its params, but setting a param of another file's unused block does nothing."""
    used = symbols.used_params()
    used_in_file = {(each.name, each.position.source) for each in symbols.variables if each.origin == "spec"}
    for name, position in spec.own_params.items():
        if name in symbols.reachable_params or (name, position.source) in used_in_file:
            continue
        if name in used:
            hint = "only a block that this network never calls mentions it"
        elif match := closest(name, [param for param in spec.params if param in used]):
            hint = correction(name, match)
        else:
            hint = _owner_hint(spec, symbols, name) or f"use it as `${name}`, or remove it"
        report.error(position, f"nothing uses the param {quoted(name)}", hint)


def _check_defaults(spec: Spec, symbols: Symbols, report: Report) -> None:
    calls = (each.layer for each in symbols.layers)
    called_in_file = {(layer.body.key, layer.position.source) for layer in calls if isinstance(layer.body, Call)}
    for key, position in spec.own_defaults.items():
        if key not in symbols.mentions:
            report.error(position, f"nothing uses `{key}`, so its defaults have no effect")
            continue
        if (key, position.source) in called_in_file:
            continue  # The user sees it when a call of their own wins.
        always_given = symbols.always_given(key)
        for name, entry in spec.defaults.get(key, {}).items():
            if name in always_given and entry.position.source is position.source:
                message = f"every use of `{key}` gives its own `{name}`, so this default has no effect"
                hint = _owner_hint(spec, symbols, name, besides=key) or "change those uses with `edits`"
                report.error(entry.position, message, hint)


def _owner_hint(spec: Spec, symbols: Symbols, name: str, besides: str = "") -> str | None:
    for key, block in spec.blocks.items():
        if name in block.params and key in symbols.mentions and key != besides:
            return f"`{key}` has its own `{name}`; set that with `defaults: {{{key}: {{{name}: ...}}}}`"
    return None


def _given_arguments(spec: Spec, symbols: Symbols) -> dict[str, list[Entries]]:
    """For each key, what its calls, the `change` edits and `defaults` give it.

    A call through a param is not among them, since it gives the same arguments to blocks that need different ones.
    """
    given = {key: [*calls, spec.defaults.get(key, {})] for key, calls in symbols.mentions.items()}
    for edit in spec.edits:
        if edit.every and edit.target in given:
            given[edit.target].append(edit.fields)
    for layer, _, _ in symbols.layers:
        if isinstance(layer.body, Call) and layer.body.key in given:
            given[layer.body.key] += [edit.fields for edit in layer.edits]
    return given


def _check_arguments(
    key: str, block: Block, given: list[Entries], uses: dict[Position | None, list[Variable]], report: Report
) -> None:
    unused = _unused_params(block, uses, assumed=())
    never_used = _unused_params(block, uses, assumed=block.spared)
    for arguments in given:
        for name in unused.intersection(arguments):
            position = arguments[name].position
            declaration = block.params[name].position
            message = f"the block `{key}` never uses `{name}`, so this has no effect"
            hint = f"use `${name}` in the block, which declares it at {declaration}, or leave the argument out"
            report.refuse(position, message, hint, is_inherited=name not in never_used or position.source.standard)


def _unused_params(block: Block, uses: dict[Position | None, list[Variable]], assumed: Iterable[str]) -> set[str]:
    """A param that only the default of an unused one mentions is unused too. Those in `assumed` count as used."""
    needed_by: dict[str, list[str]] = defaultdict(list)  # Under "" are those that the block's layers use.
    for name, entry in block.params.items():
        for use in uses.get(entry.position, ()):
            needed_by[use.namespace.own_default].append(name)
    unused = set(block.params)
    pending = [*needed_by[""], *assumed]
    while pending:
        name = pending.pop()
        if name in unused:
            unused.remove(name)
            pending += needed_by[name]
    return unused


def _check_blocks(spec: Spec, symbols: Symbols, report: Report) -> None:
    """A file may offer blocks that it does not call, so only a name one typo from an inherited one is refused."""
    own = spec.position.source
    sources = {name: block.position.source for name, block in spec.blocks.items() if name in symbols.mentions}
    inherited = [name for name, source in sources.items() if source is not own and not source.standard]
    for name in spec.own_blocks[: limits.ERRORS]:
        match = None if name in symbols.mentions else closest(name, inherited)
        if match and is_typo(name, match):
            hint = correction(name, match, f"did you mean to replace `{match}`?")
            report.error(spec.blocks[name].position, f"nothing calls the block `{name}`", hint)
