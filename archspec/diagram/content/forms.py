"""Grouping the uses of blocks into panels. Uses share one if they differ only in sizes or in optional layers."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.diagram.content.boxes import Box, Flow, connect
from archspec.diagram.content.hierarchy import Folding, closed_boxes
from archspec.diagram.content.names import block_title
from archspec.diagram.content.notation import Use
from archspec.diagram.content.runs import family
from archspec.diagram.content.titles import signature
from archspec.diagram.content.topology import kind_of, original

_MOST_COMPARED = 12  # Forms of one block.
_LONGEST_COMPARED = 60  # Boxes in a form.


class Look(NamedTuple):
    """Equal for flows that differ only in what a panel can say in words: sizes, and which activation or pool."""

    boxes: tuple[tuple[Hashable, ...], ...]  # Its form, its mark, and then its ops or what it calls.
    edges: tuple[tuple[int, int], ...]


@dataclass
class Variant:
    """The uses that look alike, and how they correspond to the fullest variant of their form."""

    look: Look
    uses: list[Flow]
    places: list[int]  # For each box, its index in the fullest variant.
    lacks: list[range] = field(default_factory=list)  # The nodes of that variant's first use that these have not.


@dataclass
class Form:
    """What one panel shows. The first variant has every layer."""

    variants: list[Variant]

    @property
    def lead(self) -> Flow:
        return self.variants[0].uses[0]

    @property
    def uses(self) -> list[Flow]:
        return [use for variant in self.variants for use in variant.uses]

    def places(self) -> list[list[Box]]:
        """For each box of the lead, what stands there in every use."""
        places: list[list[Box]] = [[] for _ in self.lead.boxes]
        for variant in self.variants:
            for use in variant.uses:
                for index, box in zip(variant.places, use.boxes, strict=True):
                    places[index].append(box)
        return places

    def tensors(self) -> Iterator[Use]:
        """What each use has for the lead's tensors. Where it lacks a layer, that layer's input passes on."""
        lead = self.lead
        for places, use in ((variant.places, use) for variant in self.variants for use in variant.uses):
            boxes, tensors = dict(zip(places, use.boxes, strict=True)), dict[int, int]()
            for index, own in enumerate(lead.boxes):
                if box := boxes.get(index):
                    tensors |= dict.fromkeys(own.nodes, box.nodes[-1])
                    tensors |= zip(own.nodes[:-1], box.nodes, strict=False)
                else:
                    source = next(edge.tensor for edge in lead.edges if edge.target == index)
                    tensors |= dict.fromkeys(own.nodes, tensors[source])
            yield use.scope, tensors

    def optional(self) -> dict[range, list[Flow]]:
        """The lead's nodes that only some uses have, with those uses."""
        return {
            nodes: [use for variant in self.variants if nodes not in variant.lacks for use in variant.uses]
            for lacking in self.variants
            for nodes in lacking.lacks
        }


def forms_in(folding: Folding, top: Flow) -> list[Form]:
    """The forms of all closed boxes, outer blocks first."""
    groups: dict[tuple[str, Look], list[Flow]] = {}
    pending = list(closed_boxes(top.boxes))
    families: dict[Hashable, list[Variant]] = {}
    for box in pending:  # It grows as blocks turn up inside blocks.
        flow = folding.flow(box.scope, folding.opened(box.scope))
        key = original(box.scope).label if kind_of(box.scope) == "block" else "", _look(folding, flow)
        if key not in groups:
            groups[key] = []
            families.setdefault(family(box), []).append(Variant(key[1], groups[key], list(range(len(flow.boxes)))))
        groups[key].append(flow)
        pending += closed_boxes(flow.boxes)
    return [form for variants in families.values() for form in _merge(variants)]


