"""A checked spec, and what can be done with it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archspec.files import is_run
from archspec.graph.graph import Graph
from archspec.language.expand import Expansion, load_text
from archspec.language.spec.limits import PARAMETERS
from archspec.language.spec.syntax import Spec
from archspec.variants.variant import File, Variant, patch_names

if TYPE_CHECKING:
    import torch

    from archspec.api.analysis import Analysis
    from archspec.api.benchmark import Benchmark
    from archspec.api.model import Model
    from archspec.data.preprocessing import Preprocessing
    from archspec.exporters import Export
    from archspec.importers.pipeline import Imported
    from archspec.importers.transfer import Carried
    from archspec.training.study import Study
    from archspec.variants.sweeps import Sweep
    from archspec.weights import LoadReport, WeightsFile

__all__ = ["File", "ImportedNetwork", "Network"]


@dataclass(frozen=True, repr=False)
class Network:
    """A checked spec."""

    expansion: Expansion
    patches: tuple[File, ...] = field(default=(), kw_only=True)  # Those that it was loaded with, which a run records.

    @property
    def outline(self) -> Expansion:
        """What tables and diagrams need, which for an ONNX file is quicker to get than `expansion`."""
        return self.expansion

    @property
    def graph(self) -> Graph:
        return self.expansion.graph

    @property
    def spec(self) -> Spec:
        return self.expansion.spec

    @property
    def name(self) -> str:
        return self.outline.graph.name

    def text(self) -> str:
        """The spec as one file that needs no other, with `extends`, edits and overrides applied."""
        return self.expansion.text()

    def analyze(self, batch: int = 1) -> Analysis:
        """Shapes, parameters, MACs, receptive fields and memory, without torch."""
        from archspec.api.analysis import Analysis

        return Analysis(self.outline.graph, batch)

    def draw(self, path: File, **options: Any) -> None:
        """Write a diagram in the format of the suffix. The options are those of `archspec draw`."""
        from archspec.diagram import draw

        draw(self.outline.graph, Path(path), **options)

    def compile(
        self,
        device: str | torch.device | None = None,
        *,
        weights: File | None = None,
        partial: bool = False,
        outputs: Sequence[str] = (),
        memory_efficient: bool = False,
        max_parameters: int | None = PARAMETERS,
    ) -> torch.fx.GraphModule:
        """A trainable module, in training mode, on `device` or else the best one there is.

        `outputs` are paths of layers whose tensors it also returns. With `partial`, `weights` may come from a network
        that differs, and what was loaded is reported on standard error.
        """
        from archspec.backend.devices import choose_device
        from archspec.backend.memory_efficient import make_memory_efficient
        from archspec.backend.module import build_module

        place = "meta" if str(device) == "meta" else choose_device(device)  # Meta gives shapes without memory.
        model = build_module(self.graph, place, outputs, max_parameters)
        if weights is not None:
            report = self.load_weights(model, weights, partial)
            if partial:
                print(report, file=sys.stderr)
        elif place != "meta" and (own := self.own_weights()):
            model.load_state_dict(own.state)
        return make_memory_efficient(model) if memory_efficient else model

    def own_weights(self) -> WeightsFile | None:
        """Those of the model that it was imported from. A spec has none."""
        return None

    def load_weights(self, model: torch.nn.Module, path: File, partial: bool = False) -> LoadReport:
        """Fill a module that was compiled from this spec from a weights file, or a run folder's best one."""
        from archspec.training.provenance import remember
        from archspec.training.runs import find_weights
        from archspec.weights import load_weights, open_weights

        file = open_weights(find_weights(path)[0])
        report = load_weights(model, self.graph, file, partial)
        remember(model, report, file.seen)
        return report

    def save_weights(
        self,
        model: torch.nn.Module,
        path: File,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
        force: bool = False,
    ) -> None:
        """Write the weights of a module that was compiled from this spec, together with the spec.

        What a weights file or a run gave the module stays: its preprocessing, classes, task and training samples.
        It replaces archspec's older weights outside a run, as a training loop needs. Any other file needs `force`.
        """
        from archspec.training.provenance import remembered
        from archspec.weights.file import is_weights_file, save_weights

        given: dict[str, Any] = {"preprocessing": preprocessing, "classes": classes}
        about = remembered(model) | {name: value for name, value in given.items() if value is not None}
        path = Path(path)
        is_older_save = is_weights_file(path) and not is_run(path.resolve().parent)
        save_weights(path, model.state_dict(), self.expansion, force=force or is_older_save, **about)

    def carry_weights(
        self,
        source: File,
        path: File,
        *,
        arguments: Mapping[str, object] | None = None,
        checkpoint: File | None = None,
        transform_input: bool = True,
        force: bool = False,
    ) -> Carried:
        """Write a model's weights for this spec, once the two compute the same. `source` is as for `import_model`."""
        from archspec.importers.sources import ModelSource, write_weights

        stored = None if checkpoint is None else Path(checkpoint)
        return write_weights(
            self.expansion, ModelSource(str(source), arguments or {}, stored, transform_input), Path(path), force
        )

    def bench(
        self,
        batch: int = 1,
        *,
        engine: str | None = None,
        dtype: torch.dtype | None = None,
        seconds: float = 2.0,
        device: str | torch.device | None = None,
    ) -> Benchmark:
        """Time `optimize`'s result and the plain module on random weights, for `seconds` each."""
        from archspec.api.benchmark import bench

        return bench(self.graph, lambda: self.compile("cpu"), batch, engine, dtype, seconds, device)

    def train(self, data: Any, out: File, **options: Any) -> Model:
        """Train into the run folder `out`, and give the best weights. The options are those of `archspec train`.

        `data` is a path as for `--data`, or a torch Dataset of (input, target).
        """
        from archspec.api.model import fill_model
        from archspec.training.request import make_request
        from archspec.training.trainer import best_weights, train

        request = make_request(self.expansion, data, out, options)
        request = replace(request, imported=self.own_weights(), patches=tuple(patch_names(self.patches).values()))
        run = train(request)
        file, device = best_weights(run, request.device)
        return fill_model(Network(load_text(file.spec, stored=True)), file, run, device)

    def sweep(
        self, data: Any, out: File, values: Sweep | None = None, seeds: int | None = None, **options: Any
    ) -> Study:
        """Train once for each combination of `values`, which names params and fields of the recipe, and each seed."""
        from archspec.training.design import Design
        from archspec.training.study import run_study

        weights = self.own_weights()
        imported = {self.name: weights} if weights else {}
        design = Design(sweep=values, seeds=seeds)
        return run_study([Variant(self.expansion, self.name)], design, data, out, options, imported)

    def export(self, path: File, model: torch.fx.GraphModule | None = None, *, force: bool = False) -> Export:
        """Write `.py`, `.onnx` or `.pt2`, after running it against `model`, which by default is `compile()`'s."""
        from archspec.exporters import export

        module = self.compile("cpu") if model is None else model
        return export(self.graph, module, Path(path), spec=self.text(), force=force, is_trained=model is not None)

    def __repr__(self) -> str:
        return f"<Network {self.name!r}>"

    def _repr_svg_(self) -> str:
        from archspec.diagram import render

        return render(self.outline.graph, "svg").decode()


