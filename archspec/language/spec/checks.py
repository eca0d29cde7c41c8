"""Finds the mistakes that show without running a spec, so that uncalled blocks and skipped layers are checked too."""

from collections.abc import Iterable
from dataclasses import replace

from archspec.diagnostics import Position, SpecError, closest, correction, error, needs_dollar, quoted, suggest
from archspec.language.spec.document import Document
from archspec.language.spec.keywords import LOOP_VARIABLES
from archspec.language.spec.names import is_typo
from archspec.language.spec.parts import values_of, variables_in
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import field_problems, find_signature, model_signature, signature, written_fields
from archspec.language.spec.symbols import Namespace, Symbols, WrittenLayer, resolve
from archspec.language.spec.syntax import Call, Constant, Construct, Entries, Expression, Layer, Reference, Spec
from archspec.ops import OPS
from archspec.ops.fields import Fields


def check_text(spec: Spec, symbols: Symbols, report: Report) -> None:
    for written in symbols.layers:
        # A standard block that does not fit a spec's own block is reported if it runs, at the user's call.
        if not written.layer.position.source.standard:
            with report.recovering():
                _check_layer(spec, written, report)
    _check_names(symbols, report)
    for name, entry in spec.params.items():
        if isinstance(entry.value, Expression) and name in dict(entry.value.variables()):
            hint = "a param replaces the inherited one whole"
            report.error(entry.value.position, f"`${name}` is defined by itself", hint)
    for key, entries in spec.defaults.items():
        if key not in spec.blocks and key in OPS:
            _check_constants(written_fields(OPS[key]), entries, report)


def check_patch(spec: Spec, patch: Document, report: Report) -> None:
    """The network is not known, so any param, block or default that the patch lacks may be the network's."""
    from archspec.recipe import Recipe

    inserted = tuple(layer for written in patch.edits for layer in written.edit.layers)
    calls = list(patch.defaults)
    for layer, _, _ in resolve(replace(spec, layers=inserted)).layers:
        if isinstance(layer.body, Call) and not layer.position.source.standard:
            calls.append((layer.position, layer.body))
        elif isinstance(layer.body, Construct) and layer.body.type.fields:
            _check_constants(layer.body.type.fields, layer.body.fields, report)
    for position, call in calls:
        with report.recovering():
            _check_call_in_patch(spec, call, position, report)
    with report.recovering():
        recipe = model_signature("train", Recipe).arguments(Call("train", spec.train))
        _check_constants(Recipe, recipe, report)


def _check_call_in_patch(spec: Spec, call: Call, position: Position, report: Report) -> None:
    """An unknown name is a mistake only if it is one typo away from a known one."""
    blocks = {} if call.is_op else spec.blocks
    if call.key.startswith("$"):
        return
    if find_signature(call.key, blocks) is None:
        match = closest(call.key, [*OPS, *blocks])
        if not (match and is_typo(call.key, match)):
            return
    arguments = signature(call.key, position, blocks).arguments(call)
    if call.key in OPS and call.key not in blocks:
        _check_constants(written_fields(OPS[call.key]), arguments, report)


def unknown_variable(name: str, position: Position, known: Iterable[str]) -> SpecError:
    if name in LOOP_VARIABLES:
        hint = "a block does not see its caller's loop: pass the value as an argument, or aim an edit with `at`"
        return error(position, f"`${name}` is used outside a loop, `split` or `dense_block`", hint)
    if name == "in_channels":
        return error(position, "`$in_channels` is used outside a block", "`$channels` is what arrives at this layer")
    names = [f"${each}" for each in dict.fromkeys([*known, "channels", "size"])]
    return error(position, f"unknown parameter {quoted('$' + name)}", suggest(f"${name}", names, "parameters here"))


def refuse_word(report: Report, word: str, position: Position) -> None:
    """A word that is compared, and that is also a param's name, has nearly always lost its `$`."""
    hint = f"{needs_dollar(word)}; for the word itself, write `'{word}'` in the expression"
    report.refuse(position, f"`{word}` is text here, but also a param", correction(word, f"${word}", hint))


def _check_names(symbols: Symbols, report: Report) -> None:
    for variable in symbols.variables:
        if variable.origin == "unknown":
            report.recover(unknown_variable(variable.name, variable.position, variable.namespace.names()))
    for expression, namespace in symbols.expressions:
        for word, position in expression.compared_words():
            if namespace.declares(word) and not position.source.standard:
                refuse_word(report, word, position)


def _check_layer(spec: Spec, written: WrittenLayer, report: Report) -> None:
    layer, namespace = written.layer, written.namespace
    if layer.loop is not None:
        _check_modifiers_beside_loop(layer, report)
        namespace = namespace.inside(layer.loop)
    if isinstance(layer.body, Call):
        _check_indexed_arguments(layer.body, namespace, report)
        if not layer.body.key.startswith("$"):
            _check_call(spec, layer.body, written._replace(namespace=namespace), report)
    elif isinstance(layer.body, Construct) and (model := layer.body.type.fields):
        _check_constants(model, layer.body.fields, report)
        model_signature(layer.body.key, model).check_complete(layer.body.fields, layer.position)


def _check_modifiers_beside_loop(layer: Layer, report: Report) -> None:
    """In `{repeat: 2, when: $first, ...}`, `$first` could belong to this loop or to one round it."""
    assert layer.loop is not None
    for modifier, value in (("when", layer.when), ("from", layer.reads)):
        for name, position in variables_in(value):
            if name in LOOP_VARIABLES or name in layer.loop.lists:
                message = f"`${name}` in a `{modifier}` beside a loop could mean this loop or an outer one"
                hint = f"nest them with `layers`: the loop outside and `{modifier}` inside applies it on each pass"
                report.error(position, message, hint)


def _check_indexed_arguments(call: Call, namespace: Namespace, report: Report) -> None:
    """A block's argument `widths[0]` is read as the path of a layer, though `$widths[0]` is meant."""
    if call.is_op:
        return
    for value in (call.first, *values_of(call.arguments)):
        if isinstance(value, Reference):
            name = value.text.partition("[")[0]
            if namespace.declares(name):
                report.error(value.position, f"`{name}` is text here", needs_dollar(name))


def _check_call(spec: Spec, call: Call, written: WrittenLayer, report: Report) -> None:
    position = written.layer.position
    callee = signature(call.key, position, {} if call.is_op else spec.blocks, written.namespace.declares)
    arguments = callee.arguments(call)
    if call.is_op:
        _check_constants(written_fields(OPS[call.key]), arguments, report)
    if not written.is_value:
        callee.check_complete({*arguments, *spec.defaults.get(call.key, ())}, position)


def _check_constants(model: type[Fields], entries: Entries, report: Report) -> None:
    """The fields that are expressions are validated when they run."""
    values = {name: entry.value.value for name, entry in entries.items() if isinstance(entry.value, Constant)}
    if values:
        for name, problem in field_problems(model, values).items():
            if name in entries:
                report.error(entries[name].value.position, problem.message, problem.hint)
