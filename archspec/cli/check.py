"""`archspec check`."""

import json
from typing import Annotated, Any

import typer

from archspec.cli.messages import print_error
from archspec.cli.options import InputOption, JsonOption, SetOption, SpecsArgument, WithOption, load_network, overrides
from archspec.diagnostics import SpecError
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape


def command(
    specs: SpecsArgument,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    watching: Annotated[bool, typer.Option("--watch", help="Check again whenever a file is saved.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Validate specs, and report all their mistakes at once."""

    def check(spec: str) -> Graph | SpecError:
        try:
            return load_network(spec, settings, inputs, patches).graph
        except SpecError as failure:
            return failure

    def check_all() -> bool:
        records = []
        for spec in specs:
            result = check(spec)
            records.append(_record(spec, result))
            if not as_json:
                _print(spec, result)
        if as_json:
            print(json.dumps(records, indent=2), flush=True)
        return all(record["ok"] for record in records)

    if watching:
        from archspec.cli.watch import watch

        watch(specs, check_all, patches or (), overrides(settings, inputs, patches)[0])
    elif not check_all():
        raise typer.Exit(1)


def _print(spec: str, result: Graph | SpecError) -> None:
    if isinstance(result, SpecError):
        print_error(result)
        return
    given = ", ".join(show_shape(node.shape) for node in result.inputs)
    outputs = ", ".join(show_shape(result.nodes[output.node].shape) for output in result.outputs)
    parameters = result.costs(result.root).parameters
    print(f"{spec}: ok ({given} -> {outputs}; {parameters:,} parameters)", flush=True)


def _record(spec: str, result: Graph | SpecError) -> dict[str, Any]:
    if isinstance(result, SpecError):
        return {"spec": spec, "ok": False, "diagnostics": [each.to_dict() for each in result.diagnostics]}
    parameters, macs = result.costs(result.root)
    return {
        "spec": spec,
        "ok": True,
        "diagnostics": [],
        "inputs": {node.path: node.shape for node in result.inputs},
        "outputs": {output.name: result.nodes[output.node].shape for output in result.outputs},
        "params": parameters,
        "macs": macs,
    }
