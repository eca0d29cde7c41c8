"""Grouping the uses of a block into forms, each of which gets one panel.

ResNet-50 calls `bottleneck` 16 times, in two forms: with a projection and with a skip. Uses have the same form if they
differ only in what a panel can say in words: sizes, strides, which activation or pool, and layers that only some have.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.diagram.content.boxes import Box, BoxKind, Flow, closed_boxes, connect
from archspec.diagram.content.hierarchy import Hierarchy
from archspec.diagram.content.names import block_title
from archspec.diagram.content.notation import BlockUse
from archspec.diagram.content.runs import family
from archspec.diagram.content.titles import signature
from archspec.diagram.content.topology import kind_of

_MOST_COMPARED = 12  # Structures of one block.
_LONGEST_COMPARED = 60  # Boxes in a structure.


class _BoxStructure(NamedTuple):
    kind: BoxKind
    change: str | None = None
    contents: tuple[Hashable, ...] = ()  # The signature of each op, or what the box calls or repeats.


class _Structure(NamedTuple):
    """A flow without its sizes. It is equal for flows that have the same picture."""

    boxes: tuple[_BoxStructure, ...]
    edges: tuple[tuple[int, int], ...]

    @property
    def size(self) -> int:
        """It falls whenever a box or an op is left out."""
        return sum(2 + len(box.contents) for box in self.boxes)

    def sources(self, index: int) -> list[int]:
        return [source for source, target in self.edges if target == index]

    def targets(self, index: int) -> list[int]:
        return [target for source, target in self.edges if source == index]

    def with_contents(self, index: int, contents: tuple[Hashable, ...]) -> "_Structure":
        boxes = list(self.boxes)
        boxes[index] = boxes[index]._replace(contents=contents)
        return _Structure(tuple(boxes), self.edges)

    def without(self, index: int) -> "_Structure":
        """Leave out a box that has one source, which then feeds the box's targets."""
        [feeder] = self.sources(index)

        def renumbered(box: int) -> int:
            box = feeder if box == index else box
            return box - 1 if box > index else box

        edges = tuple((renumbered(source), renumbered(target)) for source, target in self.edges if target != index)
        return _Structure(self.boxes[:index] + self.boxes[index + 1 :], edges)


@dataclass
class _Subform:
    """The uses that have one structure, and how that corresponds to the fullest structure of their form."""

    structure: _Structure
    places: list[int]  # For each box, its index in the fullest structure.
    lacks: list[range] = field(default_factory=list)  # The nodes of the form's lead that these uses do not have.
    uses: list[Flow] = field(default_factory=list)

    def without(self, index: int, lacks: list[range]) -> "_Subform":
        places = self.places[:index] + self.places[index + 1 :]
        return _Subform(self.structure.without(index), places, self.lacks + lacks)


@dataclass(eq=False)
class BlockForm:
    """What one panel shows. The first subform has every layer."""

    subforms: list[_Subform]

    @property
    def lead(self) -> Flow:
        """The use whose sizes the panel shows."""
        return self.subforms[0].uses[0]

    @property
    def title(self) -> str:
        return block_title(self.lead.scope)

    @property
    def uses(self) -> list[Flow]:
        return [use for subform in self.subforms for use in subform.uses]

    def _boxes_by_place(self) -> Iterator[tuple[Flow, dict[int, Box]]]:
        """Each use, with its boxes by the index of the lead's box that they correspond to."""
        for subform in self.subforms:
            for use in subform.uses:
                yield use, dict(zip(subform.places, use.boxes, strict=True))

    def places(self) -> list[list[Box]]:
        """For each box of the lead, what stands there in every use."""
        places: list[list[Box]] = [[] for _ in self.lead.boxes]
        for _, boxes in self._boxes_by_place():
            for index, box in boxes.items():
                places[index].append(box)
        return places

    def tensors(self) -> Iterator[BlockUse]:
        """What each use has for the lead's tensors. Where it lacks a layer, that layer's input passes on."""
        lead = self.lead
        for use, boxes in self._boxes_by_place():
            tensors: dict[int, int] = {}
            for index, lead_box in enumerate(lead.boxes):
                if box := boxes.get(index):
                    tensors |= dict.fromkeys(lead_box.nodes, box.nodes[-1])
                    tensors |= zip(lead_box.nodes[:-1], box.nodes, strict=False)
                else:
                    source = next(edge.tensor for edge in lead.edges if edge.target == index)
                    tensors |= dict.fromkeys(lead_box.nodes, tensors[source])
            yield BlockUse(use.scope, tensors)

    def optional(self) -> dict[range, list[Flow]]:
        """The lead's nodes that only some uses have, with those uses."""
        optional = {}
        for nodes in (nodes for subform in self.subforms for nodes in subform.lacks):
            optional[nodes] = [use for subform in self.subforms if nodes not in subform.lacks for use in subform.uses]
        return optional


