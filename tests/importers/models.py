"""Small models as users write them, and torch's verdict on an import."""

import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import archspec
from archspec.cli.main import build_app
from tests.support import randomize


class Model(nn.Module):
    """`function(self, *inputs)` is its forward method, and the keywords are its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def conv(channels, out=None, kernel=3, **options):
    return nn.Conv2d(channels, out or channels, kernel, padding=kernel // 2, **options)


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def tensors(result):
    return (
        [result] if isinstance(result, torch.Tensor) else list(result.values() if isinstance(result, dict) else result)
    )


def assert_same(model, compiled, *shapes):
    inputs = [torch.randn(3, *shape, dtype=torch.float64) for shape in shapes]
    with torch.no_grad():
        expected = tensors(model.double().eval()(*[each.clone() for each in inputs]))
        actual = tensors(compiled.double().eval()(*inputs))
    assert len(actual) == len(expected)
    for tensor in expected:
        assert any(tensor.shape == other.shape and torch.allclose(tensor, other, atol=1e-9) for other in actual)


def compiled_import(model, shape):
    """An import and its module, once torch has found that the text and the weights give what the model does."""
    network = archspec.from_module(randomize(model), shape)
    compiled = archspec.loads(network.text()).compile("cpu")
    compiled.load_state_dict(network.state_dict())
    assert_same(model, compiled, *(shape.values() if isinstance(shape, dict) else [shape]))
    assert max(map(len, network.text().splitlines())) <= 120
    return network, compiled


def imported(model, shape=(4, 8, 8)):
    """The text of a spec that has all the model's weights."""
    network, compiled = compiled_import(model, shape)
    assert sum(map(torch.numel, compiled.parameters())) == sum(map(torch.numel, model.parameters()))
    return network.text()


def run(*arguments):
    return CliRunner().invoke(build_app(arguments[0]), list(map(str, arguments)), catch_exceptions=False)


def assert_same_in_float32(model, network, shape):
    """For a model whose tables have only the digits of float32."""
    x = torch.randn(3, *shape)
    with torch.no_grad():
        torch.testing.assert_close(network.compile("cpu").eval()(x), model.eval()(x), rtol=1e-4, atol=1e-4)


def photograph(width=150, height=100):
    """Smooth blotches of colour."""
    noise = torch.randint(256, (7, 9, 3), generator=torch.Generator().manual_seed(1), dtype=torch.uint8)
    return Image.fromarray(noise.numpy()).resize((width, height), Image.Resampling.BICUBIC)