def _look(folding: Folding, flow: Flow) -> Look:
    nodes = folding.wiring.graph.nodes

    def look(box: Box) -> tuple[Hashable, ...]:
        if box.is_end:
            return (box.form,)
        marks = {folding.marked.get(id) for id in box.nodes}
        head = box.form, None if marks == {None} else "added" if marks == {"added"} else "changed"
        if box.form in ("layer", "join"):
            ops = [nodes[id].op for id in box.nodes]
            return *head, *map(signature, ops)
        if box.form == "run":
            return *head, _look(folding, connect(folding.wiring, flow.scope, box.period))
        return *head, (kind_of(box.scope), block_title(box.scope) if kind_of(box.scope) == "block" else "")

    return Look(tuple(map(look, flow.boxes)), tuple((edge.source, edge.target) for edge in flow.edges))


def _merge(variants: list[Variant]) -> list[Form]:
    """A variant joins a form if it is one of that form's variants with one layer fewer."""
    forms: list[Form] = []
    for variant in sorted(variants, key=lambda variant: -sum(map(len, variant.look.boxes))):
        is_small = len(variants) <= _MOST_COMPARED and len(variant.look.boxes) < _LONGEST_COMPARED
        matches = [
            (form, reduced)
            for form in forms * is_small
            for fuller in form.variants
            for reduced in _reductions(fuller, form)
            if reduced.look == variant.look
        ]
        if matches:
            form, reduced = max(matches, key=lambda match: _agreement(variant, match[1], match[0].lead))
            form.variants.append(Variant(variant.look, variant.uses, reduced.places, reduced.lacks))
        else:
            forms.append(Form([variant]))
    return sorted(forms, key=lambda form: min(use.scope.start for use in form.uses))


def _agreement(variant: Variant, reduced: Variant, lead: Flow) -> int:
    """Of two layers that look alike, the missing one is told by where the others are written."""
    pairs = zip(variant.uses[0].boxes, reduced.places, strict=True)
    return sum(box.scope.user_position == lead.boxes[place].scope.user_position for box, place in pairs)


def _reductions(variant: Variant, form: Form) -> Iterator[Variant]:
    """The variant without each layer in turn. A whole branch stays, since a skip in its place is another picture."""
    boxes, edges = variant.look
    for index, (look, place) in enumerate(zip(boxes, variant.places, strict=True)):
        nodes = form.lead.boxes[place].nodes
        if look[0] == "layer" and look == form.variants[0].look.boxes[place] and len(nodes) > 1:
            for at, id in enumerate(nodes, start=2):
                fewer = Look((*boxes[:index], look[:at] + look[at + 1 :], *boxes[index + 1 :]), edges)
                yield Variant(fewer, [], variant.places, [*variant.lacks, range(id, id + 1)])
        sources = [source for source, target in edges if target == index]
        targets = [target for source, target in edges if source == index]
        if len(sources) != 1 or not targets:
            continue
        forks = sum(source == sources[0] for source, _ in edges) > 1
        if forks and sum(target == targets[0] for _, target in edges) > 1:
            continue
        shorter = _without(variant, index, [nodes])
        yield shorter
        if sources == [index - 1] and targets == [index + 1] and boxes[index - 1][0] == boxes[index + 1][0] == "layer":
            # Without it, a norm or an activation that followed goes with the layer before.
            shorter = _without(shorter, index, [])
            joined = list(shorter.look.boxes)
            joined[index - 1] += boxes[index + 1][2:]
            yield Variant(Look(tuple(joined), shorter.look.edges), [], shorter.places, shorter.lacks)


def _without(variant: Variant, index: int, lacks: list[range]) -> Variant:
    boxes, edges = variant.look
    before = next(source for source, target in edges if target == index)
    passed = ((before if source == index else source, target) for source, target in edges if target != index)
    edges = tuple((source - (source > index), target - (target > index)) for source, target in passed)
    places = variant.places[:index] + variant.places[index + 1 :]
    return Variant(Look(boxes[:index] + boxes[index + 1 :], edges), [], places, variant.lacks + lacks)
