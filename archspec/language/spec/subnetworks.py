"""Loads the spec of a `network` layer."""

from dataclasses import replace
from pathlib import Path

from archspec.diagnostics import Diagnostic, SpecError, error
from archspec.language.spec import limits
from archspec.language.spec.checks import Mentions, check_text
from archspec.language.spec.effects import check_effects, check_variables_are_used
from archspec.language.spec.inheritance import Lineage
from archspec.language.spec.layers import mismatch
from archspec.language.spec.loader import merge_lineage, standard_blocks, with_params
from archspec.language.spec.reader import Items, Scalar, Table
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Constant, Entry, Spec, Subnetwork, Word

PARENTS_KEY = "of"  # In a `spec` that is written out: what it stands for, where a layer extends several in turn.


def check_spec(spec: Spec, report: Report) -> Mentions:
    """All that can be checked without running the spec."""
    mentions = check_text(spec, report)
    if not report.unreadable:
        check_effects(spec, mentions, report)
    for network in mentions.networks:
        name = network.extends.value if isinstance(network.extends, Constant) else None
        if network.extends is None or isinstance(name, Word):
            with report.recovering():
                load_subnetwork(network, (name,) if isinstance(name, Word) else (), spec, report)
    return mentions


def load_subnetwork(network: Subnetwork, parents: tuple[Word, ...], outer: Spec, report: Report) -> Spec:
    """The spec, loaded once for each value of `extends`. Raises its mistakes."""
    if parents not in network.loaded:
        inner = Report(report.files)
        try:
            with inner.raising(network.position.source):
                spec = _load(network, parents, outer, inner)
            network.loaded[parents] = spec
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


def _load(network: Subnetwork, parents: tuple[Word, ...], outer: Spec, report: Report) -> Spec:
    place = f"{network.position} {' '.join(parents)}"
    if place in outer.enclosing:
        raise error(network.position, "this network holds itself", "for recursion, use a block with a `when`")
    if len(outer.enclosing) >= limits.DEPTH:
        raise limits.too_deep(network.position)
    report.files.count.spend(network.position)
    lineage = Lineage(report, standard_blocks())
    if (root := _written_out(network.table, parents)) is None:
        lineage.add_parents(parents)
    root = root or network.table
    report.files.bytes.spend(network.position, root.size)
    keys = [key for key in root.values if key not in ("spec", PARENTS_KEY)]
    lineage.roots.append(
        Table(network.position, {key: root.values[key] for key in keys}, {key: root.keys[key] for key in keys})
    )
    spec = merge_lineage(lineage, len(lineage.roots) - 1, Path(parents[0]).stem if parents else "network")
    # The call gives these their values, unless it gives `$default`.
    given = {
        name: Entry(at, spec.params[name].value if name in spec.params else Constant(at, Word.at("required", at)))
        for name, (at, _) in network.params.items()
    }
    spec = replace(with_params(spec, given), train={}, enclosing=(*outer.enclosing, place))
    if root is not network.table:  # Written out, it has no more use for a param that chose one of its own networks.
        spec = replace(spec, own_params={})
    check_variables_are_used(spec, check_spec(spec, report), report)
    return spec


def _written_out(table: Table, parents: tuple[Word, ...]) -> Table | None:
    """The spec that `Network.text()` has put in the place of these parents."""
    if (written := table.values.get("spec")) is None:
        return None
    if len(table.values) > 1:
        raise error(table.keys["spec"], "a `spec` is whole, so only `params` and `until` can stand beside it")
    for root in written.items if isinstance(written, Items) else [written]:
        if not isinstance(root, Table) or "extends" in root.values:
            raise mismatch(root, "`spec` holds a whole spec, as `text()` writes it", "name a file with `extends`")
        key = root.values.get(PARENTS_KEY)
        if (key.text if isinstance(key, Scalar) else "") == " ".join(parents):
            return root
    return None
