"""Packing rectangles into one by cutting it in two again and again, as Stockmeyer does for floor plans."""

from collections.abc import Iterator
from typing import NamedTuple

_MOST_KEPT = 12
_MOST_STRETCH = 1.3  # Beyond this, a gap on the page is better than a border round nothing.
_MOST_GROWTH = 3  # Even to line up with its neighbours.


class Packing(NamedTuple):
    """One tile in one of its shapes, or two packings side by side or one above the other."""

    width: int
    height: int
    tile: int = -1
    shape: int = 0
    halves: tuple["Packing", ...] = ()
    is_stacked: bool = False


Tile = tuple[Packing, ...]  # The shapes that it can take.


class Cell(NamedTuple):
    """The room that a tile gets, which is at least what it asked for."""

    tile: int
    shape: int
    x: float
    y: float
    width: float
    height: float
    least: Packing


class Packer:
    """Finds the best packing of each width that keeps some tiles in reading order."""

    def __init__(self, gap: int, widest: float) -> None:
        self._gap, self._widest = gap, widest
        self._known: dict[tuple[Tile, ...], list[Packing]] = {}

    def pack(self, tiles: tuple[Tile, ...]) -> list[Packing]:
        if len(tiles) == 1:
            return _unbeaten(list(tiles[0]), self._widest)
        if tiles not in self._known:
            options = []
            for middle in range(1, len(tiles)):
                firsts, seconds = self.pack(tiles[:middle]), self.pack(tiles[middle:])
                for first, second in _pairs(firsts, seconds, 1):
                    size = first.width + self._gap + second.width, max(first.height, second.height)
                    options.append(Packing(*size, halves=(first, second)))
                for first, second in _pairs(firsts[::-1], seconds[::-1], 0):
                    size = max(first.width, second.width), first.height + self._gap + second.height
                    options.append(Packing(*size, halves=(first, second), is_stacked=True))
            self._known[tiles] = _unbeaten(options, self._widest)
        return self._known[tiles]


def _pairs(firsts: list[Packing], seconds: list[Packing], side: int) -> Iterator[tuple[Packing, Packing]]:
    """Both lists shrink in `side`, which the larger of a pair decides, so only that one is worth exchanging."""
    first = second = 0
    while first < len(firsts) and second < len(seconds):
        yield firsts[first], seconds[second]
        if firsts[first][:2][side] > seconds[second][:2][side]:
            first += 1
        else:
            second += 1


def _unbeaten(options: list[Packing], widest: float) -> list[Packing]:
    """From narrow and tall to wide and low, without those that another beats in both."""
    kept: list[Packing] = []
    for option in sorted(options, key=lambda option: (option.width, option.height)):
        if option.width <= widest and (not kept or option.height < kept[-1].height):
            kept.append(option)
    smallest = sorted(kept[1:], key=lambda option: option.width * option.height)[:_MOST_KEPT]
    return sorted(kept[:1] + smallest, key=lambda option: option.width)


def cells(packing: Packing, unbordered: int) -> list[Cell]:
    """The tiles fill the packing. But those with a border only match each other, if they are much too small."""
    filled = list(_share(packing, 0, 0, packing.width, packing.height))
    rows: dict[tuple[int, int], list[Cell]] = {}
    for cell in (cell for cell in filled if cell.tile != unbordered):
        rows.setdefault((round(cell.y), round(cell.height)), []).append(cell)
    bordered = []
    for row in rows.values():
        least = max(cell.least.height for cell in row)
        height = least if row[0].height > _MOST_STRETCH * least else row[0].height
        bordered += [
            cell._replace(width=_cropped(cell.width, cell.least.width), height=_cropped(height, cell.least.height))
            for cell in row
        ]
    return [cell for cell in filled if cell.tile == unbordered] + sorted(bordered, key=lambda cell: cell.tile)


def _cropped(room: float, least: float) -> float:
    return room if room <= _MOST_GROWTH * least else least * _MOST_STRETCH


def _share(packing: Packing, x: float, y: float, width: float, height: float) -> Iterator[Cell]:
    """Share a rectangle among the tiles, with the spare room in proportion."""
    if not packing.halves:
        yield Cell(packing.tile, packing.shape, x, y, width, height, packing)
        return
    first, second = packing.halves
    width = _cropped(width, packing.width)  # So that tiles which do not fill a row stay together.
    if packing.is_stacked:
        spare = (height - packing.height) * first.height / (first.height + second.height)
        spare *= height <= _MOST_STRETCH * packing.height
        offset = packing.height - second.height + spare
        yield from _share(first, x, y, width, first.height + spare)
        yield from _share(second, x, y + offset, width, height - offset)
    else:
        spare = (width - packing.width) * first.width / (first.width + second.width)
        offset = packing.width - second.width + spare
        yield from _share(first, x, y, first.width + spare, height)
        yield from _share(second, x + offset, y, width - offset, height)
