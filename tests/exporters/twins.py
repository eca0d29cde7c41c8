"""Holds exported Python against the compiled module, with torch as the judge."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from archspec.exporters.python import load_source, python_source
from archspec.verification import random_batch

PROJECT = Path(__file__).parents[2] / "pyproject.toml"


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def assert_twin(network):
    """Same keys and start values, and with other weights the same outputs, statistics and gradients. Gives the text."""
    text = python_source(network.graph)
    model, twin = seeded(network.compile, "cpu"), seeded(load_source, text)
    assert list(twin.state_dict()) == list(model.state_dict())
    assert all(torch.equal(*pair) for pair in zip(twin.state_dict().values(), model.state_dict().values(), strict=True))

    model, twin = model.double(), twin.double()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.mul_(torch.rand_like(tensor) + 0.5).add_(torch.rand_like(tensor) / 10)
    twin.load_state_dict(model.state_dict())
    inputs = random_batch(network.graph, 2, dtype=torch.float64)
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    for training in (True, False):
        results = []
        for module in (twin, model):
            output = seeded(module.train(training), *inputs)
            tensors = list(output.values()) if isinstance(output, dict) else [output]
            loss = sum(tensor.sin().sum() for tensor in tensors)
            gradients = torch.autograd.grad(loss, [*floats, *module.parameters()], materialize_grads=True)
            results.append((output, torch.cat([gradient.flatten() for gradient in gradients])))
        (output, gradient), (expected, expected_gradient) = results
        torch.testing.assert_close(output, expected, rtol=1e-9, atol=1e-9, equal_nan=True)
        scale = float(expected_gradient.nan_to_num(0, 0, 0).abs().max())
        torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=1e-6 * scale + 1e-9, equal_nan=True)
    return text


def assert_clean(folder, formatted=True):
    """ruff, with this project's rules, would change nothing in the folder."""
    ruff = shutil.which("ruff", path=Path(sys.executable).parent) or pytest.skip("ruff is not installed")
    for command in (["check", "--output-format", "concise"], ["format", "--diff"])[: 1 + formatted]:
        done = subprocess.run(
            [ruff, *command, "--no-cache", "--config", PROJECT, folder], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[:5000] + done.stderr[:1000]
