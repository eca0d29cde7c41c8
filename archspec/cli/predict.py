"""`archspec predict`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.cli.messages import print_error
from archspec.cli.models import Model, ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, InputOption, SetOption
from archspec.diagnostics import ArchspecError, printable
from archspec.graph.graph import MAIN_OUTPUT, Graph
from archspec.ops.base import show_shape

if TYPE_CHECKING:
    import torch

    from archspec.data.images import Preprocessing


def command(
    spec: ModelArgument,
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
    opened = open_model(spec, weights, partial, settings, inputs)
    classifier = _load_classifier(opened if inputs else opened.at_stored_size(), device)

    from archspec.data.images import find_pictures

    pictures, results = find_pictures(images), []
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


@dataclass(frozen=True)
class _Classifier:
    graph: Graph
    module: "torch.nn.Module"  # In eval mode.
    device: "torch.device"
    preprocessing: "Preprocessing"
    classes: tuple[str, ...]

    def probabilities(self, picture: Path) -> list[float]:
        import torch

        with torch.no_grad():
            output = self.module(self.preprocessing.prepare(picture).to(self.device))
        scores = (output[MAIN_OUTPUT] if isinstance(output, dict) else output).flatten()
        if not scores.isfinite().all():
            raise ArchspecError(f"the scores for {picture} are not finite: the weights may be from a run that diverged")
        if not _gives_probabilities(self.graph):
            scores = scores.softmax(0) if len(scores) > 1 else scores.sigmoid()
        return [float(score) for score in scores.cpu()]


def _gives_probabilities(graph: Graph) -> bool:
    node = graph.nodes[graph.outputs[0].node]
    while node.op.key in ("flatten", "reshape"):
        node = graph.nodes[node.inputs[0]]
    return node.op.key in ("softmax", "sigmoid")


def _load_classifier(opened: Model, device: str | None) -> _Classifier:
    graph = opened.network.graph
    shape, scores = graph.inputs[0].shape, graph.nodes[graph.outputs[0].node].shape
    if len(graph.inputs) > 1 or len(shape) != 3:
        shapes = " and ".join(show_shape(node.shape) for node in graph.inputs)
        raise ArchspecError(f"{graph.name} takes {shapes}, not one picture of channels x height x width")
    if any(size > 1 for size in scores[1:]):
        raise ArchspecError(f"{graph.name} gives {show_shape(scores)}, not one score for each class")
    module, report = opened.trained()
    if report.preprocessing is None or report.preprocessing.size is None:
        raise ArchspecError(
            f"{opened.weights} does not say how to prepare a picture for the input {show_shape(shape)}; if it was "
            "trained on such pictures, save it with `preprocessing=archspec.Preprocessing(size=..., mean=..., std=...)`"
        )

    from archspec.backend.devices import choose_device

    chosen, classes = choose_device(device), report.classes or tuple(map(str, range(scores[0])))
    return _Classifier(graph, module.to(chosen).eval(), chosen, report.preprocessing, classes)
