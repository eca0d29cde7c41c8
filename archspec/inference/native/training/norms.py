"""What BatchNorm does once for each channel, between the passes over the maps."""

from collections.abc import Mapping

from archspec.inference.native.kernels.moments import Moments
from archspec.inference.native.terms import Term, apply, term_of
from archspec.inference.native.views import View, dense
from archspec.ops.normalization import BatchNorm


class Norm:
    """One use of a BatchNorm: `(x - mean) * scale + bias`. Its methods give what to store where.

    `tensors` are the layer's own, and `moments` its input's. A frozen layer has none, and uses its running statistics.
    """

    def __init__(self, op: BatchNorm, tensors: Mapping[str, View], moments: View | None) -> None:
        self.op, self.tensors = op, {name: view.split(0, 1) for name, view in tensors.items()}
        self.moments = Moments.of(moments) if moments else None
        self.mean = moments.rows()[1] if moments else self.tensors["running_mean"]
        channels = self.mean.shape[1]
        self.scale, self.inverse = dense((2, channels)).rows()  # The second is one over the standard deviation.
        self.sums = dense((2, channels))  # Of `gradient`, and of `gradient * (x - mean)`.

    def forward(self) -> dict[View, Term]:
        """The scale, and the new running statistics."""
        running_mean, running_var = self.tensors["running_mean"], self.tensors["running_var"]
        stores, variance = {}, term_of(running_var)
        if self.moments:
            size, mean, squares = self.moments
            variance = squares / size
            for running, value in ((running_mean, mean), (running_var, squares / (size - 1))):
                stores[running] = (value - running) * self.op.momentum + running
        inverse = 1 / apply("sqrt", variance + self.op.eps)
        scale = inverse * self.tensors["weight"] if self.op.affine else inverse
        return stores | {self.inverse: inverse, self.scale: scale}

    def gradients(self) -> dict[str, Term]:
        """Of its parameters."""
        of_bias, of_centred = map(term_of, self.sums.rows())
        return {"weight": of_centred * self.inverse, "bias": of_bias}

    def corrected(self, correction: View) -> dict[View, Term]:
        """`correction` gains the shift and the slope of what flows to x through the batch's statistics."""
        assert self.moments is not None
        gradients, gain = self.gradients(), term_of(self.scale) / self.moments.size
        shift, slope = correction.rows()
        return {
            shift: term_of(shift) - gain * gradients["bias"],
            slope: term_of(slope) - gain * self.inverse * gradients["weight"],
        }
