"""Every bundled spec: its figures, its outputs beside a model that we did not compile, and a backward step."""

from functools import partial

import pytest
import timm
import torch
from torch import nn
from torchvision import models
from torchvision.ops import StochasticDepth

from archspec.analysis import analyze
from archspec.analysis.detector import find_detector
from archspec.backend.layers import DropPath
from archspec.backend.module import build_module
from archspec.importers.transfer import carry_weights
from archspec.language.expand import load_file
from tests.zoo import sequences
from tests.zoo.catalog import DETECTORS, FIGURES, NAMES, SPECS, bundled_graph, judge, name_and_params, small_input

CASES = sorted({*NAMES, *FIGURES} - {*sequences.MODELS})  # Those are in test_sequence_networks.py.

# Each is a few lines of `extends`, with a relative that runs by default.
SLOW = {"densenet161", "densenet169", "densenet201", "resnet101", "resnet152", "res2net101", "res2net50_cifar"}
SLOW |= {"res2net50 --set scale=6", "res2net50 --set scale=8", "se_inception_v3", "vgg11", "vgg13", "vgg19"}
SLOW |= {"resnet34", "res2net34", "skip2net34", "vgg16"}

LINES = {"skip2net50": 10, "resnet50": 42, "resnet50_stochastic": 8, "vit_tiny": 25, "unet_resnet18": 20}

# Drawing each of VGG's 138 million weights afresh would take longer than the rest of its test. The length is a prime.
NOISE = torch.rand(1_000_003, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2 - 1


def graph_of(case, small=False):
    name, params = name_and_params(case)
    if not params and not small:
        return bundled_graph(name)
    return load_file(name, params, small_input(name) if small else None).graph


def batch_for(graph):
    return torch.randn(2, *graph.inputs[0].shape, dtype=torch.float64)


@torch.no_grad()
def randomize(model, batch):
    """Gives a model random weights and statistics, and returns its outputs for two different samples.

    A fresh BatchNorm is nearly the identity, and some start at zero, which would let a wrong network pass.
    """
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.uniform_(*((0.5, 1.5) if name.endswith("weight") else (-0.2, 0.2)))
            continue
        for piece in parameter.view(-1).split(500_009):
            start = torch.randint(len(NOISE) - len(piece), ())
            torch.mul(NOISE[start : start + len(piece)], (6 / parameter[0].numel()) ** 0.5, out=piece)

    def set_statistics(norm, inputs):  # Near the true ones, which keeps the signal alive through hundreds of layers.
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.copy_(mean + 0.1 * torch.randn_like(mean))
        norm.running_var.copy_((variance + 0.1) * (torch.rand_like(mean) + 0.7))

    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(set_statistics) for norm in norms]
    outputs = outputs_of(model, batch)
    for hook in hooks:
        hook.remove()
    return outputs


def outputs_of(model, batch):
    """All outputs, training-only heads too, without randomness or batch statistics."""
    model.train()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.Dropout | DropPath | StochasticDepth):
            layer.eval()
    result = model(batch)
    if isinstance(result, models.GoogLeNetOutputs):
        return [result.logits, result.aux_logits1, result.aux_logits2]
    return list(result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result])


def checked_against(create, graph):
    """The spec's module on the random weights of a reference model, and its outputs, which must be that model's."""
    with torch.device("meta"):
        reference = create().double()
    batch = batch_for(graph)
    expectations = randomize(reference.to_empty(device="cpu"), batch)
    module = build_module(graph, "meta")
    module.load_state_dict(carry_weights(reference, graph).state, assign=True)
    assert count(module) == count(reference)
    outputs = outputs_of(module, batch[:1])
    for actual, (expected, other) in zip(outputs, expectations, strict=True):
        dependence = (expected - other).abs().max()
        assert dependence > 1e-4 * expected.abs().max(), "the output hardly depends on the input"
        assert actual.shape == (1, *expected.shape)
        assert (actual - expected).abs().max() < 1e-9 * dependence
    return module, outputs


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("case", FIGURES)
def test_figures(case):
    analysis, row = analyze(graph_of(case)), FIGURES[case]
    assert [list(shape) for shape in analysis.inputs.values()] == [row["input"]]
    assert (analysis.params, analysis.macs) == (row["params"], row["macs"])
    assert analysis.inference_params == row.get("inference_params", row["params"])
    if "feature_map" in row:
        assert list(analysis.feature_map.shape) == row["feature_map"]
    if row.get("receptive_field"):
        assert list(analysis.feature_map.receptive_field) == row["receptive_field"]
        assert list(analysis.feature_map.stride) == row["stride"]


@pytest.mark.parametrize("case", [pytest.param(case, marks=[pytest.mark.slow] * (case in SLOW)) for case in CASES])
def test_outputs_and_gradients(case):
    torch.manual_seed(0)
    graph = graph_of(case, small=True)
    if judge(case):
        module, outputs = checked_against(judge(case)[1], graph)
    else:
        module, batch = build_module(graph).double(), batch_for(graph)
        randomize(module, batch)
        outputs = outputs_of(module, batch[:1])
    assert count(module) == analyze(graph).params

    sum((output * torch.randn_like(output)).sum() for output in outputs).backward()
    for name, parameter in module.named_parameters():
        assert parameter.grad is not None, name
        assert 0 < parameter.grad.norm() < torch.inf, name


