"""Shares `--set` and `--sweep` among several specs, not all of which need have the param."""

import sys
from collections.abc import Collection, Sequence

from archspec.diagnostics import printable
from archspec.language.spec.loader import load_spec
from archspec.language.spec.report import Report
from archspec.language.spec.sources import open_spec


def share(specs: Sequence[str], combinations: Sequence[Sequence[str]]) -> list[tuple[str, list[str]]]:
    """Each spec with each distinct part that it takes of the combinations of `name=value` texts.

    So a baseline without the swept param appears once. A name that no spec has stays, to be refused on loading.
    """
    names = dict.fromkeys(_name(setting) for combination in combinations for setting in combination)
    declared = [_declared(spec) if names else () for spec in specs]
    shared = []
    for spec, own in zip(specs, declared, strict=True):
        lacking = [name for name in names if name not in own and any(name in other for other in declared)]
        if lacking:
            print(printable(f"note: {spec} has no param {' or '.join(lacking)} to set"), file=sys.stderr)
        parts = (tuple(text for text in combination if _name(text) not in lacking) for combination in combinations)
        shared += [(spec, list(part)) for part in dict.fromkeys(parts)]
    return shared


def _name(setting: str) -> str:
    return setting.partition("=")[0].strip()


def _declared(spec: str) -> Collection[str]:
    file, report = open_spec(spec), Report()
    with report.raising(file.source):
        return load_spec(file, {}, None, report).params
