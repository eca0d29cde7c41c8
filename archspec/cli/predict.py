"""`archspec predict`, and the loading of a trained classifier for every command that takes pictures."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli.messages import print_error
from archspec.cli.options import DeviceOption, InputOption, SetOption, load_network
from archspec.diagnostics import ArchspecError, printable
from archspec.graph.graph import MAIN_OUTPUT, Graph
from archspec.ops.base import show_shape

if TYPE_CHECKING:
    import torch

    from archspec.api import Network
    from archspec.backend.images import Preprocessing

WeightsOption = Annotated[
    Path | None,
    typer.Option("--weights", metavar="FILE", help="A weights file. For a run folder, the default is its best one."),
]
PartialOption = Annotated[
    bool, typer.Option("--partial", help="Load the weights that still fit an edited spec, and report on the rest.")
]


@dataclass(frozen=True)
class Classifier:
    network: "Network"
    model: "torch.fx.GraphModule"  # In eval mode.
    device: "torch.device"
    preprocessing: "Preprocessing"
    classes: tuple[str, ...]

    def probabilities(self, picture: Path) -> list[float]:
        import torch

        with torch.no_grad():
            output = self.model(self.preprocessing.prepare(picture).to(self.device))
        scores = (output[MAIN_OUTPUT] if isinstance(output, dict) else output).flatten()
        if not scores.isfinite().all():
            raise ArchspecError(f"the scores for {picture} are not finite: the weights may be from a run that diverged")
        if not _gives_probabilities(self.network.graph):
            scores = scores.softmax(0) if len(scores) > 1 else scores.sigmoid()
        return [float(score) for score in scores.cpu()]


def _gives_probabilities(graph: Graph) -> bool:
    node = graph.nodes[graph.outputs[0].node]
    while node.op.key in ("flatten", "reshape"):
        node = graph.nodes[node.inputs[0]]
    return node.op.key in ("softmax", "sigmoid")


def load_classifier(
    spec: str,
    weights: Path | None,
    settings: list[str] | None = None,
    inputs: list[str] | None = None,
    device: str | None = None,
    partial: bool = False,
) -> Classifier:
    """A network that classifies pictures, from a spec and a weights file or from a run folder."""
    from archspec.training.runs import is_run, open_run

    if is_run(Path(spec)):
        run = open_run(Path(spec))
        spec, weights = str(run.spec_path), weights or run.weights_path("best")
    network = load_network(spec, settings, inputs)
    graph = network.graph
    shape, scores = graph.inputs[0].shape, graph.nodes[graph.outputs[0].node].shape
    if len(graph.inputs) > 1 or len(shape) != 3:
        shapes = " and ".join(show_shape(node.shape) for node in graph.inputs)
        raise ArchspecError(f"{graph.name} takes {shapes}, not one picture of channels x height x width")
    if any(size > 1 for size in scores[1:]):
        raise ArchspecError(f"{graph.name} gives {show_shape(scores)}, not one score for each class")
    if weights is None:
        raise ArchspecError("a spec has no weights: pass `--weights FILE`, or give a run folder in place of the spec")

    from archspec.backend.devices import choose_device
    from archspec.backend.weights import load_weights, open_weights

    chosen, file = choose_device(device), open_weights(weights)
    model = network.compile(device="cpu")
    report = load_weights(model, graph, file, partial)
    if partial:
        print(report, file=sys.stderr)
    if report.preprocessing is None or report.preprocessing.size is None:
        raise ArchspecError(
            f"{weights} does not say how to prepare a picture for the input {show_shape(shape)}; if it was trained on "
            "such pictures, save it with `preprocessing=archspec.Preprocessing(size=..., mean=..., std=...)`"
        )
    classes = report.classes or tuple(map(str, range(scores[0])))
    return Classifier(network, model.to(chosen).eval(), chosen, report.preprocessing, classes)


def _pictures(paths: list[Path]) -> list[Path]:
    from archspec.backend.images import IMAGE_SUFFIXES

    pictures = []
    for path in paths:
        if not path.is_dir():
            pictures.append(path)
            continue
        visible = (file for file in path.rglob("[!.]*") if file.is_file())
        if not (found := sorted(file for file in visible if file.suffix.lower() in IMAGE_SUFFIXES)):
            raise ArchspecError(f"there are no pictures in {path}")
        pictures += found
    return pictures


def command(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A spec file, a bundled spec's name, or a run folder.")],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.")],
    weights: WeightsOption = None,
    partial: PartialOption = False,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to print for each picture.")] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    settings: SetOption = None,
    inputs: InputOption = None,
    device: DeviceOption = None,
) -> None:
    """Print the likeliest classes of pictures, prepared as the weights file says.

    A picture that cannot be read is reported and skipped, and the command then exits with 1.
    """
    if missing := next((path for path in images if not path.exists()), None):
        raise ArchspecError(f"cannot read {missing}: No such file or directory")
    classifier = load_classifier(spec, weights, settings, inputs, device, partial)
    pictures, results = _pictures(images), []
    for picture in pictures:
        try:
            probabilities = classifier.probabilities(picture)
        except ArchspecError as failure:
            print_error(failure)
            continue
        best = sorted(range(len(probabilities)), key=lambda index: -probabilities[index])[:top]
        rows = [{"index": i, "name": classifier.classes[i], "probability": probabilities[i]} for i in best]
        results.append({"image": str(picture), "classes": rows})
        if not as_json:
            print(printable(str(picture)))
            for index in best:
                print(f"  {probabilities[index]:6.1%}  {printable(classifier.classes[index])}")
    if as_json:
        print(json.dumps(results, indent=2))
    if len(results) < len(pictures):
        raise typer.Exit(1)
