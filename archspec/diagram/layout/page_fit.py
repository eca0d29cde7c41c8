"""Fitting a figure of a given width on one page.

A figure that is too tall is first made compact, which loses only shapes that can be worked out. If that is not enough
for a figure in a column, it stays whole, since it can be given the page's width. One that has that width already opens
only as many blocks as fit, but at least what is marked and one form of each block in the overview. If that is too
tall, it is tried without the heads that run only in training, and last, in a bare figure, with fewer panels still. A
warning says what was left out, or that the figure is too tall.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archspec.diagnostics import argument
from archspec.diagram.content.chart import Figure
from archspec.diagram.content.compact import hide_training_heads, make_compact
from archspec.diagram.content.figure import FigureMaker
from archspec.diagram.content.forms import BlockForm
from archspec.diagram.graphics.shapes import Picture
from archspec.diagram.layout.composition import PAGE_HEIGHT, compose
from archspec.diagram.view import POINTS, DiagramView
from archspec.graph.graph import Graph

_PAGE_WIDE = 13 * POINTS["cm"]  # Wider than any column of a paper with two.
_FEW_PANELS = 7
_MOST_MISSES = 3  # After so many panels have not fitted, the larger ones are not tried.


class FittedFigure(NamedTuple):
    figure: Figure
    picture: Picture
    forms: Sequence[BlockForm]  # Those that have a panel.

    @property
    def height(self) -> float:
        """In points, as printed."""
        return self.picture.height * self.picture.scale


def fit_to_page(graph: Graph, view: DiagramView) -> FittedFigure:
    maker = FigureMaker(graph, view)
    figure = maker.figure(maker.forms)
    whole = FittedFigure(figure, compose(figure, view), maker.forms)
    if view.width is None or whole.height <= PAGE_HEIGHT:
        return whole

    fitted = _Fitter(maker, view).compact(maker.forms)
    if fitted is None and view.width >= _PAGE_WIDE:
        fitted = _abridged(graph, maker, view, _may_hide_training_heads(figure))
    if fitted is None:
        hint = f"give it more {argument('width')}, or draw one {argument('block')} at a time"
        height = whole.height / POINTS["cm"]
        warnings.warn(f"the diagram is {height:.0f}cm tall, which is more than a page: {hint}", stacklevel=3)
        return whole
    if left_out := _left_out(whole, fitted):
        hint = f"{argument('block')} draws any part, and without {argument('width')} nothing is left out"
        warnings.warn(f"to fit a page, the diagram leaves out {', '.join(left_out)}: {hint}", stacklevel=3)
    return fitted


def _abridged(graph: Graph, maker: FigureMaker, view: DiagramView, may_hide_heads: bool) -> FittedFigure | None:
    attempts = [(_Fitter(maker, view), maker.forms)]
    if may_hide_heads:
        forms = [form for form in maker.forms if any(use.scope.start not in graph.training_only for use in form.uses)]
        attempts.append((_Fitter(maker, view, hides_training_heads=True), forms))
    for essential in [maker.essential_forms(), maker.marked_forms()] if view.bare else [maker.essential_forms()]:
        for fitter, forms in attempts:
            if fitted := fitter.fullest(forms, [form for form in essential if form in forms]):
                return fitted
    return None


def _may_hide_training_heads(figure: Figure) -> bool:
    """They must be only a part of the picture, hold nothing that is pointed out, and leave no lane empty."""
    heads = [vertex for vertex in figure.overview.vertices if vertex.training_only]
    rest = [vertex for vertex in figure.overview.vertices if not vertex.training_only]
    if not heads or not any(vertex.box.output for vertex in rest):
        return False
    is_pointed_out = any(vertex.is_marked or vertex.color in ("added", "changed") for vertex in heads)
    return not is_pointed_out and {vertex.lanes for vertex in heads} <= {vertex.lanes for vertex in rest}


def _left_out(whole: FittedFigure, fitted: FittedFigure) -> list[str]:
    opened = {form.title for form in fitted.forms}
    titles = dict.fromkeys(form.title for form in whole.forms if form not in fitted.forms)
    parts = [f"other forms of `{title}`" if title in opened else f"the inside of `{title}`" for title in titles]
    if len(fitted.figure.overview.vertices) < len(whole.figure.overview.vertices):
        parts.append("the heads that run only in training")
    return parts


@dataclass(frozen=True)
class _Fitter:
    maker: FigureMaker
    view: DiagramView
    hides_training_heads: bool = False

    def fullest(self, forms: Sequence[BlockForm], essential: Sequence[BlockForm]) -> FittedFigure | None:
        """To the essential panels, add the others that fit: first those that the overview mentions, and small ones."""
        fitted = self.compact(essential)
        if fitted is None:
            return None
        others = [form for form in forms if form not in essential]
        others.sort(key=lambda form: (not self.maker.is_mentioned(form), len(form.lead.boxes)))
        misses = 0
        while misses < _MOST_MISSES:
            form = next((form for form in others if self.maker.is_mentioned(form, fitted.forms)), None)
            if form is None:
                break
            others.remove(form)
            if fuller := self._with_panel(fitted.forms, form, forms):
                fitted = fuller
            else:
                misses += 1
        return fitted

    def _with_panel(
        self, kept: Sequence[BlockForm], form: BlockForm, order: Sequence[BlockForm]
    ) -> FittedFigure | None:
        """A further panel goes in its usual place, or else among a few panels wherever there is a gap for it."""
        usual = sum(1 for other in kept if order.index(other) < order.index(form))
        places = [usual, *range(len(kept), 0, -1)] if len(kept) <= _FEW_PANELS else [usual]
        for place in dict.fromkeys(places):
            if fitted := self.compact([*kept[:place], form, *kept[place:]]):
                return fitted
        return None

    def compact(self, forms: Sequence[BlockForm]) -> FittedFigure | None:
        """The compact figure with panels for these forms, if that fits a page."""
        figure = self.maker.figure(forms)
        if self.hides_training_heads:
            hide_training_heads(figure)
        make_compact(figure, keep_shapes=self.view.symbolic)
        fitted = FittedFigure(figure, compose(figure, self.view), forms)
        return fitted if fitted.height <= PAGE_HEIGHT else None
