"""`archspec fit`."""

import json
import shlex
from typing import Annotated

import typer

from archspec.cli import options
from archspec.cli.sweep import parse_values
from archspec.diagnostics import printable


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
    settings: options.SetOption = None,
    inputs: options.InputOption = None,
    patches: options.WithOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find the values of params that come nearest to a budget without passing it, for a fair comparison."""
    from archspec.api.fitting import UNITS, fit
    from archspec.api.sweeps import INPUT

    parts = (text.partition("=") for text in vary)
    ranges = {name.strip(): parse_values(name, values) if equals else None for name, equals, values in parts}
    overrides, input, patches = options.overrides(settings, inputs, patches)
    found = fit(spec, ranges, macs=macs, params=params, overrides=overrides, input=input, patches=patches)
    costs = {"macs": found.macs, "params": found.params}
    if as_json:
        print(json.dumps({"name": found.network.name, "values": found.values, **costs, "budget": found.budget}))
        return
    words: list[str] = []
    nodes = found.network.graph.inputs
    shapes = [f"{node.path}=" * (len(nodes) > 1) + ",".join(map(str, node.shape)) for node in nodes]
    for name, value in found.values.items():
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        if name == INPUT:
            words += (word for shape in shapes for word in ("--input", shape))
        else:
            words += ["--set", f"{name}={text}"]
    print(printable(shlex.join([spec, *words])))
    for kind, cost in costs.items():
        share = f", {cost / found.budget[kind]:.2%} of {found.budget[kind]:,}" if kind in found.budget else ""
        print(f"{UNITS[kind]}: {cost:,}{share}")
