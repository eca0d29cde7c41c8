"""`archspec compile`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.api.loading import names_weights
from archspec.api.network import ImportedNetwork
from archspec.cli.models import ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, ForceOption, InputOption, SetOption, WithOption, load_network
from archspec.diagnostics import ArchspecError, printable
from archspec.files import default_output
from archspec.language.spec.limits import PARAMETERS

if TYPE_CHECKING:
    import torch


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
    weights = opened.report.path if opened else Path(spec) if isinstance(network, ImportedNetwork) else None

    # torch is imported only once the spec is known to be right.
    from archspec.api.trial import check_analysis, try_device
    from archspec.backend.devices import choose_device
    from archspec.exporters import check_target, export
    from archspec.weights import save_weights

    chosen, analysis = choose_device(device), network.analyze()
    with default_output(output, network.name, ".py", force) as path:
        model = opened.module if opened else network.compile("cpu", max_parameters=max_parameters)
        check_target(path, force, model if weights else None)
        is_python = path.suffix.lower() == ".py"
        # The stored file does not fit an edited network, so Python gets one that does.
        fitting = path.with_suffix(".safetensors") if opened and is_python and not opened.report.is_exact else None
        if opened and fitting:
            report = opened.report
            state = model.state_dict()
            save_weights(fitting, state, network.expansion, report.preprocessing, report.classes, report.task, force)
        print(printable(network.name))
        _show("device", _describe(chosen))
        heads = analysis.params != analysis.inference_params
        _show("parameters", f"{analysis.params:,}" + (f" ({analysis.inference_params:,} in eval mode)" * heads))
        _show("MACs", f"{analysis.macs:,} (one sample, eval mode)")
        check_analysis(network.graph, model)
        _show("shapes", f"as analysed, in all {len(analysis.layers):,} layers")
        trial = try_device(network.graph, model, chosen, batch, is_trained=weights is not None)
        if trial.plain and trial.plain.holds:
            _show("outputs", f"equal the CPU's {trial.plain}")
        if not trial.fault:
            tuned = f"gives the plain module's outputs {trial.tuned}"
            _show("tuned", tuned if trial.is_tuned else "no: the network magnifies rounding, so it runs as it is")
            _show("latency", f"{trial.latency} for a batch of {batch}")
        if weights:
            written = (opened or network).export(path, force=force)
        else:
            written = export(network.graph, model, path, spec=network.text(), force=force, is_trained=False)
        _show("wrote", str(written))
        if fitting:
            _show("wrote", f"{fitting}, with the weights that were kept and fresh ones for the rest")

    if is_python == (weights is not None):
        advice = (
            f"load {fitting or weights} into it" if opened else f"`archspec import {spec} --weights FILE` writes them"
        )
        held = f"holds no weights; {advice}" if weights else "holds untrained weights; see --weights"
        print(printable(f"note: {path} {held}"), file=sys.stderr)
    if trial.fault:
        raise ArchspecError(f"{trial.fault}; {path} is not affected")


def _show(label: str, text: str) -> None:
    print(f"  {label:<12}{printable(text)}", flush=True)


def _describe(device: "torch.device") -> str:
    import torch

    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else str(device)
