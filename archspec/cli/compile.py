"""`archspec compile`."""

from dataclasses import dataclass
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
from archspec.language.spec.limits import PARAMETERS

if TYPE_CHECKING:
    import torch

    from archspec.exporters import Export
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
    source: Model | Network
    if weights or partial or names_weights(spec):
        source = open_model(spec, weights, partial, settings, inputs, patches, "cpu", max_parameters)
        network = source.network
    else:
        source = network = load_network(spec, settings, inputs, patches)

    # torch is imported only once the spec is known to be right.
    from archspec.backend.devices import choose_device

    job = _Compilation(network, choose_device(device), batch, max_parameters, force)
    with default_output(output, network.name, ".py", force) as path:
        if isinstance(source, Model | ImportedNetwork):
            written, fault = job.with_weights(source, path)
        else:
            written, fault = job.without_weights(path)
        _show("wrote", str(written))
        if fitting := written.weights:
            _show("wrote", f"{fitting}, with the weights that were kept and newly initialised ones for the rest")
    if note := _note_on_weights(source, spec, written):
        print_notes([note])
    if fault:
        raise ArchspecError(f"{fault}; {path} is not affected")


@dataclass(frozen=True)
class _Compilation:
    """Checks a network and writes it. The result is the file, and what the device or the tuned path got wrong."""

    network: Network
    device: "torch.device"
    batch: int
    max_parameters: int
    force: bool

    def with_weights(self, source: Model | ImportedNetwork, path: Path) -> "tuple[Export, str | None]":
        from archspec.exporters import check_target
        from archspec.verification import plain_copy, random_copy

        if isinstance(source, Model):
            module = source.module
            source.check_export(path, self.force)
        else:
            module = self._module()
            check_target(path, self.force, module)
        self._show_analysis(module)
        graph = self.network.graph
        fault = self._show_trial([self._specimen(random_copy(graph, module)), self._specimen(plain_copy(module))])
        return source.export(path, force=self.force), fault

    def without_weights(self, path: Path) -> "tuple[Export, str | None]":
        from archspec.exporters import check_target, export, is_python
        from archspec.verification import random_copy

        graph, spec = self.network.graph, self.network.text()
        check_target(path, self.force)
        module = self._random_module() if is_python(path) else self._module()
        self._show_analysis(module)
        if is_python(path):
            random = self._specimen(module)
            fault = self._show_trial([random])
            module.cpu()  # The trial has moved it.
        else:
            random = None
            fault = self._show_trial([self._specimen(random_copy(graph, module))])
        return export(graph, module, path, spec=spec, force=self.force, is_trained=False, random=random), fault

    def _module(self) -> "torch.fx.GraphModule":
        return self.network.compile("cpu", max_parameters=self.max_parameters)

    def _random_module(self) -> "torch.fx.GraphModule":
        """Python holds no weights, so one module with random ones serves all the checks."""
        from archspec.backend.module import SkippingInitialisation
        from archspec.verification import randomise

        with SkippingInitialisation():
            module = self._module()
        return randomise(self.network.graph, module.eval())

    def _specimen(self, module: "torch.fx.GraphModule") -> "Specimen":
        from archspec.verification import Specimen

        return Specimen.of(self.network.graph, module, samples=max(2, self.batch))

    def _show_analysis(self, module: "torch.fx.GraphModule") -> None:
        from archspec.api.trial import check_analysis

        analysis = GraphAnalysis(self.network.graph, 1)
        _show_costs(analysis, self.device)
        check_analysis(self.network.graph, module)
        _show("shapes", f"as analysed, in all {len(analysis.layers):,} layers")

    def _show_trial(self, specimens: "list[Specimen]") -> str | None:
        from archspec.api.trial import try_device

        trial = try_device(self.network.graph, specimens, self.device, self.batch)
        if trial.plain and trial.plain.holds:
            _show("outputs", f"equal the CPU's {trial.plain}")
        if not trial.fault:
            tuned = f"gives the plain module's outputs {trial.tuned}"
            _show("tuned", tuned if trial.is_tuned else "no: the network magnifies rounding, so it runs as it is")
            _show("latency", f"{trial.latency} for a batch of {self.batch}")
        return trial.fault


def _show_costs(analysis: GraphAnalysis, device: "torch.device") -> None:
    parameters = f"{analysis.params:,}"
    if analysis.params != analysis.inference_params:
        parameters += f" ({analysis.inference_params:,} in eval mode)"
    print(printable(analysis.graph.name))
    _show("device", _describe(device))
    _show("parameters", parameters)
    _show("MACs", f"{analysis.macs:,} (one sample, eval mode)")


def _note_on_weights(source: Model | Network, spec: str, written: "Export") -> str | None:
    """For a file that lacks the trained weights which its user may expect in it."""
    from archspec.exporters import is_python

    path = written.path
    if not isinstance(source, Model | ImportedNetwork):
        return None if is_python(path) else f"{path} holds untrained weights; see --weights"
    if not is_python(path):
        return None
    if isinstance(source, Model):
        return f"{path} holds no weights; load {written.weights or source.report.path} into it"
    return f"{path} holds no weights; `archspec import {spec} --weights FILE` writes them"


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
