"""`archspec diff`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from archspec.api.network import Network
from archspec.cli.options import InputOption, SetOption, complete_spec, load_network
from archspec.cli.sharing import share
from archspec.language.spec.loader import spec_files

_Side = tuple[str, Network]


def command(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A spec file, or a bundled spec's name.", autocompletion=complete_spec)
    ],
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The spec to compare it with.", autocompletion=complete_spec)
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also draw B with the changes marked, as `draw` would."),
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the path of every change.")] = False,
) -> None:
    """Show the layers that were added, removed and changed from A to B, once per block, with the change in cost.

    With two specs, --set and --input apply to both. With one, it shows what they change, or else what the spec changes
    in the one that it extends.
    """
    from archspec.analysis.differences import Difference
    from archspec.views import differences

    sides = _alone(first, settings, inputs) if second is None else _pair(first, second, settings, inputs)
    (old_name, old), (new_name, new) = sides
    difference = Difference(old.graph, new.graph)
    recipe = differences.recipe_changes(old.expansion.recipe, new.expansion.recipe)
    if as_json:
        print(json.dumps(differences.difference_data(difference, (old_name, new_name), recipe), indent=2))
    else:
        print(differences.difference_text(difference, (old_name, new_name), recipe), end="")
    if output is not None:
        from archspec.diagram import draw

        draw(new.graph, output, marks=difference.marks(differences.difference_caption(difference, old_name)))
        typer.echo(f"wrote {output}", err=as_json)


def _pair(first: str, second: str, settings: list[str] | None, inputs: list[str] | None) -> tuple[_Side, _Side]:
    old, new = (load_network(spec, own, inputs) for spec, own in share([first, second], [settings or []]))
    return ((first, old), (second, new)) if old.name == new.name else ((old.name, old), (new.name, new))


def _alone(spec: str, settings: list[str] | None, inputs: list[str] | None) -> tuple[_Side, _Side]:
    network = load_network(spec)
    if settings or inputs:
        overrides = [*(settings or ()), *(f"input={shape}" for shape in inputs or ())]
        return (network.name, network), (" ".join([network.name, *overrides]), load_network(spec, settings, inputs))
    if len(files := spec_files(spec)) < 2:
        raise typer.BadParameter(f"{spec} extends nothing; name a second spec, or a change with --set or --input")
    parent = load_network(files[1])
    return (parent.name, parent), (network.name, network)
