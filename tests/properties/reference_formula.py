"""The second reading of a formula: Python evaluates the text, on tensors that broadcast as the manual says."""

import functools
import math
import operator

import einops
import torch
from torch.nn import functional

OF_ONE = "relu relu6 silu mish hardswish hardsigmoid sigmoid tanh softplus abs exp log sqrt sin cos erf"
REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "var": functools.partial(torch.var, correction=0),
    "max": torch.amax,
    "min": torch.amin,
}


def lifted(function):
    """A function of tensors and numbers as one of operands, whose missing axes are at the end."""

    def apply(*operands):
        rank = max(each.values.dim() for each in operands if isinstance(each, Operand))
        tensors = [
            each.values if isinstance(each, Operand) else torch.tensor(each, dtype=torch.float64) for each in operands
        ]
        return Operand(function(*(each[(..., *[None] * (rank - each.dim()))] for each in tensors)))

    return apply


class Operand:
    """Its first axis is the batch, which for a weight has size 1."""

    def __init__(self, values):
        self.values = values

    def __getitem__(self, index):
        values = self.values
        for axis, cut in enumerate(index if isinstance(index, tuple) else (index,), 1):
            values = values[(*[slice(None)] * axis, cut)]
            values = values if isinstance(cut, slice) else values.unsqueeze(axis)
        if not values.numel():
            raise ValueError("nothing is left")
        return Operand(values)

    def axes(self, axes):
        named = {"channels": [0], "space": range(1, self.values.dim() - 1)}
        chosen = named[axes] if isinstance(axes, str) else axes if isinstance(axes, list) else [axes]
        return [range(1, self.values.dim())[axis] for axis in chosen]

    __neg__ = lifted(operator.neg)


for _name in ("add", "sub", "mul", "truediv", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Operand, _method, lifted(getattr(torch.Tensor, _method)))


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Operand, f"__{_name}__", lifted(lambda a, b, name=_name: getattr(torch, name)(a, b).double()))


def position(x, axis):
    [dim] = x.axes(axis)
    shape = [-1 if each == dim else 1 for each in range(x.values.dim())]
    return Operand(torch.arange(x.values.shape[dim], dtype=torch.float64).view(shape))


def concat(parts, axis):
    batch = max(len(part.values) for part in parts)
    return Operand(
        torch.cat([part.values.expand(batch, *part.values.shape[1:]) for part in parts], parts[0].axes(axis)[0])
    )


def softmax(x, axes):
    powers = (x.values - x.values.amax(x.axes(axes), keepdim=True)).exp()
    return Operand(powers / powers.sum(x.axes(axes), keepdim=True))


FUNCTIONS = {
    **{name: lifted(getattr(functional, name, None) or getattr(torch, name)) for name in OF_ONE.split()},
    **{
        name: lambda x, axes, function=function: Operand(function(x.values, x.axes(axes), keepdim=True))
        for name, function in REDUCTIONS.items()
    },
    "count": lambda x, axes: math.prod(x.values.shape[axis] for axis in x.axes(axes)),
    "minimum": lifted(torch.minimum),
    "maximum": lifted(torch.maximum),
    "clamp": lifted(torch.clamp),
    "where": lifted(lambda condition, a, b: torch.where(condition != 0, a, b)),
    "detach": lifted(torch.detach),
    "floor": lifted(torch.floor),
    "position": position,
    "cumsum": lambda x, axis: Operand(x.values.cumsum(*x.axes(axis))),
    "flip": lambda x, axes: Operand(x.values.flip(x.axes(axes))),
    "concat": concat,
    "softmax": softmax,
    "channels": "channels",
    "space": "space",
}


class Arithmetic:
    def __init__(self, tensors, variables):
        self.names = {name: Operand(values) for name, values in tensors.items()}
        self.variables = {f"_{name}": value for name, value in variables.items()}
        self.macs = 0

    def evaluate(self, text):
        return eval(text.replace("$", "_"), {**FUNCTIONS, **self.variables, **self.names, "einsum": self.einsum})

    def einsum(self, pattern, *operands):
        """All products, and then their sums."""
        inputs, output = pattern.split("->")
        axes, product, sizes = list(dict.fromkeys(inputs.replace(",", " ").split())), 1, {}
        for names, operand in zip(inputs.split(","), operands, strict=True):
            for name, size in zip(names.split(), operand.values.shape[1:], strict=True):
                if sizes.setdefault(name, size) != size:
                    raise ValueError("unequal axes")
            spread = " ".join(axis if axis in names.split() else "1" for axis in axes)
            product = product * einops.rearrange(operand.values, f"batch {names} -> batch {spread}")
        self.macs += product[0].numel()
        return Operand(einops.reduce(product, f"batch {' '.join(axes)} -> batch {output}", "sum"))
