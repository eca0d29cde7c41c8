"""`archspec compile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.analysis import GraphAnalysis
from archspec.api.loading import names_weights
from archspec.api.model import Model
from archspec.api.network import ImportedNetwork, Network
from archspec.cli.messages import print_notes
from archspec.cli.models import ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, ForceOption, InputOption, SetOption, WithOption, load_network
from archspec.diagnostics import ArchspecError, printable
from archspec.files import default_output
from archspec.graph.graph import Graph
from archspec.language.spec.limits import PARAMETERS

if TYPE_CHECKING:
    import torch

    from archspec.verification import Specimen


def command(
    spec: ModelArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .py, .onnx or .pt2 file. The default is build/NAME.py."),
    ] = None,
    weights: WeightsOption = None,
    partial: PartialOption = False,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="The size of the batch that is timed.")] = 1,
    max_parameters: Annotated[
        int, typer.Option(min=0, metavar="N", help="Refuse a network with more parameters, before allocating any.")
    ] = PARAMETERS,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    device: DeviceOption = None,
    force: ForceOption = False,
) -> None:
    """Build the torch module, run it on the best device, and write it as Python, ONNX or a torch.export program.

    Shapes are checked against the analysis, and the device and the tuned inference path against the CPU. The file is
    kept only if it gives the module's outputs. Python is trainable source; only the other two hold weights.
    """
    opened = None
    if weights or partial or names_weights(spec):
        opened = open_model(spec, weights, partial, settings, inputs, patches, "cpu", max_parameters)
    network = opened.network if opened else load_network(spec, settings, inputs, patches)
    is_trained = opened is not None or isinstance(network, ImportedNetwork)

    # torch is imported only once the spec is known to be right.
    from archspec.api.trial import check_analysis
    from archspec.backend.devices import choose_device
    from archspec.exporters import check_target, export
    from archspec.verification import Specimen

    graph = network.graph
    chosen, analysis = choose_device(device), GraphAnalysis(graph, 1)
    with default_output(output, network.name, ".py", force) as path:
        needs_weights = is_trained or not _is_python(path)
        if opened:
            module = opened.module
        elif needs_weights:
            module = network.compile("cpu", max_parameters=max_parameters)
        else:
            module = _random_module(network, max_parameters)
        check_target(path, force, module if is_trained else None)
        fitting = _write_fitting_weights(opened, path, force) if opened else None
        _show_costs(analysis, chosen)
        check_analysis(graph, module)
        _show("shapes", f"as analysed, in all {len(analysis.layers):,} layers")
        samples = max(2, batch)
        random = None if needs_weights else Specimen.of(graph, module, samples)
        fault = _show_trial(graph, [random] if random else _copies(graph, module, samples, is_trained), chosen, batch)
        if is_trained:
            written = (opened or network).export(path, force=force)
        else:
            module.cpu()  # The trial has moved it, if it is the random one.
            written = export(graph, module, path, spec=network.text(), force=force, is_trained=False, random=random)
        _show("wrote", str(written))
        if fitting:
            _show("wrote", f"{fitting}, with the weights that were kept and newly initialised ones for the rest")
    if note := _note_on_weights(path, spec, (fitting or opened.report.path) if opened else None, is_trained):
        print_notes([note])
    if fault:
        raise ArchspecError(f"{fault}; {path} is not affected")


def _is_python(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def _random_module(network: Network, max_parameters: int) -> "torch.fx.GraphModule":
    """Python holds no weights, so one module with random ones serves all the checks."""
    from archspec.backend.module import SkippingInitialisation
    from archspec.verification import randomise

    with SkippingInitialisation():
        module = network.compile("cpu", max_parameters=max_parameters)
    return randomise(network.graph, module.eval())


def _copies(graph: Graph, module: "torch.fx.GraphModule", samples: int, is_trained: bool) -> "list[Specimen]":
    """One with random weights, and one with the module's own if it `is_trained`."""
    from archspec.verification import Specimen, plain_copy, random_copy

    copies = [random_copy(graph, module)]
    if is_trained:
        copies.append(plain_copy(module))
    return [Specimen.of(graph, copy, samples) for copy in copies]


def _write_fitting_weights(model: Model, path: Path, force: bool) -> Path | None:
    """The stored weights do not fit an edited network, so its Python gets a file of weights that do."""
    from archspec.training.provenance import remembered
    from archspec.weights import save_weights

    if not _is_python(path) or model.report.is_exact:
        return None
    file = path.with_suffix(".safetensors")
    save_weights(file, model.module.state_dict(), model.network.expansion, force=force, **remembered(model.module))
    return file


def _show_costs(analysis: GraphAnalysis, device: "torch.device") -> None:
    parameters = f"{analysis.params:,}"
    if analysis.params != analysis.inference_params:
        parameters += f" ({analysis.inference_params:,} in eval mode)"
    print(printable(analysis.graph.name))
    _show("device", _describe(device))
    _show("parameters", parameters)
    _show("MACs", f"{analysis.macs:,} (one sample, eval mode)")


def _show_trial(graph: Graph, specimens: "list[Specimen]", device: "torch.device", batch: int) -> str | None:
    """Runs the checks, and gives what the device or the tuned path got wrong, if anything."""
    from archspec.api.trial import try_device

    trial = try_device(graph, specimens, device, batch)
    if trial.plain and trial.plain.holds:
        _show("outputs", f"equal the CPU's {trial.plain}")
    if not trial.fault:
        tuned = f"gives the plain module's outputs {trial.tuned}"
        _show("tuned", tuned if trial.is_tuned else "no: the network magnifies rounding, so it runs as it is")
        _show("latency", f"{trial.latency} for a batch of {batch}")
    return trial.fault


def _note_on_weights(path: Path, spec: str, weights: Path | None, is_trained: bool) -> str | None:
    """For a file that lacks the trained weights which its user may expect in it."""
    if not _is_python(path):
        return None if is_trained else f"{path} holds untrained weights; see --weights"
    if weights:
        return f"{path} holds no weights; load {weights} into it"
    return f"{path} holds no weights; `archspec import {spec} --weights FILE` writes them" if is_trained else None


def _show(label: str, text: str) -> None:
    print(f"  {label:<12}{printable(text)}", flush=True)


def _describe(device: "torch.device") -> str:
    import torch

    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    if device.type != "cpu":
        return str(device)
    return "cpu (1 thread)" if threads == 1 else f"cpu ({threads} threads)"
