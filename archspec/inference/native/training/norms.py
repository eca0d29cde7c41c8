"""What BatchNorm does once for each channel, between the passes over the maps."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_MOST_CANCELLED = 64  # The square of a mean over its variance. With more, their difference has too few digits.


def statistics(sums: Tensor, values: Tensor) -> Tensor:
    """The mean and the variance of each channel of `values`, from the sums of the values and of their squares."""
    moments = sums.div_(values.numel() // values.shape[-1])
    mean, variance = moments.unbind()
    square = mean.square()
    variance.sub_(square)
    if (inexact := square > _MOST_CANCELLED * variance).any():
        variance[inexact], mean[inexact] = torch.var_mean(values[..., inexact].flatten(0, -2), 0, correction=0)
    return moments


class Norm(NamedTuple):
    """One use of a BatchNorm: `(x - mean) * scale + bias`."""

    mean: Tensor
    scale: Tensor
    bias: Tensor
    inverse: Tensor  # Of the standard deviation.
    values: int  # How many a channel has, or 0 if the layer is frozen and so uses its running statistics.

    @staticmethod
    def of(layer: nn.BatchNorm2d, moments: Tensor, count: int) -> "Norm":
        """It also updates the layer's running statistics."""
        assert layer.running_mean is not None and layer.running_var is not None
        assert layer.num_batches_tracked is not None and layer.momentum is not None
        mean, variance = moments.unbind() if layer.training else (layer.running_mean, layer.running_var)
        if layer.training:
            layer.num_batches_tracked.add_(1)
            layer.running_mean.lerp_(mean, layer.momentum)
            layer.running_var.lerp_(variance * (count / (count - 1)), layer.momentum)
        inverse = (variance + layer.eps).rsqrt_()
        if not layer.affine:
            return Norm(mean, inverse, torch.zeros_like(mean), inverse, count if layer.training else 0)
        return Norm(mean, layer.weight * inverse, layer.bias, inverse, count if layer.training else 0)

    def vectors(self, place: int) -> dict[str, Tensor]:
        return {f"{place}.mean": self.mean, f"{place}.scale": self.scale, f"{place}.bias": self.bias}

    def backward(self, sums: Tensor, correction: Tensor) -> dict[str, Tensor]:
        """The gradients of its weights, from the sums of `gradient` and of `gradient * (x - mean)`.

        `correction` gains the shift and the slope of what flows to x through the batch's statistics.
        """
        of_bias, of_weight = sums.unbind()
        of_weight.mul_(self.inverse)
        if self.values:
            shift, slope = correction.unbind()
            shift.addcmul_(self.scale, of_bias, value=-1 / self.values)
            slope.addcmul_(self.scale * self.inverse, of_weight, value=-1 / self.values)
        return {"weight": of_weight, "bias": of_bias}
