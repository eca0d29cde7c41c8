"""Packing rectangles into one by cutting it in two again and again, as Stockmeyer does for floor plans.

Each tile, which is the overview or a panel, can take one of several shapes. The tiles stay in reading order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

_MOST_KEPT = 12
_MOST_STRETCH = 1.3  # Beyond this, a gap on the page is better than a border round nothing.
_MOST_GROWTH = 3  # A tile grows no more than this, even to line up with its neighbours.


class Packing(NamedTuple):
    """One tile in one of its shapes, or two packings side by side or one above the other."""

    width: int
    height: int
    tile: int = -1
    shape: int = 0
    halves: tuple["Packing", ...] = ()
    is_stacked: bool = False


TileShapes = tuple[Packing, ...]


class Plot(NamedTuple):
    """The room that a tile gets, which is at least what it asked for."""

    x: float
    y: float
    width: float
    height: float
    asked: Packing


class Packer:
    def __init__(self, gap: int, widest: float) -> None:
        self._gap, self._widest = gap, widest
        self._known: dict[tuple[TileShapes, ...], list[Packing]] = {}

    def pack(self, tiles: tuple[TileShapes, ...]) -> list[Packing]:
        """The best packings of the tiles, from narrow and tall to wide and low."""
        if len(tiles) == 1:
            return _unbeaten(list(tiles[0]), self._widest)
        if tiles not in self._known:
            options = []
            for cut in range(1, len(tiles)):
                options += self._combine(self.pack(tiles[:cut]), self.pack(tiles[cut:]))
            self._known[tiles] = _unbeaten(options, self._widest)
        return self._known[tiles]

    def _combine(self, firsts: list[Packing], seconds: list[Packing]) -> list[Packing]:
        options = []
        for first, second in _pairs(firsts, seconds, lambda packing: packing.height):
            size = first.width + self._gap + second.width, max(first.height, second.height)
            options.append(Packing(*size, halves=(first, second)))
        for first, second in _pairs(firsts[::-1], seconds[::-1], lambda packing: packing.width):
            size = max(first.width, second.width), first.height + self._gap + second.height
            options.append(Packing(*size, halves=(first, second), is_stacked=True))
        return options


def _pairs(
    firsts: list[Packing], seconds: list[Packing], side: Callable[[Packing], int]
) -> Iterator[tuple[Packing, Packing]]:
    """The pairs worth trying from two lists in which `side` shrinks.

    The larger of a pair decides that side of the whole, so only the larger is worth exchanging for its successor.
    """
    first = second = 0
    while first < len(firsts) and second < len(seconds):
        yield firsts[first], seconds[second]
        if side(firsts[first]) > side(seconds[second]):
            first += 1
        else:
            second += 1


def _unbeaten(options: list[Packing], widest: float) -> list[Packing]:
    """The narrowest packing and the smallest others, without any that another beats in both width and height."""
    kept: list[Packing] = []
    for option in sorted(options, key=lambda option: (option.width, option.height)):
        if option.width <= widest and (not kept or option.height < kept[-1].height):
            kept.append(option)
    smallest = sorted(kept[1:], key=lambda option: option.width * option.height)[:_MOST_KEPT]
    return sorted(kept[:1] + smallest, key=lambda option: option.width)


def plots(packing: Packing) -> list[Plot]:
    """The room of each tile, in their order. Tile 0 has no border.

    The tiles fill the packing. But where those of a row would be much too tall, they only match each other.
    """
    first, *bordered = _share(packing, 0, 0, packing.width, packing.height)
    rows: dict[tuple[int, int], list[Plot]] = defaultdict(list)
    for plot in bordered:
        rows[round(plot.y), round(plot.height)].append(plot)
    cropped = []
    for row in rows.values():
        tallest = max(plot.asked.height for plot in row)
        height = tallest if row[0].height > _MOST_STRETCH * tallest else row[0].height
        for plot in row:
            width = _cropped(plot.width, plot.asked.width)
            cropped.append(plot._replace(width=width, height=_cropped(height, plot.asked.height)))
    return [first, *sorted(cropped, key=lambda plot: plot.asked.tile)]


def _cropped(room: float, asked: float) -> float:
    return room if room <= _MOST_GROWTH * asked else asked * _MOST_STRETCH


def _share(packing: Packing, x: float, y: float, width: float, height: float) -> Iterator[Plot]:
    """Share a rectangle among the tiles, with the spare room in proportion to their sizes."""
    if not packing.halves:
        yield Plot(x, y, width, height, packing)
        return
    first, second = packing.halves
    width = _cropped(width, packing.width)  # Tiles that do not fill a row then stay together.
    if packing.is_stacked:
        spare = 0.0
        if height <= _MOST_STRETCH * packing.height:
            spare = (height - packing.height) * first.height / (first.height + second.height)
        offset = packing.height - second.height + spare
        yield from _share(first, x, y, width, first.height + spare)
        yield from _share(second, x, y + offset, width, height - offset)
    else:
        spare = (width - packing.width) * first.width / (first.width + second.width)
        offset = packing.width - second.width + spare
        yield from _share(first, x, y, first.width + spare, height)
        yield from _share(second, x + offset, y, width - offset, height)
