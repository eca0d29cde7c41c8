"""Loads the spec of a `network` layer."""

from dataclasses import replace
from pathlib import Path

from archspec.diagnostics import Diagnostic, SpecError, error
from archspec.language.spec import limits
from archspec.language.spec.checks import check_text
from archspec.language.spec.effects import check_effects, check_variables_are_used
from archspec.language.spec.inheritance import Lineage
from archspec.language.spec.loader import merge_lineage, with_params
from archspec.language.spec.parser import mismatch
from archspec.language.spec.reader import Scalar, YamlMapping, as_list
from archspec.language.spec.report import Report
from archspec.language.spec.standard import standard_blocks
from archspec.language.spec.symbols import Symbols, resolve
from archspec.language.spec.syntax import Constant, Entry, Spec, Subnetwork, Word

PARENTS_KEY = "of"  # In a `spec` that is written out: what it stands for, where a layer extends several in turn.


def check_spec(spec: Spec, symbols: Symbols, report: Report) -> None:
    """All that can be checked without running the spec."""
    check_text(spec, symbols, report)
    if not report.unreadable:
        check_effects(spec, symbols, report)
    for network in symbols.networks():
        # One whose `extends` is computed is loaded when it runs.
        with report.recovering():
            match network.extends:
                case None:
                    load_subnetwork(network, (), spec, report)
                case Constant(value=Word() as name):
                    load_subnetwork(network, (name,), spec, report)


def load_subnetwork(network: Subnetwork, parents: tuple[Word, ...], outer: Spec, report: Report) -> Spec:
    """The spec, loaded once for each value of `extends`. Raises its mistakes."""
    if parents not in network.loaded:
        inner = Report(report.files)
        try:
            with inner.raising(network.position.source):
                spec = merge_subnetwork(network, parents, outer, inner)
                symbols = resolve(spec)
                check_spec(spec, symbols, inner)
                check_variables_are_used(spec, symbols, inner)
            network.loaded[parents] = spec
            report.has_spared |= inner.has_spared
        except limits.LimitError:
            raise
        except SpecError as failure:
            network.loaded[parents] = SpecError(*(_explained(each, outer) for each in failure.diagnostics))
    if isinstance(loaded := network.loaded[parents], SpecError):
        raise loaded
    return loaded


def _explained(mistake: Diagnostic, outer: Spec) -> Diagnostic:
    """With a note if it points at a block or param of the spec round the network."""
    position = mistake.position
    word = position.text[position.column - 1 :][: position.length]
    if word.startswith("$") and word[1:] in outer.params:
        note = f"a `network` sees only its own params: pass this one on with `params: {{{word[1:]}: {word}}}`"
    elif word in outer.blocks and not outer.blocks[word].standard:
        note = "a `network` sees only its own blocks: write this one in its `blocks`, or in a patch that it extends"
    else:
        return mistake
    return replace(mistake, notes=(*mistake.notes, note)) if position.source is outer.position.source else mistake


def merge_subnetwork(network: Subnetwork, parents: tuple[Word, ...], outer: Spec, report: Report) -> Spec:
    """The spec of a `network` layer that extends `parents`, not yet checked."""
    place = f"{network.position} {' '.join(parents)}"
    if place in outer.enclosing:
        raise error(network.position, "this network holds itself", "for recursion, use a block with a `when`")
    if len(outer.enclosing) >= limits.DEPTH:
        raise limits.too_deep(network.position)
    report.files.count.spend(network.position)
    lineage = Lineage(report, standard_blocks())
    written_out = _written_out(network.table, parents)
    if written_out is None:
        lineage.add_parents(parents)
    root = written_out or network.table
    report.files.bytes.spend(network.position, root.size)
    values = {key: value for key, value in root.values.items() if key not in ("spec", PARENTS_KEY)}
    lineage.roots.append(YamlMapping(network.position, values, {key: root.keys[key] for key in values}))
    name = Path(parents[0]).stem if parents else "network"
    spec = merge_lineage(lineage, len(lineage.roots) - 1, name)
    spec = with_params(spec, _declared_by_call(network, spec))
    spec = replace(spec, train={}, enclosing=(*outer.enclosing, place))
    if written_out is not None:  # It has no more use for a param that chose one of its own networks.
        spec = replace(spec, own_params={})
    return spec


def _declared_by_call(network: Subnetwork, spec: Spec) -> dict[str, Entry]:
    """The call gives these params their values. If it gives `$default`, the spec's own value holds."""
    declared = {}
    for name, (position, _) in network.params.items():
        required = Constant(position, Word.at("required", position))
        declared[name] = Entry(position, spec.params[name].value if name in spec.params else required)
    return declared


def _written_out(table: YamlMapping, parents: tuple[Word, ...]) -> YamlMapping | None:
    """The spec that `Network.text()` has put in the place of these parents."""
    if (written := table.values.get("spec")) is None:
        return None
    if len(table.values) > 1:
        raise error(table.keys["spec"], "a `spec` is whole, so only `params` and `until` can stand beside it")
    for root in as_list(written):
        if not isinstance(root, YamlMapping) or "extends" in root.values:
            raise mismatch(root, "`spec` holds a whole spec, as `text()` writes it", "name a file with `extends`")
        key = root.values.get(PARENTS_KEY)
        if (key.text if isinstance(key, Scalar) else "") == " ".join(parents):
            return root
    return None
