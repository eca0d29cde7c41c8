"""Helpers that tests of several areas share."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

import archspec


def run_cli(*arguments, **options):
    """Run the command as a user does, in a process of its own."""
    command = [sys.executable, "-m", "archspec", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def mistakes(text, **options):
    """The diagnostics of a spec that must be refused."""
    with pytest.raises(archspec.SpecError) as caught:
        archspec.loads(text, **options)
    return caught.value.diagnostics


def randomize(model, seed=0):
    """Give a model norms that are far from the identity, as fresh ones are not, so that a wrong one shows."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and tensor.dim() == 1:
                noise = torch.rand(tensor.shape, generator=generator).to(tensor)
                tensor.copy_(noise + 0.5 if name.endswith(("weight", "running_var")) else noise - 0.5)
    return model


def invoke(*arguments):
    """Run the command in this process, which spares importing torch again. The result is like `run_cli`'s."""
    from archspec.cli.main import main

    out, err, status = io.StringIO(), io.StringIO(), 0
    with mock.patch("sys.argv", ["archspec", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())
