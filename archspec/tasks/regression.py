"""The tasks whose output is values: regression and restoration.

A network learns best on values of about unit size, so the targets are scaled to it, and its output is scaled back.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.loader import Loader
from archspec.data.outputs import SampleFiles, write_restored
from archspec.data.preprocessing import Preprocessing
from archspec.data.statistics import ChannelStatistics
from archspec.data.targets.images import Images
from archspec.data.tiles import resized_scores
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape, show_shape
from archspec.tasks.base import PredictionOptions, Rows, Scores, State, Task
from archspec.tasks.losses import Criterion
from archspec.tasks.outputs import before_reshapes, output_range
from archspec.tasks.record import TaskRecord

# Targets whose mean is over this many standard deviations from 0 lose digits in float32, as timestamps do.
_FAR_FROM_ZERO = 1000
_SSIM_WINDOW = 7
_MOST_PSNR = 100  # In dB, for an output that equals its target.


class Estimating(Task):
    losses = ("mse", "l1", "huber")
    in_float64 = False  # Whether values are scaled back in float64.
    _scale: tuple[Tensor, Tensor] | None = None

    def scaled_for(self, train: Loader) -> Self:
        """Give the task with the scale that suits the training targets."""
        return self._scaled_for(train.target_statistics())

    def _scaled_for(self, targets: ChannelStatistics) -> Self:
        """Standardise the targets, or put them within the bounds of a last activation."""
        low, high = output_range(self.network)
        mean, std = targets.mean, targets.std
        if numpy.isfinite(high) and low <= targets.least.min() and targets.most.max() <= high:
            mean, std = numpy.zeros_like(mean), numpy.ones_like(std)
        elif numpy.isfinite(high):
            std = (targets.most - targets.least) / (high - low)
            mean = targets.least - low * std
        elif numpy.isfinite(low):
            # The bound is put just below targets that are far from 0, or they would all be nearly one value.
            mean = numpy.minimum(targets.least, numpy.maximum(0, targets.least - targets.std))
            std = numpy.hypot(targets.mean - mean, targets.std)
        return self.rescaled(mean.tolist(), numpy.where(std > 0, std, 1).tolist())

    def rescaled(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        record = self.record.model_copy(update={"mean": tuple(mean), "std": tuple(std)})
        return type(self)(self.network, self.classes, record)

    def _mean_and_std(self) -> Tensor:
        return torch.tensor([self.record.mean or [0], self.record.std or [1]], dtype=torch.float64)

    @property
    def _is_far_from_zero(self) -> bool:
        return any(
            abs(mean) > _FAR_FROM_ZERO * std for mean, std in zip(self.record.mean, self.record.std, strict=True)
        )

    def scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Give the mean and the standard deviation, shaped to broadcast. They stay on the device between steps."""
        if self._scale is None or self._scale[0].device != like.device:
            shape = (-1, *[1] * (like.dim() - 2))
            dtype = torch.float64 if self.in_float64 and like.device.type != "mps" else torch.float32
            mean, std = self._mean_and_std().to(dtype).to(like.device)
            self._scale = mean.view(shape), std.view(shape)
        return self._scale

    def values(self, scores: Tensor) -> Tensor:
        """Bring scores to the targets' own units."""
        mean, std = self.scale(scores)
        return scores * std + mean

    def loss(self, scores: Tensor, targets: Tensor, criterion: Criterion, index: int = 0) -> Tensor:
        scores = resized_scores(scores, targets.shape[2:])  # For a head that ends at another size.
        if criterion.custom:
            values = self.values(scores) if self._is_far_from_zero else self.values(scores).float()
            return criterion.custom(values, targets.to(values.dtype))
        mean, std = self.scale(scores)
        return criterion.distance(scores, ((targets - mean) / std).float())


class Regression(Estimating):
    name = "regression"
    noun = "targets"
    in_float64 = True

    def tally(self, scores: Tensor, targets: Tensor, brief: bool = False) -> Tensor:
        values = self.values(scores)
        return torch.stack([values, targets.to(values.dtype)], 1)

    def metrics(self, rows: Rows) -> Scores:
        return {key: values.mean() for key, values in self._by_target(rows).items()}

    def details(self, rows: Rows) -> Scores:
        metrics = self._by_target(rows).items()
        targets = {name: {key: float(each[at]) for key, each in metrics} for at, name in enumerate(self.classes)}
        return {"targets": targets}

    def _by_target(self, rows: Rows) -> dict[str, Rows]:
        values, targets = rows.astype(numpy.float64).swapaxes(0, 1)
        squares, variances = ((values - targets) ** 2).mean(0), targets.var(0)
        # A constant target has no R2; like scikit-learn, count it as 1 if it is met and else as 0.
        unexplained = numpy.divide(squares, variances, out=numpy.sign(squares), where=variances > 0)
        return {"mae": abs(values - targets).mean(0), "rmse": squares**0.5, "r2": 1 - unexplained}

    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        return {"values": dict(zip(self.classes, self.values(scores)[0].tolist(), strict=True))}

    def as_stored(self, state: State) -> tuple[State, TaskRecord]:
        """Fold the scale into the last layer, so that the module gives the targets' units, if float32 holds them."""
        plain = self.rescaled((), ())
        converted = None if self._is_far_from_zero else self.converted(state, plain)
        return (converted, plain.record) if converted else (state, self.record)

    def converted(self, state: State, to: Estimating) -> dict[str, Tensor] | None:
        """Give weights that give the same values under the scale of `to`, if the last layers can take up the change."""
        layers = [_last_affine(self.network, output.node) for output in self.network.outputs if output.loss_weight]
        (mean, std), (new_mean, new_std) = self._mean_and_std(), to._mean_and_std()
        state = dict(state)
        for layer in set(layers):
            if layer is None:
                return None
            weight, bias = (state[f"{layer.path}.{name}"].cpu() for name in ("weight", "bias"))
            state[f"{layer.path}.weight"] = (weight * (std / new_std).view(-1, *[1] * (weight.dim() - 1))).to(weight)
            state[f"{layer.path}.bias"] = ((bias * std + mean - new_mean) / new_std).to(bias)
        return state


