"""What Apple's GPUs get wrong never runs there. Tensors that only claim to be on one stand in for it."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

import archspec


class OnMps(torch.Tensor):
    device = torch.device("mps")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


class Calls(TorchFunctionMode):
    """The functions that get a tensor on the GPU, each with whether that is dense."""

    def __init__(self):
        super().__init__()
        self.on_gpu = {}

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.Tensor.to and arguments[1] == OnMps.device:
            return arguments[0].as_subclass(OnMps)
        if arguments and isinstance(arguments[0], OnMps):
            self.on_gpu[function.__name__] = arguments[0].is_contiguous()
        return function(*arguments, **(options or {}))


def calls(layers, x):
    model = archspec.loads(f"input: {list(x.shape[1:])}\nlayers: [{layers}]").compile("cpu")
    with Calls() as seen:
        y = model(x.as_subclass(OnMps))
    assert isinstance(y, OnMps)
    torch.testing.assert_close(y.cpu(), model(x))
    return seen.on_gpu


@pytest.mark.parametrize(
    ("layer", "size", "stays"),
    [
        ("adaptive_avg_pool: 4", (14, 14), False),
        ("adaptive_max_pool: 3", (5, 6), False),
        ("adaptive_max_pool: 4", (2,), False),
        ("global_avg_pool", (2, 2, 2), False),
        ("adaptive_max_pool: 3", (9, 6), True),
        ("global_avg_pool", (5, 7), True),
    ],
)
def test_uneven_and_3d_adaptive_pools_run_on_the_cpu(layer, size, stays):
    assert any("pool" in name for name in calls(layer, torch.randn(2, 2, *size))) == stays


@pytest.mark.parametrize("layer", ["slice: {stop: 2}", "formula: 'x[::2]'"])
def test_a_convolution_gets_no_view_of_some_channels(layer):
    x = torch.randn(2, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    assert calls(f"{layer}, conv: {{out: 1, kernel: 1}}", x)["conv2d"]
