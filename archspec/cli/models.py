"""Opens what the commands that run a network are given: a spec with a weights file, or a run folder."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.api.network import Network, loads
from archspec.cli.options import complete_spec, load_network
from archspec.diagnostics import ArchspecError, SpecError
from archspec.language.spec.limits import PARAMETERS
from archspec.language.spec.sources import bundled_specs, is_run
from archspec.ops.base import show_shape
from archspec.training.runs import Run, find_runs, open_run

if TYPE_CHECKING:
    import torch

    from archspec.weights import LoadReport, WeightsFile

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="SPEC", help="A spec file, a bundled spec's name, or a run folder.", autocompletion=complete_spec
    ),
]
WeightsOption = Annotated[
    Path | None,
    typer.Option("--weights", metavar="FILE", help="A weights file, or a run folder for its best one."),
]
PartialOption = Annotated[
    bool, typer.Option("--partial", help="Load the weights that still fit an edited spec, and report on the rest.")
]


@dataclass(frozen=True)
class Model:
    """A checked spec and where its weights are. So far, nothing has needed torch."""

    network: Network
    weights: Path | None
    partial: bool
    run: Run | None
    file: "WeightsFile | None" = None  # The weights, once they have been read.

    def at_stored_size(self) -> "Model":
        """The same for the input size in the weights file: at another, a classifier can be no better than chance."""
        if self.weights is None or self.partial:
            return self
        from archspec.weights import open_weights

        file, network = open_weights(self.weights), self.network
        stored, [written, *others] = file.graph.inputs[0].shape, (node.shape for node in network.graph.inputs)
        if not others and stored != written and (stored[0], len(stored)) == (written[0], len(written)):
            with suppress(SpecError):  # Then it is another network, which loading will say.
                network = loads(network.text(), input=stored)
                note = f"using the weights' input size, {show_shape(stored)}; `--input` overrides it"
                print(f"note: {note}", file=sys.stderr)
        return replace(self, network=network, file=file)

    def trained(self, max_parameters: int = PARAMETERS) -> tuple["torch.fx.GraphModule", "LoadReport"]:
        """The module with its weights, on the CPU. A partial load is reported on standard error."""
        if self.weights is None:
            name = self.network.name
            folder = f"`./{name}` for the run folder of that name" if is_run(name) else "a run folder in its place"
            raise ArchspecError(f"a spec has no weights: pass `--weights FILE`, or give {folder}")
        from archspec.weights import load_weights

        module = self.network.compile("cpu", max_parameters=max_parameters)
        report = load_weights(module, self.network.graph, self.file or self.weights, self.partial)
        if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
            raise ArchspecError(f"{self.weights} holds values that are not finite: it may be from a run that diverged")
        if self.partial:
            print(report, file=sys.stderr)
        return module, report


def open_model(
    spec: str, weights: Path | None, partial: bool, settings: list[str] | None, inputs: list[str] | None
) -> Model:
    """A bundled spec's name means that spec, even beside a folder of the same name."""
    run = open_run(spec) if spec not in bundled_specs() and find_runs(Path(spec)) else None
    if run and weights is None:
        weights = run.weights_path("best")
    elif weights is not None and find_runs(weights):
        weights = open_run(weights).weights_path("best")
    if partial and weights is None:
        raise typer.BadParameter("it needs --weights", param_hint="--partial")
    return Model(load_network(run.spec_path if run else spec, settings, inputs), weights, partial, run)
