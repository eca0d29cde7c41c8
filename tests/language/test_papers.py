"""The modules of papers.py against plain torch at two image sizes, and through every target."""

import inspect

import jsonschema
import pytest
import torch
import yaml
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.views.schema import spec_schema
from tests.analysis.gradients import dependence, extents
from tests.language import papers

PAPERS = [each for each in vars(papers).values() if getattr(each, "__module__", "") == papers.__name__]
each_paper = pytest.mark.parametrize("paper", PAPERS, ids=lambda paper: paper.__name__)


def text_of(paper):
    return "input: [8, 8, 8]\n" + inspect.getdoc(paper)


def built(paper):
    torch.manual_seed(0)
    network = archspec.loads(text_of(paper))
    model = network.compile("cpu").eval().requires_grad_(False)
    for weight in model.parameters():
        weight.uniform_(-0.4, 0.6)
    return network, model


def assert_same(function, paper, model, dtype, **tolerances):
    for size in ((8, 8), (12, 16)):
        x = torch.randn(2, 8, *size, dtype=dtype)
        torch.testing.assert_close(function(x), paper(x, *model.parameters()), **tolerances)


@each_paper
def test_values_macs_and_fields(paper):
    network, model = built(paper)
    analysis = network.analyze()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flops:
        model(torch.randn(2, 8, 8, 8))
    assert analysis.macs == flops.get_total_flops() // 4
    assert_same(model.double(), paper, model, torch.float64)
    last = analysis.layers[-1]
    if not last.is_global:  # Gradients end at the border.
        assert extents(dependence(network.graph, last.id)) == tuple(min(8, size) for size in last.receptive_field)


def test_the_schema_accepts_them():
    validator = jsonschema.Draft7Validator(spec_schema())
    assert [paper.__name__ for paper in PAPERS if not validator.is_valid(yaml.safe_load(text_of(paper)))] == []


@pytest.mark.slow
@each_paper
def test_targets(paper, tmp_path):
    network, model = built(paper)
    network.draw(tmp_path / "network.svg")
    for suffix in ("py", "onnx", "pt2"):
        network.export(tmp_path / f"network.{suffix}", model)  # It raises unless the file gives the module's results.
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    for function in (compiled, archspec.optimize(model, torch.randn(2, 8, 8, 8))):
        assert_same(function, paper, model, torch.float32, rtol=1e-3, atol=1e-3)
