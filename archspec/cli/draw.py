"""`archspec draw`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import InputOption, SetOption, SpecArgument, load_network
from archspec.files import default_output


class Direction(StrEnum):
    DOWN = "down"
    RIGHT = "right"
    TB = "TB"
    LR = "LR"


class Color(StrEnum):
    KIND = "kind"
    PARAMS = "params"
    MACS = "macs"


def command(
    spec: SpecArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .svg, .png, .pdf or .dot file, or an .html page to explore. The default is build/NAME.svg.",
        ),
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    depth: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Open layers in place, down to paths of N parts, instead of in panels."),
    ] = None,
    every_op: Annotated[bool, typer.Option("--all", help="Fold nothing: draw every op.")] = False,
    block: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Draw only the layer at this path, or a typical call of this block."),
    ] = None,
    direction: Annotated[
        Direction, typer.Option(case_sensitive=False, help="Which way the data flows. TB is down and LR is right.")
    ] = Direction.DOWN,
    color: Annotated[
        Color,
        typer.Option(
            "--color", "--colour", case_sensitive=False, help="Colour by kind of layer, or by share of a cost."
        ),
    ] = Color.KIND,
    follow: Annotated[
        bool, typer.Option("--watch", help="Draw again whenever the spec, or one that it extends, is saved.")
    ] = False,
) -> None:
    """Draw the network: an overview of its stages and, beside it, each distinct block opened once."""
    if every_op and depth is not None:
        raise typer.BadParameter("give only one of --all and --depth")

    from archspec.diagram import draw

    def draw_once() -> None:
        graph = load_network(spec, settings, inputs).graph
        with default_output(output, graph.name, ".svg") as path:
            draw(graph, path, depth=sys.maxsize if every_op else depth, block=block, direction=direction, color=color)
        print(f"wrote {path}")

    if follow:
        from archspec.cli.watch import watch

        watch([spec], draw_once)
    else:
        draw_once()
