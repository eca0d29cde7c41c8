"""`archspec check`."""

from typing import Annotated

import typer

from archspec.cli.messages import print_error
from archspec.cli.options import InputOption, SetOption, SpecsArgument, WithOption, load_network, overrides
from archspec.diagnostics import SpecError
from archspec.ops.base import show_shape


def command(
    specs: SpecsArgument,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    watching: Annotated[bool, typer.Option("--watch", help="Check again whenever a file is saved.")] = False,
) -> None:
    """Validate specs, and report all their mistakes at once."""

    def check_all() -> bool:
        verdicts = [_check(spec, settings, inputs, patches) for spec in specs]
        return all(verdicts)

    if watching:
        from archspec.cli.watch import watch

        watch(specs, check_all, patches or (), overrides(settings, inputs, patches)[0])
    elif not check_all():
        raise typer.Exit(1)


def _check(spec: str, settings: list[str] | None, inputs: list[str] | None, patches: list[str] | None) -> bool:
    try:
        graph = load_network(spec, settings, inputs, patches).graph
    except SpecError as failure:
        print_error(failure)
        return False
    given = ", ".join(show_shape(node.shape) for node in graph.inputs)
    results = ", ".join(show_shape(graph.nodes[output.node].shape) for output in graph.outputs)
    print(f"{spec}: ok ({given} -> {results}; {sum(map(graph.parameters, graph.nodes)):,} parameters)", flush=True)
    return True
