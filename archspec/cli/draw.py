"""`archspec draw`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from archspec.cli.options import ForceOption, InputOption, SetOption, SpecArgument, WithOption, load_network, overrides
from archspec.cli.watch import watch
from archspec.files import check_replaceable, default_output


class FlowDirection(StrEnum):
    DOWN = "down"
    RIGHT = "right"
    TB = "TB"
    LR = "LR"


class ColorScheme(StrEnum):
    KIND = "kind"
    PARAMS = "params"
    MACS = "macs"


# `diff -o` takes these too.
DepthOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Open layers in place, down to paths of N parts, instead of in panels."),
]
AllOption = Annotated[bool, typer.Option("--all", help="Fold nothing: draw every op.")]
BlockOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="Draw only the layer at this path, or a typical call of this block.")
]
DirectionOption = Annotated[
    FlowDirection, typer.Option(case_sensitive=False, help="Which way the data flows. TB is down and LR is right.")
]
BareOption = Annotated[bool, typer.Option("--bare", help="Leave out the title, legend, costs and captions.")]
HighlightOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Mark a block or a path, and grey the rest. Repeat it for several."),
]
SymbolicOption = Annotated[bool, typer.Option("--symbolic", help="Write a block's shapes as CxHxW and C/r.")]
WidthOption = Annotated[
    str | None,
    typer.Option(metavar="LENGTH", help="Fit a column, such as 8.5cm, 3.3in or 240pt, with text of 7 points or more."),
]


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
    patches: WithOption = None,
    depth: DepthOption = None,
    every_op: AllOption = False,
    block: BlockOption = None,
    direction: DirectionOption = FlowDirection.DOWN,
    color: Annotated[
        ColorScheme,
        typer.Option(
            "--color", "--colour", case_sensitive=False, help="Colour by kind of layer, or by share of a cost."
        ),
    ] = ColorScheme.KIND,
    bare: BareOption = False,
    highlight: HighlightOption = None,
    symbolic: SymbolicOption = False,
    width: WidthOption = None,
    follow: Annotated[
        bool,
        typer.Option("--watch", help="Draw again whenever the spec, or one that it extends, is saved. A page follows."),
    ] = False,
    force: ForceOption = False,
) -> None:
    """Draw the network: an overview of its stages and, beside it, each distinct block opened once."""
    options: dict[str, Any] = {"depth": depth, "all": every_op, "block": block, "direction": direction, "color": color}
    options |= {"bare": bare, "highlight": highlight, "symbolic": symbolic, "width": width}

    def draw_once() -> None:
        network = load_network(spec, settings, inputs, patches)
        with default_output(output, network.name, ".svg", force) as path:
            network.draw(path, force=force, **options)
        print(f"wrote {path}")

    if not follow:
        draw_once()
        return
    if output is not None and not force:
        check_replaceable(output)  # No later save could mend this.
    params, _, files = overrides(settings, inputs, patches)
    if output is None or output.suffix.lower() != ".html":
        watch([spec], draw_once, files, params)
        return

    from archspec.diagram.formats.html.live import LivePage

    def draw_page() -> None:
        page.draw(load_network(spec, settings, inputs, patches).outline.graph, **options)
        print(f"wrote {output}")

    with LivePage(output, force) as page:
        watch([spec], draw_page, files, params, page.show_errors)