class Restoration(Estimating):
    """Without a `peak`, the values are pixels from 0 to 1."""

    name = "restoration"
    noun = "channels"
    dense = True
    writes_files = True

    def check_output(self, index: int) -> None:
        output = self.network.outputs[index]
        shape = self.network.nodes[output.node].shape
        if len(shape) < 2 or (len(shape), shape[0]) != (len(self.shape), self.shape[0]):
            problem = f"gives {show_shape(shape)} values, but restoration needs an image or a signal"
            if not index:
                raise ArchspecError(f"{self.network.name} {problem}")
            raise ArchspecError(
                f"the head `{output.name}` {problem} like the main output's {show_shape(self.shape)}; "
                "give it `loss_weight: 0`"
            )

    def scaled_for(self, train: Loader) -> Self:
        """Targets that are like the inputs are scaled like them, so that a skip from the input starts out right."""
        targets, inputs, images = train.target_statistics(), train.preprocessing, train.split.target
        assert isinstance(images, Images)
        if inputs.channels == len(targets.mean):
            mean, std = numpy.array(inputs.mean), numpy.array(inputs.std)
            are_alike = (abs(targets.mean - mean) < 2 * std) & (targets.std < 8 * std) & (std < 8 * targets.std)
            if are_alike.all():
                targets = targets._replace(mean=mean, std=std)
        peak = None if images.catalogue.holds_pixels else float(targets.most.max() - targets.least.min()) or 1.0
        record = self._scaled_for(targets).record.model_copy(update={"peak": peak, "deep": images.catalogue.is_deep})
        return type(self)(self.network, self.classes, record)

    def restored(self, scores: Tensor) -> Tensor:
        return self.values(scores) if self.record.peak else self.values(scores).clamp(0, 1)

    def tally(self, scores: Tensor, targets: Tensor, brief: bool = False) -> Tensor:
        if scores.shape != targets.shape:
            given, wanted = show_shape(tuple(scores.shape[1:])), show_shape(tuple(targets.shape[1:]))
            raise ArchspecError(f"the network gives {given} values for a target of {wanted}")
        peak = self.record.peak or 1
        values, targets = self.restored(scores) / peak, targets / peak
        psnr = (-10 * (values - targets).square().flatten(1).mean(1).log10()).clamp_max(_MOST_PSNR)
        return torch.stack([psnr, psnr.new_zeros(len(psnr)) if brief else _ssim(values, targets)], 1)

    def metrics(self, rows: Rows) -> Scores:
        return dict(zip(("psnr", "ssim"), rows.mean(0, numpy.float64), strict=True))

    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        return {"output": self.restored(scores)[0].contiguous().cpu().numpy()}

    def write_prediction(self, files: SampleFiles, result: Scores, preprocessing: Preprocessing) -> list[Path]:
        return [write_restored(files, result["output"], not self.record.peak, self.record.deep)]


def _ssim(first: Tensor, second: Tensor) -> Tensor:
    """Give each sample's structural similarity for a range of 1, with the uniform window of scikit-image's default."""
    rank, shortest = first.dim() - 2, min(first.shape[2:])
    side = min(_SSIM_WINDOW, shortest if shortest % 2 else shortest - 1)
    pool = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[rank - 1]

    def local(values: Tensor) -> Tensor:
        for axis in range(rank):
            values = pool(values, tuple(side if each == axis else 1 for each in range(rank)), 1)
        return values

    centre = second.mean(list(range(2, 2 + rank)), keepdim=True)  # Or float32 would lose a small variance.
    x, y = first - centre, second - centre
    mean_x, mean_y, unbiased = local(x), local(y), side**rank / max(1, side**rank - 1)
    variances = unbiased * (local(x * x + y * y) - mean_x**2 - mean_y**2)
    covariance = unbiased * (local(x * y) - mean_x * mean_y)
    mean_x, mean_y = mean_x + centre, mean_y + centre
    brightness = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    similarity: Tensor = brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return similarity.flatten(1).mean(1)


def _last_affine(graph: Graph, id: int) -> Node | None:
    """Find the linear layer that gives an output, if it has a bias and serves nothing else."""
    nodes = before_reshapes(graph, id)
    layer = nodes[-1]
    alone = not graph.readers(id) and all(len(graph.readers(node.id)) == 1 for node in nodes[1:])
    unshared = all(node.shares != layer.id for node in graph.nodes)
    return layer if layer.op.kind == "linear" and "bias" in graph.stored(layer) and alone and unshared else None
