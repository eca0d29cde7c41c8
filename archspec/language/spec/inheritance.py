"""The files that a spec is made of, in the order in which they are merged."""

from collections.abc import Iterable
from pathlib import Path

from archspec.diagnostics import Position, error
from archspec.language.spec import limits
from archspec.language.spec.document import Document, block_names, parents_of, parse_document, read_document
from archspec.language.spec.layers import LayerParser
from archspec.language.spec.reader import Table
from archspec.language.spec.report import Report
from archspec.language.spec.sources import SpecFile, open_parent


class Lineage:
    """Files are read before any is parsed, since a block in one decides what a key in another means."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.opened: list[Path] = []  # Also those that turn out to be wrong.
        self.files: list[tuple[SpecFile, Table]] = []  # Each after those that it extends.
        self.merged: set[Path] = set()
        self.budget = limits.Budget(limits.FILES, "files in one spec")

    def add(self, file: SpecFile, children: tuple[Path, ...] = ()) -> Table:
        path = [file.path.resolve()] if file.path else []
        self.opened += [file.path] if file.path else []
        root = read_document(file.source, self.report)
        self.add_parents([(name.text, name.position) for name in parents_of(root)], file, (*children, *path))
        self.files.append((file, root))
        self.merged.update(path)
        return root

    def add_parents(self, names: Iterable[tuple[str, Position]], file: SpecFile, children: tuple[Path, ...]) -> None:
        # Where two variants have one parent, merging it again for the second would undo the first.
        shared = set(self.merged)
        for name, position in names:
            parent = open_parent(name, position, file)
            assert parent.path is not None
            if parent.path.resolve() in children:
                cycle = " -> ".join(each.name for each in (*children, parent.path))
                raise error(position, f"a cycle of `extends`: {cycle}")
            if len(children) > limits.DEPTH:
                raise limits.exceeded(position, f"`extends` {limits.DEPTH} deep")
            self.budget.spend(position)
            if parent.path.resolve() not in shared:
                self.add(parent, children)

    def parser(self, bundled: bool = False) -> LayerParser:
        """A bundled spec is whole without the user's files, so their blocks do not change what its keys mean."""
        roots = (root for file, root in self.files if file.is_bundled or not bundled)
        return LayerParser(self.report, {name for root in roots for name in block_names(root)})

    def documents(self) -> list[Document]:
        parsers = {bundled: self.parser(bundled) for bundled in (False, True)}
        return [parse_document(root, parsers[file.is_bundled]) for file, root in self.files]
