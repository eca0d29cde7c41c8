"""Small networks written as specs, and what the tests do with each."""

import copy
import json

import torch
import yaml

import archspec
from archspec.exporters.probe import random_batch
from archspec.inference.program import layer_of
from archspec.inference.reading import read_program
from archspec.verification.agreement import relative_error
from tests.support import randomize


def build(layers, input=(4, 9, 8), dtype=torch.float64, batch=2, **options):
    """A model in eval mode with random weights and statistics, a third of its scales negative, and inputs for it."""
    spec = {"input": input, "layers": yaml.safe_load(layers) if isinstance(layers, str) else layers}
    network = archspec.loads(json.dumps(spec))
    torch.manual_seed(0)
    model = randomize(network.compile("cpu", **options)).to(dtype).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.endswith("weight") and weight.dim() == 1:
            weight[::3] *= -1
    return model, tuple(x.to(dtype) for x in random_batch(network.graph, batch))


def kinds(program):
    """What each node runs, by the name of its class or function."""
    nodes = (node for node in program.nodes if node.op not in ("placeholder", "output"))
    return [node.target.__name__ if layer_of(node) is None else type(layer_of(node)).__name__ for node in nodes]


def rewritten(rewrite, layers, **options):
    """The program after one rewrite, once it is seen to compute the same and to have changed nothing of the model's."""
    model, inputs = build(layers, **options)
    expected, state, originals = model(*inputs), copy.deepcopy(model.state_dict()), copy.deepcopy(inputs)
    program, _ = read_program(model, inputs)
    rewrite(program)
    assert relative_error(program.module()(*inputs), expected) < (1e-12 if inputs[0].dtype == torch.float64 else 2e-2)
    torch.testing.assert_close((model.state_dict(), inputs), (state, originals), rtol=0, atol=0)
    return program