@pytest.mark.parametrize(
    ("case", "create"),
    [
        ("mobilenet_v1 --set width=1.25", partial(timm.create_model, "mobilenetv1_125")),
        ("mobilenet_v2 --set width=0.35", partial(models.mobilenet_v2, width_mult=0.35)),
        ("mobilenet_v3_small --set width=0.75", partial(models.mobilenet_v3_small, width_mult=0.75)),
        ("shufflenet_v2 --set widths=[48,96,192]", models.shufflenet_v2_x0_5),
        ("resnet50 --set base_width=16", partial(models.resnet50, width_per_group=16)),
        ("resnet50 --set output_stride=8", partial(models.resnet50, replace_stride_with_dilation=[False, True, True])),
        ("resnet18 --set output_stride=8", partial(timm.create_model, "resnet18", output_stride=8)),
        pytest.param(
            "res2net50 --set output_stride=16",
            partial(timm.create_model, "res2net50_26w_4s", output_stride=16),
            marks=pytest.mark.slow,
        ),
        pytest.param("efficientnet_b0 --set width=1.1 --set depth=1.2", models.efficientnet_b2, marks=pytest.mark.slow),
        ("res2net50 --set scale=1", partial(timm.create_model, "res2net50_26w_4s", block_args={"scale": 1})),
        (
            "densenet121 --set growth=8 --set depths=[2,3,2]",
            partial(models.DenseNet, growth_rate=8, block_config=(2, 3, 2), num_init_features=16),
        ),
    ],
)
def test_params_change_a_spec_as_they_change_the_library_model(case, create):
    torch.manual_seed(0)
    checked_against(create, graph_of(case, small=True))


def test_skip2net_differs_from_res2net_on_the_same_weights():
    torch.manual_seed(0)
    graphs = [graph_of(f"{name} --set depths=[2,1,1,1]", small=True) for name in ("res2net50", "skip2net50")]
    batch = batch_for(graphs[0])
    res2net, skip2net = (build_module(graph).double() for graph in graphs)
    [first] = randomize(res2net, batch)
    skip2net.load_state_dict(res2net.state_dict())
    second = skip2net.eval()(batch)
    assert (first - second).abs().max() > 0.05 * first.abs().max()


def test_the_papers_stride_widens_the_field_of_resnet50():
    assert analyze(graph_of("resnet50 --set early_stride=true")).feature_map.receptive_field == (483, 483)


def test_stochastic_depth_grows_linearly():
    module = build_module(graph_of("resnet50_stochastic"), "meta")
    rates = [layer.p for layer in module.modules() if isinstance(layer, DropPath)]
    assert rates == pytest.approx([0.5 * block / 16 for block in range(1, 17)])


@pytest.mark.parametrize(
    ("name", "create"), [("efficientnet_b0", models.efficientnet_b0), ("convnext_tiny", models.convnext_tiny)]
)
def test_drop_rates_are_torchvisions(name, create):
    with torch.device("meta"):
        modules = [module for module in create().modules() if isinstance(module, StochasticDepth)]
    rates = [layer.p for layer in build_module(graph_of(name), "meta").modules() if isinstance(layer, DropPath)]
    assert all(rate in (0, pytest.approx(module.p)) for rate, module in zip(rates, modules, strict=True))
    assert sum(map(bool, rates)) >= 9


def test_the_width_multiplier_scales_every_layer():
    whole, half = (graph_of(f"resnet18 --set width_mult={width}").nodes[1:-1] for width in (1, 0.5))
    assert [node.shape[0] for node in whole] == [2 * node.shape[0] for node in half]


def test_sppnet_takes_any_size():
    module = build_module(graph_of("sppnet"), "meta").eval()
    for size in [(97, 97), (224, 224), (180, 401)]:
        assert module(torch.empty(1, 3, *size, device="meta")).shape == (1, 1000)


def test_deep_supervision_is_for_training_only():
    module, batch = build_module(graph_of("deeply_supervised"), "meta"), torch.empty(2, 3, 32, 32, device="meta")
    assert list(module.train()(batch)) == ["out", "companion.0", "companion.1"]
    assert module.eval()(batch).shape == (2, 10)


def test_lenet5_1998_has_the_papers_counts():
    graph = graph_of("lenet5_1998")
    analysis = analyze(graph)
    stages = {name: graph.scope(name).node_ids for name in ("c1", "s2", "c3", "s4", "c5", "f6")}
    counts = {name: sum(analysis.layer(id).params for id in ids) for name, ids in stages.items()}
    assert counts == {"c1": 156, "s2": 12, "c3": 1516, "s4": 32, "c5": 48120, "f6": 10164}
    assert [analysis.layer(graph.result(name).id).connections for name in ("c1", "c3")] == [122304, 151600]


@pytest.mark.parametrize("name", NAMES)
def test_spec_is_written_to_be_read(name):
    graph, lines = graph_of(name), (SPECS / f"{name}.yaml").read_text().splitlines()
    assert graph.description
    assert graph.source
    assert max(map(len, lines)) <= 120
    assert len(lines) <= LINES.get(name, 100)
    if name in DETECTORS:
        assert find_detector(graph_of(f"{name} --set classes=7")).classes == 7
    elif name not in ("dcgan_generator", "espcn"):
        assert analyze(graph_of(f"{name} --set classes=7")).outputs["out"][0] == 7
