"""The files that a spec is made of, in the order in which they are merged."""

from collections.abc import Collection, Iterable
from pathlib import Path

from archspec.diagnostics import Source, error
from archspec.language.spec import limits
from archspec.language.spec.document import Document, block_names, parents_of, parse_document, read_document
from archspec.language.spec.parser import LayerParser
from archspec.language.spec.reader import YamlMapping
from archspec.language.spec.report import Report
from archspec.language.spec.sources import is_bundled, open_parent
from archspec.language.spec.syntax import Word


class Lineage:
    """Files are read before any is parsed, since a block in one decides what a key in another means."""

    def __init__(self, report: Report, standard: Collection[str] = ()) -> None:
        self.report, self.standard = report, standard
        self.roots: list[YamlMapping] = []  # Each after those that it extends.
        self.listed_patches: set[int] = set()  # The places of the patches in the spec's own `extends`.
        self.merged: set[Path] = set()

    def add(self, file: Source, children: tuple[Path, ...] = (), depth: int = 0) -> YamlMapping:
        """Add a file after those that it extends. `children` are the files that led here, to catch a cycle."""
        self.report.files.sources.append(file)
        if file.path is not None:
            children = (*children, file.path.resolve())
        root = read_document(file, self.report)
        self.add_parents(parents_of(root), children, depth)
        self.roots.append(root)
        if file.path is not None:
            self.merged.add(children[-1])
        return root

    def add_parents(self, names: Iterable[Word], children: tuple[Path, ...] = (), depth: int = 0) -> None:
        files = self.report.files
        # Where two variants have one parent, merging it again for the second would undo the first.
        shared = set(self.merged)
        for name in names:
            files.count.spend(name.position)
            parent = open_parent(name, name.position, files.unsaved)
            files.bytes.spend(name.position, len(parent.text))
            assert parent.path is not None
            path = files.parents[name.position] = parent.path.resolve()
            if path in children:
                cycle = " -> ".join(each.name for each in (*children, parent.path))
                raise error(name.position, f"a cycle of `extends`: {cycle}")
            if depth >= limits.DEPTH:
                raise limits.exceeded(name.position, f"`extends` {limits.DEPTH} deep")
            if path in shared:
                continue
            root = self.add(parent, children, depth + 1)
            is_patch = "layers" not in root.values and "extends" not in root.values
            if depth == 0 and is_patch:
                self.listed_patches.add(len(self.roots) - 1)

    def parser(self, bundled: bool = False) -> LayerParser:
        """A bundled spec is whole without the user's blocks and ops, so those do not change what its keys mean."""
        roots = (root for root in self.roots if not bundled or is_bundled(root.position.source))
        own = {name for root in roots for name in block_names(root)}
        return LayerParser(self.report, own.union(self.standard) if bundled else own)

    def documents(self) -> list[Document]:
        parsers = {bundled: self.parser(bundled) for bundled in (False, True)}
        return [parse_document(root, parsers[is_bundled(root.position.source)]) for root in self.roots]