@dataclass(frozen=True, repr=False)
class ImportedNetwork(Network):
    """A network that came from a PyTorch or ONNX model, and still has that model's weights."""

    imported: Imported

    @property
    def notes(self) -> tuple[str, ...]:
        """What the spec leaves out, or does not follow."""
        return self.imported.notes

    def text(self) -> str:
        """The spec, laid out for people to edit."""
        return self.imported.text

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The model's tensors under the spec's keys."""
        return dict(self.imported.state)

    def own_weights(self) -> WeightsFile | None:
        from archspec.weights import WeightsFile

        if not self.imported.state:  # A model's YAML has none.
            return None
        return WeightsFile(Path(self.name), self.state_dict(), self.expansion.text(), self.imported.preprocessing, None)

    def export(self, path: File, model: torch.fx.GraphModule | None = None, *, force: bool = False) -> Export:
        """With the model's own weights go its preprocessing and class names, if it came with any."""
        from archspec.exporters import export

        if model is not None:
            return super().export(path, model, force=force)
        use: dict[str, Any] = {key: getattr(self.imported, key) for key in ("preprocessing", "classes", "task")}
        return export(self.graph, self.compile("cpu"), Path(path), spec=self.text(), force=force, **use)

    def save(
        self,
        path: File,
        weights: File | None = None,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
        force: bool = False,
    ) -> None:
        """Write the spec and, if a file is named for them, the model's weights with what `predict` needs."""
        self.imported.save(Path(path), None if weights is None else Path(weights), preprocessing, classes, force)
