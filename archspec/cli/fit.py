"""`archspec fit`."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli import options
from archspec.cli.sweep import parse_ranges
from archspec.diagnostics import printable
from archspec.variants.variant import INPUT

if TYPE_CHECKING:
    from archspec.api.budget import Fit


def command(
    spec: options.SpecArgument,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="NAME[=VALUES]",
            help="A param to change, or `input`, with the values to try as in --sweep. Repeat it for several.",
        ),
    ],
    macs: Annotated[
        str | None, typer.Option(metavar="BUDGET", help="The most MACs: a number such as 600M, or a spec for its own.")
    ] = None,
    params: Annotated[str | None, typer.Option(metavar="BUDGET", help="The most parameters, in the same way.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the result as a spec that extends SPEC."),
    ] = None,
    settings: options.SetOption = None,
    inputs: options.InputOption = None,
    patches: options.WithOption = None,
    as_json: options.JsonOption = False,
    force: options.ForceOption = False,
) -> None:
    """Find the values of params that come nearest to a budget without passing it, for a fair comparison."""
    from archspec.api.budget import fit
    from archspec.variants.budgets import UNITS

    overrides, input, patches = options.overrides(settings, inputs, patches)
    found = fit(spec, parse_ranges(vary), macs=macs, params=params, overrides=overrides, input=input, patches=patches)
    if output is not None:
        found.save(output, force)
    costs = {"macs": found.macs, "params": found.params}
    if as_json:
        print(json.dumps({"name": found.network.name, "values": found.values, **costs, "budget": found.budget}))
    else:
        print(printable(shlex.join([spec, *_as_options(found)])))
        for kind, cost in costs.items():
            share = f", {cost / found.budget[kind]:.2%} of {found.budget[kind]:,}" if kind in found.budget else ""
            print(f"{UNITS[kind]}: {cost:,}{share}")
    if output is not None:
        typer.echo(f"wrote {output}", err=as_json)


def _as_options(found: "Fit") -> Iterator[str]:
    """The words that give the values to any other command."""
    for name, value in found.values.items():
        if name == INPUT:
            nodes = found.network.graph.inputs
            for node in nodes:
                shape = ",".join(map(str, node.shape))
                yield from ("--input", f"{node.path}={shape}" if len(nodes) > 1 else shape)
        else:
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            yield from ("--set", f"{name}={text}")
