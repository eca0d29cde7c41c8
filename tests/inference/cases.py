"""Small networks written as specs, and what the tests do with each."""

import json

import torch
import yaml

import archspec
from archspec.verification import random_batch
from tests.support import randomize


def build(layers, input=(4, 9, 8), dtype=torch.float32, batch=2, **options):
    """A model in eval mode with random weights and statistics, a third of its scales negative, and inputs for it."""
    spec = {"input": input, "layers": yaml.safe_load(layers) if isinstance(layers, str) else layers}
    return from_spec(spec, dtype, batch, **options)


def from_spec(spec, dtype=torch.float32, batch=2, **options):
    network = archspec.loads(json.dumps(spec))
    torch.manual_seed(0)
    model = randomize(network.compile("cpu", **options)).to(dtype).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if name.endswith("weight") and weight.dim() == 1:
            weight[::3] *= -1
    return model, tuple(x.to(dtype) for x in random_batch(network.graph, batch))
