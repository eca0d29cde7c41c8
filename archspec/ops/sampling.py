"""Reading a map at positions that the network computes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from archspec.ops.base import Op, OpError, Saved, Shape, show_shape
from archspec.ops.fields import AnyCase, Boolean
from archspec.ops.reach import Mixed, Reach, Read

_BUNDLE = "put `bundle: {map: ..., grid: ...}` before it"


class GridSample(Op):
    """Reads a bundle of a map and a grid, and gives the map's values at the grid's positions. The grid's channels are
    x and y, and in a volume also z, each from -1 to 1 across the map.
    """

    key = "grid_sample"
    kind = "shape"
    ranks = (2, 3)
    reads_bundle = True

    mode: Annotated[Literal["bilinear", "nearest", "bicubic"], AnyCase] = Field(
        default="bilinear", description="The interpolation."
    )
    padding: Annotated[Literal["zeros", "border", "reflection"], AnyCase] = Field(
        default="zeros", description="What lies outside the map."
    )
    align_corners: Boolean = Field(
        default=False, description="Whether -1 and 1 are the centres of the corner pixels, and not their outer edges."
    )

    def check_members(self, names: Sequence[str]) -> None:
        if names[0] == "grid":
            raise OpError("grid_sample reads its bundle by position, but the grid comes first", hint="put it second")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if len(others) != 1:
            raise OpError(f"grid_sample needs two tensors, a map and a grid, but gets {len(others) + 1}", hint=_BUNDLE)
        grid, rank = others[0], len(input) - 1
        if len(grid) != len(input) or grid[0] != rank:
            message = f"a grid for {show_shape(input)} has {rank} channels and {rank} more axes, not {show_shape(grid)}"
            raise OpError(message, hint="its channels come first, as in any map, and are x then y")
        if self.mode == "bicubic" and rank == 3:
            raise OpError(f"mode bicubic does not fit the volume {show_shape(input)}", "mode", "use `bilinear`")
        return (input[0], *grid[1:])

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return (1,)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0, 1))

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        space = tuple(range(1, len(output)))
        anywhere = Read(0, space, (0, *[None] * len(space)))
        own_place = Read(1, (0,), (None, *space))
        return Mixed((anywhere, own_place), is_bound=True)
