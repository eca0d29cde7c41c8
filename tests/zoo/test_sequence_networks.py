"""The bundled networks for signals, text and rotary positions, against models written by hand."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.graph.sizes import resized
from archspec.verification import random_batch
from tests.support import randomize
from tests.zoo.sequences import MODELS

# Each is compiled for the first shape, and also runs on the second.
SHAPES = {
    "crnn": [(12, 40), (12, 67)],
    "tcn": [(1, 30), (1, 9)],
    "text_cnn": [(12,), (31,)],
    "vit_rotary": [(3, 32, 32), (3, 48, 35)],
}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_gradients_and_costs(name):
    torch.manual_seed(0)
    network = archspec.load(name, input=list(SHAPES[name][0]))
    reference, model = randomize(MODELS[name]()).double().eval(), network.compile("cpu").double().eval()
    pairs = zip(model.state_dict().items(), reference.state_dict().values(), strict=True)
    model.load_state_dict({key: theirs.reshape(ours.shape) for (key, ours), theirs in pairs})
    for shape in SHAPES[name]:
        graph = resized(network.graph, [shape])
        [batch] = random_batch(graph, 2, dtype=torch.float64)
        with FlopCounterMode(display=False) as flops, sdpa_kernel(SDPBackend.MATH):
            expected = reference(batch)
        actual = model(batch)
        torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
        assert graph.costs(graph.root) == (sum(map(torch.numel, reference.parameters())), flops.get_total_flops() // 4)

    ours = torch.autograd.grad(actual.square().sum(), list(model.parameters()))
    theirs = torch.autograd.grad(expected.square().sum(), list(reference.parameters()))
    for gradient, wanted in zip(ours, theirs, strict=True):
        assert wanted.any()
        torch.testing.assert_close(gradient.flatten(), wanted.flatten())