def forms_in(hierarchy: Hierarchy, top: Flow) -> list[BlockForm]:
    """The forms of all closed boxes, outer blocks first."""
    subforms: dict[tuple[str, _Structure], _Subform] = {}
    families: dict[Hashable, list[_Subform]] = {}
    pending = closed_boxes(top.boxes)
    for box in pending:  # The list grows as blocks turn up inside blocks.
        flow = hierarchy.flow(box.scope, hierarchy.opened(box.scope))
        block = box.scope.original.label if kind_of(box.scope) == "block" else ""
        structure = _structure(hierarchy, flow)
        if (block, structure) not in subforms:
            subforms[block, structure] = _Subform(structure, list(range(len(flow.boxes))))
            families.setdefault(family(box), []).append(subforms[block, structure])
        subforms[block, structure].uses.append(flow)
        pending += closed_boxes(flow.boxes)
    return [form for members in families.values() for form in _group(members)]


def _structure(hierarchy: Hierarchy, flow: Flow) -> _Structure:
    boxes = tuple(_box_structure(hierarchy, flow, box) for box in flow.boxes)
    return _Structure(boxes, tuple((edge.source, edge.target) for edge in flow.edges))


def _box_structure(hierarchy: Hierarchy, flow: Flow, box: Box) -> _BoxStructure:
    if box.is_end:
        return _BoxStructure(box.kind)
    changes = {hierarchy.changes.get(id) for id in box.nodes}
    change = changes.pop() if len(changes) == 1 else "changed"
    if box.kind in ("layer", "join"):
        nodes = hierarchy.topology.graph.nodes
        return _BoxStructure(box.kind, change, tuple(signature(nodes[id].op) for id in box.nodes))
    if box.kind == "run":
        period = connect(hierarchy.topology, flow.scope, box.period)
        return _BoxStructure(box.kind, change, (_structure(hierarchy, period),))
    kind = kind_of(box.scope)
    callee = (kind, block_title(box.scope) if kind == "block" else "")
    return _BoxStructure(box.kind, change, (callee,))


def _group(subforms: list[_Subform]) -> list[BlockForm]:
    """A subform joins a form if it is one of that form's subforms with one layer fewer. Otherwise it starts a form."""
    forms: list[BlockForm] = []
    for subform in sorted(subforms, key=lambda subform: -subform.structure.size):
        is_worth_comparing = len(subforms) <= _MOST_COMPARED and len(subform.structure.boxes) < _LONGEST_COMPARED
        matches = _matches(subform, forms) if is_worth_comparing else []
        if matches:
            form, reduced = max(matches, key=lambda match: _agreement(subform, *match))
            reduced.uses = subform.uses
            form.subforms.append(reduced)
        else:
            forms.append(BlockForm([subform]))
    return sorted(forms, key=lambda form: min(use.scope.start for use in form.uses))


def _matches(subform: _Subform, forms: list[BlockForm]) -> list[tuple[BlockForm, _Subform]]:
    """Each way to get a subform's structure by leaving one layer out of a form."""
    matches = []
    for form in forms:
        for fuller in form.subforms:
            reductions = _reductions(fuller, form)
            matches += [(form, reduced) for reduced in reductions if reduced.structure == subform.structure]
    return matches


def _agreement(subform: _Subform, form: BlockForm, reduced: _Subform) -> int:
    """How many boxes come from the same line of the spec as the lead's. It tells which of two like layers is gone."""
    pairs = zip(subform.uses[0].boxes, reduced.places, strict=True)
    return sum(1 for box, place in pairs if box.scope.user_position == form.lead.boxes[place].scope.user_position)


def _reductions(subform: _Subform, form: BlockForm) -> Iterator[_Subform]:
    """The subform without each of its ops or boxes in turn."""
    structure = subform.structure
    for index, (box, place) in enumerate(zip(structure.boxes, subform.places, strict=True)):
        nodes = form.lead.boxes[place].nodes
        is_complete = box == form.subforms[0].structure.boxes[place]
        if box.kind == "layer" and is_complete and len(nodes) > 1:
            for position, id in enumerate(nodes):
                fewer = structure.with_contents(index, box.contents[:position] + box.contents[position + 1 :])
                yield _Subform(fewer, subform.places, [*subform.lacks, range(id, id + 1)])
        if not _can_leave_out(structure, index):
            continue
        shorter = subform.without(index, [nodes])
        yield shorter
        if _is_between_layers(structure, index):
            # Without the box, a norm or an activation that followed it is merged into the layer before it.
            merged = shorter.without(index, [])
            contents = structure.boxes[index - 1].contents + structure.boxes[index + 1].contents
            yield _Subform(merged.structure.with_contents(index - 1, contents), merged.places, merged.lacks)


def _can_leave_out(structure: _Structure, index: int) -> bool:
    """A box that is a whole branch must stay, since a skip in its place is another picture."""
    sources, targets = structure.sources(index), structure.targets(index)
    if len(sources) != 1 or not targets:
        return False
    is_whole_branch = len(structure.targets(sources[0])) > 1 and len(structure.sources(targets[0])) > 1
    return not is_whole_branch


def _is_between_layers(structure: _Structure, index: int) -> bool:
    if structure.sources(index) != [index - 1] or structure.targets(index) != [index + 1]:
        return False
    has_one_source = len(structure.sources(index + 1)) == 1
    return has_one_source and structure.boxes[index - 1].kind == structure.boxes[index + 1].kind == "layer"
