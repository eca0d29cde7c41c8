"""A network with its weights, and all that they need to be used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archspec.diagnostics import ArchspecError, argument
from archspec.files import check_replaceable
from archspec.ops.base import show_shape
from archspec.tasks import open_task
from archspec.training.runs import Run
from archspec.variants.variant import File
from archspec.views.figures import check_picture_path

if TYPE_CHECKING:
    import torch

    from archspec.api.network import Network
    from archspec.data.preprocessing import Preprocessing
    from archspec.data.record import Seen
    from archspec.explain.pictures import Explanation
    from archspec.explain.trained_network import TrainedNetwork
    from archspec.exporters import Export
    from archspec.tasks.base import Task
    from archspec.training.scoring import Tuner
    from archspec.weights import LoadReport, WeightsFile


def fill_model(
    network: Network,
    file: WeightsFile,
    run: Run | None,
    device: str | torch.device | None,
    partial: bool = False,
    max_parameters: int | None = None,
    notes: Sequence[str] = (),
) -> Model:
    import torch

    from archspec.backend.devices import choose_device
    from archspec.backend.module import SkippingInitialisation, build_module
    from archspec.training.provenance import remember
    from archspec.weights import load_weights

    chosen = choose_device(device)
    with torch.random.fork_rng(devices=[]), nullcontext() if partial else SkippingInitialisation():
        module = build_module(network.graph, "cpu", max_parameters=max_parameters)
    report = load_weights(module, network.graph, file, partial)
    remember(module, report, file.seen or (run.seen() if run else None))
    if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
        raise ArchspecError(f"{file.path} holds values that are not finite: it may be from a run that diverged")
    return Model(network, module.to(chosen).eval(), chosen, report, run, tuple(notes), file.seen)


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """`module` is in eval mode, and takes what `preprocessing` gives. `report` says which weights were loaded."""

    network: Network
    module: torch.fx.GraphModule
    device: torch.device
    report: LoadReport
    run: Run | None = None
    notes: tuple[str, ...] = ()
    seen: Seen | None = None

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.report.preprocessing

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the classes, the labels or the regression's targets, if the weights have any."""
        return self.report.classes

    @property
    def task(self) -> str:
        return self._task().name

    def predict(
        self,
        inputs: Any,
        *,
        top: int | None = None,
        threshold: float | None = None,
        out: File | None = None,
        force: bool = False,
    ) -> list[dict[str, Any]]:
        """A mapping for each input, with the keys of `predict --json` and any `mask` or `output` as an array.

        Inputs are paths, folders, CSV files, PIL images or arrays. With `out`, masks and images are written there.
        """
        results = []
        for result in self.predictions(inputs, top=top, threshold=threshold, out=out, force=force):
            if isinstance(result, ArchspecError):
                raise result
            results.append(result)
        return results

    def predictions(
        self,
        inputs: Any,
        *,
        top: int | None = None,
        threshold: float | None = None,
        out: File | None = None,
        force: bool = False,
    ) -> Iterator[dict[str, Any] | ArchspecError]:
        """As `predict`, but one at a time, and with an error in the place of an input that cannot be used."""
        from archspec.data.inputs import find_inputs
        from archspec.tasks.base import PredictionOptions
        from archspec.training.prediction import predict

        task, preprocessing, module = self._ready()
        if out is not None and not task.writes_files:
            raise ArchspecError(f"{argument('out')} is for masks and images, and {task.name} gives none")
        if top is not None and (top < 1 or task.dense or not task.reads_logits):
            raise ArchspecError(f"{argument('top')} is a count of at least 1, for classification and multilabel")
        if threshold is not None and (task.name != "detection" or not 0 <= threshold <= 1):
            raise ArchspecError(f"{argument('threshold')} is a score from 0 to 1, for detection")
        if self.run and preprocessing.table is None and not preprocessing.others:
            preprocessing = preprocessing.model_copy(update={"table": self.run.record.data.table_format()})
        samples = find_inputs(inputs, task.network, preprocessing, task.classes)
        folder = None if out is None else Path(out).expanduser()
        options = PredictionOptions(preprocessing, top, threshold)
        yield from predict(module, task, samples, options, self.device, self._tuner, folder, force)

    def evaluate(
        self,
        data: Any = None,
        *,
        split: str | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        target_orientation: str | None = None,
        verbose: bool = False,
    ) -> dict[str, Any]:
        """A mapping with the keys of `evaluate --json`. Without `data`, a run is scored on its own."""
        from archspec.training.evaluation import evaluate
        from archspec.training.overrides import override
        from archspec.training.processes import join_processes

        if batch_size is not None and batch_size < 1:
            raise ArchspecError(f"{argument('batch_size')} must be at least 1, not {batch_size}")
        processes = join_processes(self.device)
        task, preprocessing, module = self._ready()
        reporter, run, path = processes.reporter(verbose), self.run, self.report.path
        recipe = run.record.recipe if run else self.network.expansion.recipe
        if target_orientation:
            recipe = override(recipe, {"target_orientation": target_orientation})
        seen = self.seen or (run.seen() if run else None)
        scores = evaluate(
            module, task, preprocessing, recipe, run, seen, data, split, processes, batch_size, workers, reporter
        )
        return {"run": str(run.folder if run else path), "checkpoint": path.stem if run else None, **scores}

    def explain(
        self,
        inputs: Any = None,
        *,
        picture: str | None = None,
        beside: Model | Sequence[Model] = (),
        out: File | None = None,
        force: bool = False,
        **options: Any,
    ) -> Explanation:
        """The data of a picture of what the network has learned, which `out` draws.

        The options are those of `archspec explain`. The models `beside` it are shown on the same samples.
        """
        from archspec.explain.pictures import explain

        if out is not None:
            check_picture_path(Path(out))
            if not force:
                check_replaceable(Path(out))
        others = [beside] if isinstance(beside, Model) else beside
        explanation = explain(trained_networks([self, *others]), picture, {"inputs": inputs, **options})
        if out is not None:
            explanation.save(out, force)
        return explanation

    def check_export(self, path: Path, force: bool = False) -> None:
        """Refuse, before any long work, a file that `export` may not write."""
        from archspec.exporters import check_target, is_python

        check_target(path, force, self.module)
        has_random_weights = bool(self.report.new or self.report.reshaped or self.report.uncertain)
        if is_python(path) and has_random_weights and not force:  # No earlier file can have the same content.
            check_replaceable(path.with_suffix(".safetensors"))

    def export(self, path: File, force: bool = False) -> Export:
        """Write `.onnx` or `.pt2`, with the preprocessing and class names in its metadata, or `.py`.

        Weights that were loaded with `partial` do not fit the Python, so it gets a `.safetensors` file that does.
        """
        from archspec.exporters import export, is_python
        from archspec.training.provenance import remembered
        from archspec.weights import save_weights

        path, network = Path(path), self.network
        self.check_export(path, force)
        about: dict[str, Any] = {"preprocessing": self.preprocessing, "classes": self.classes, "task": self.report.task}
        written = export(network.graph, self.module, path, spec=network.text(), force=force, **about)
        if not is_python(path) or self.report.is_exact:
            return written
        weights = path.with_suffix(".safetensors")
        save_weights(weights, self.module.state_dict(), network.expansion, force=force, **remembered(self.module))
        return replace(written, weights=weights)

    @cached_property
    def _tuner(self) -> Tuner:
        from archspec.training.scoring import Tuner

        return Tuner()

    def _task(self) -> Task:
        if layer := "the last layer" if self.report.fresh_output else self._random_bottleneck():
            raise ArchspecError(
                f"{layer} of {self.network.name} is not among the weights of {self.report.path}, so its answers "
                f"would be random; train it first, with {argument('weights')} and {argument('partial', True)}"
            )
        return open_task(self.network.graph, self.classes, self.report.task, self.network.expansion.recipe)

    def _random_bottleneck(self) -> str | None:
        """A layer whose kernel is still random, if no path leads from an input to the output past all of those."""
        graph, blocked = self.network.graph, dict[int, str]()
        for node in graph.nodes[len(self.network.graph.inputs) :]:
            kernels = (name for name, each in graph.stored(node).items() if each.role == "kernel")
            if node.value_inputs and all(source in blocked for source in node.value_inputs):
                blocked[node.id] = blocked[node.value_inputs[0]]
            elif any(f"{graph.owner(node).path}.{name}" not in self.report.loaded for name in kernels):
                blocked[node.id] = f"the layer `{node.path}`"
        return blocked.get(graph.outputs[0].node)

    def _ready(self) -> tuple[Task, Preprocessing, torch.nn.Module]:
        """With a module of the same weights that gives the outputs which the task reads."""
        from archspec.backend.module import module_with_state

        task, module, shape = self._task(), self.module, self.network.graph.inputs[0].shape
        if self.preprocessing is None:
            raise ArchspecError(
                f"{self.report.path} does not say how to prepare an image or an array for the input "
                f"{show_shape(shape)}; save it with `preprocessing=archspec.Preprocessing(size=..., mean=..., std=...)`"
            )
        if task.graph is not self.network.graph:
            module = module_with_state(task.graph, self.module.state_dict()).to(self.device)
        return task, self.preprocessing, module.eval()

    def __repr__(self) -> str:
        return f"<Model {self.network.name!r} from {str(self.report.path)!r}>"


def trained_networks(models: Sequence[Model]) -> list[TrainedNetwork]:
    """The models as `explain` looks into them. Several go by the parts of their paths that tell them apart."""
    from archspec.explain.trained_network import TrainedNetwork

    paths = [model.run.folder if model.run else model.report.path for model in models]
    names = _distinct_names(paths) if len(models) > 1 else [""]
    networks = []
    for model, name in zip(models, names, strict=True):
        record = model.run.record if model.run else None
        network = TrainedNetwork(
            graph=model.network.graph,
            state=model.module.state_dict(),
            open_task=model._task,
            preprocessing=model.preprocessing,
            device=model.device,
            name=name,
            data=record.data.source if record and record.has_data_path else None,
            recipe=record.recipe if record else model.network.expansion.recipe,
        )
        networks.append(network)
    return networks


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """`runs/baseline/seed=0` and `runs/se/seed=0` are `baseline` and `se`."""
    parts = [list(path.absolute().parts) for path in paths]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({own[end] for own in parts}) == 1:
            for own in parts:
                del own[end]
    return ["/".join(own) for own in parts]
