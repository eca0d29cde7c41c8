"""One version of a document, checked, with the look-ups that the requests share."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from archspec.analysis import GraphAnalysis
from archspec.diagnostics import Point, Position, Source, SpecError
from archspec.editor.cursor import Cursor, cursor_at
from archspec.editor.repairs import mended, tree_of
from archspec.editor.text import DocumentText
from archspec.graph.scope import Scope
from archspec.language.expand import Findings, check_file
from archspec.language.expand.sizes import without_suggestions
from archspec.language.spec.document import parents_of
from archspec.language.spec.edits import edit_paths
from archspec.language.spec.keywords import PAYLOAD_KEYS
from archspec.language.spec.reader import Element, Scalar, YamlMapping
from archspec.language.spec.report import Report, SpecFiles
from archspec.language.spec.sources import file_spec, text_spec
from archspec.language.spec.standard import standard_blocks
from archspec.language.spec.subnetworks import merge_subnetwork
from archspec.language.spec.symbols import Namespace, Symbols, Variable, WrittenLayer, resolve
from archspec.language.spec.syntax import Block, Call, Constant, Layer, Spec, Subnetwork, Word

Unsaved = Mapping[Path, str]


class ResolvedSpec(NamedTuple):
    """A merged spec with its names. A document has one of its own, and one for each `network` layer."""

    spec: Spec
    symbols: Symbols


class Checked(NamedTuple):
    source: Source
    findings: Findings


def check(text: str, name: str, path: Path | None, unsaved: Unsaved) -> Checked:
    """As `archspec check`, but without its search for input sizes that work, which takes up to a second."""
    try:
        source = text_spec(text, name) if path is None else file_spec(text, path)
    except SpecError as failure:
        return Checked(failure.diagnostics[0].position.source, Findings(SpecFiles(), failure))
    with without_suggestions():
        return Checked(source, check_file(source, unsaved=unsaved, may_be_patch=True))


class Snapshot:
    """`typed` is the check of the text as it stands. All else is of the text that `mended` makes of it."""

    def __init__(self, uri: str, text: DocumentText, typed: Checked, unsaved: Unsaved) -> None:
        self.uri, self.text, self.typed, self.unsaved = uri, text, typed, unsaved
        self.source, self.findings = typed
        if self.findings.graph is None and self.source.text:
            repaired = {path: mended(each) for path, each in unsaved.items()}
            if mended(text.text) != text.text or repaired != unsaved:
                self.unsaved = repaired
                self.source, self.findings = check(mended(text.text), self.source.name, self.source.path, repaired)

    @cached_property
    def root(self) -> Element | None:
        return tree_of(self.source)

    @cached_property
    def analysis(self) -> GraphAnalysis | None:
        return GraphAnalysis(self.findings.graph) if self.findings.graph else None

    @cached_property
    def parent(self) -> Findings | None:
        """The first spec that it extends, as `archspec diff` takes it."""
        sources = self.findings.files.sources
        with suppress(SpecError):
            if isinstance(self.root, YamlMapping) and parents_of(self.root) and len(sources) > 1:
                return _check_parent(tuple((source.path, source.text) for source in sources[1:] if source.path))
        return None

    def cursor(self, point: Point) -> Cursor | None:
        return cursor_at(self.root, point) if self.root else None

    @cached_property
    def runs(self) -> dict[Position, list[Scope]]:
        """For each layer of this document, its runs: one for each call of its block and each pass of its loops."""
        runs = defaultdict(list)
        for scope in self.findings.graph.root.walk() if self.findings.graph else ():
            if scope.position.source is self.source and _is_run(scope):
                runs[scope.position].append(scope)
        return dict(runs)

    @cached_property
    def programs(self) -> dict[Position | None, ResolvedSpec]:
        """By the key of the `network` layer, and under None the document's own."""
        spec, symbols = self.findings.spec, self.findings.symbols
        if spec is None or symbols is None:
            return {}
        programs: dict[Position | None, ResolvedSpec] = {None: ResolvedSpec(spec, symbols)}
        pending = list(programs.values())
        while pending:
            outer = pending.pop()
            for network in outer.symbols.networks():
                if network.position.source is self.source and (inner := self.inner(network, outer.spec)):
                    programs[network.position] = inner
                    pending.append(inner)
        return programs

    def inner(self, network: Subnetwork, outer: Spec) -> ResolvedSpec | None:
        """It is merged again, since a check keeps nothing of a `network` that has a mistake."""
        parents = next(iter(network.loaded), ())
        if isinstance(network.extends, Constant) and isinstance(network.extends.value, Word):
            parents = (network.extends.value,)
        try:
            spec = merge_subnetwork(network, parents, outer, Report(SpecFiles(self.unsaved)))
        except SpecError:
            return None
        return ResolvedSpec(spec, resolve(spec))

    @cached_property
    def layers(self) -> list[WrittenLayer]:
        """Those that are written in this document."""
        written = (each for program in self.programs.values() for each in program.symbols.layers)
        return [each for each in written if each.layer.position.source is self.source and each.layer.extent]

    def layer_at(self, point: Point) -> Layer | None:
        """The innermost one."""
        extents = {each.layer.extent: each.layer for each in self.layers if each.layer.extent}
        round_point = [extent for extent in extents if point in extent]
        return extents[max(round_point)] if round_point else None

    def variable_at(self, point: Point) -> Variable | None:
        variables = (each for program in self.programs.values() for each in program.symbols.variables)
        return next((each for each in variables if self.holds(each.position, point)), None)

    def holds(self, position: Position, point: Point) -> bool:
        return position.source is self.source and point in position.extent

    def spec(self, cursor: Cursor) -> Spec | None:
        """The spec whose blocks and layers count at the cursor."""
        networks = {(key.line, key.column): program for key, program in self.programs.items() if key}
        for key in reversed(cursor.networks):
            if program := networks.get((key.line, key.column)):
                return program.spec
        return self.findings.spec

    def blocks(self, cursor: Cursor) -> Mapping[str, Block]:
        spec = self.spec(cursor)
        return spec.blocks if spec else standard_blocks()

    def written_layers(self, cursor: Cursor) -> tuple[Layer, ...]:
        """The list that the cursor's references and edits start from: its block's, or the spec's."""
        spec = self.spec(cursor)
        if spec is None:
            return ()
        return spec.blocks[cursor.block].layers if cursor.block in spec.blocks else spec.layers

    def edited_layer(self, cursor: Cursor) -> Layer | None:
        """The target of the edit at the cursor, even while that edit is incomplete."""
        target = _target(cursor)
        if not isinstance(target, Scalar):
            return None
        paths = edit_paths(self.written_layers(cursor))
        ending = f".{target.text}"
        return next((each.layer for each in paths if f".{'.'.join(each.whole)}".endswith(ending)), None)

    def callee(self, cursor: Cursor) -> str:
        """The op or block whose fields stand at the cursor. A param such as `$block` is followed to what it holds."""
        key, spec, target = cursor.key, self.spec(cursor), _target(cursor)
        if cursor.role in ("changes", "field") and cursor.edit and "set" in cursor.edit.values and not key:
            layer = self.edited_layer(cursor)
            every = target.values.get("every") if isinstance(target, YamlMapping) else None
            if isinstance(every, Scalar):
                key = every.text
            elif layer is not None:
                key = getattr(layer.body, "key", "")
        if key.startswith("$") and spec and key[1:] in spec.params:
            held = spec.params[key[1:]].value
            if isinstance(held, Constant):
                return str(held.value)
            if isinstance(held, Layer) and isinstance(held.body, Call):
                return held.body.key
        return key

    def namespace(self, cursor: Cursor) -> Namespace | None:
        """The variables at the cursor: those of the innermost layer round it, or of its edit's target."""
        by_start = {each.layer.extent.start: each for each in self.layers if each.layer.extent}
        if cursor.position is not None:
            starts = (*cursor.starts, cursor.position.extent.start)
            for start in reversed(starts):
                if start in by_start:
                    layer, namespace, _ = by_start[start]
                    return namespace.inside(layer.loop) if layer.loop else namespace
        target = self.edited_layer(cursor)
        for layer, namespace, _ in (each for program in self.programs.values() for each in program.symbols.layers):
            if layer is target:
                return namespace
        spec = self.spec(cursor)
        return Namespace(spec.params, spec.blocks.get(cursor.block)) if spec else None


def _target(cursor: Cursor) -> Element | None:
    values = cursor.edit.values if cursor.edit else {}
    return next((values[action] for action in PAYLOAD_KEYS if action in values), None)


def _is_run(scope: Scope) -> bool:
    """Other scopes share a run's position: its loop, its branch, and the slices or copies of a construct."""
    parent = scope.parent
    if parent is None or scope.construct == "loop" or scope.role in ("copy", "slice"):
        return False
    is_added_by_construct = scope.position == parent.position and parent.role in ("copy", "slice")
    is_fan_out = scope.position == parent.position and scope.role == "branch"
    is_wrapper = scope.role == "branch" and any(child.position == scope.position for child in scope.children.values())
    return not (is_added_by_construct or is_fan_out or is_wrapper)


@lru_cache(maxsize=8)
def _check_parent(files: tuple[tuple[Path, str], ...]) -> Findings:
    """The parent is the first of the files. Its check is kept, since it does not change while its child is typed."""
    path, text = files[0]
    return check(text, str(path), path, {each.resolve(): text for each, text in files}).findings
