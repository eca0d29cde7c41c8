"""torch judges random specs. For a long run: python -m tests.properties.test_random_specs FIRST LAST

With --no-engines it leaves out `optimize` and ONNX Runtime, which take most of the time.
"""

import copy
import json
import sys
from collections import Counter

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.exporters.onnx import onnx_model, open_session
from archspec.exporters.python import load_source, python_source
from archspec.language.spec.keywords import CONSTRUCTS, MODIFIERS
from archspec.ops import OPS
from tests.graph.text import graph_text
from tests.properties.generator import Generator
from tests.properties.reference import ACTIONS, REFUSALS, Reference

BUFFERS = ("running_mean", "running_var", "centres", "frozen")


def random_inputs(spec, batch):
    return {name: torch.randn(batch, *shape, dtype=torch.float64) for name, shape in spec["input"].items()}


def as_dict(outputs):
    return outputs if isinstance(outputs, dict) else {"out": outputs}


def assert_same(actual, expected, tolerance):
    assert as_dict(actual).keys() == expected.keys()
    for name, tensor in as_dict(actual).items():
        assert tensor.shape == expected[name].shape
        assert (tensor - expected[name]).abs().max() <= tolerance * max(1, expected[name].abs().max())


def judge(seed, with_engines=True):
    """Returns what was judged, for the counts. The engines take a second to compile a network."""
    torch.manual_seed(seed)
    local = seed % 4 == 0
    spec = Generator(seed, local).spec()
    reference, inputs = Reference(positive=local), random_inputs(spec, 2)
    try:
        outputs = reference.run(spec, inputs)
        assert len(reference.places) == len(reference.edits), "an edit reaches nothing"
    except REFUSALS:
        with pytest.raises(archspec.SpecError):
            archspec.loads(json.dumps(spec))
        return ["refused"]
    network = archspec.loads(json.dumps(spec))
    assert graph_text(archspec.loads(network.text()).graph) == graph_text(network.graph)
    assert [edit.places for edit in network.expansion.edits] == [
        len(reference.places[each]) for each in sorted(reference.places)
    ]
    judge_costs(network.analyze(), spec, reference, inputs)
    if not all(tensor.isfinite().all() for tensor in outputs.values()):
        return ["infinite"]  # A dilated max pool can see nothing but its padding.
    live = {name: tensor for name, tensor in outputs.items() if name not in reference.training_only}
    model = judge_modules(network, reference.state, tuple(inputs.values()), live)
    gradients = judge_gradients(model, spec, reference, inputs)
    if with_engines:
        judge_engines(network, copy.deepcopy(model), tuple(inputs.values()), live)
    return [
        "accepted",
        *gradients,
        *(judge_field(network.analyze(), spec, reference) if local else judge_resized(network, model, spec, reference)),
    ]


def judge_costs(analysis, spec, reference, inputs):
    assert analysis.outputs == {name: tensor.shape[1:] for name, tensor in reference.outputs.items()}
    assert analysis.params == sum(
        tensor.numel() for key, tensor in reference.state.items() if not key.endswith(BUFFERS)
    )
    second = copy.deepcopy(reference)
    with FlopCounterMode(display=False) as flops:
        layers = [{**layer, "when": not layer.get("head", {}).get("training_only")} | layer for layer in spec["layers"]]
        second.run({**spec, "layers": layers}, inputs)
    assert analysis.macs == flops.get_total_flops() // 2 // 2 + second.einsum_macs


def judge_modules(network, state, inputs, expected):
    model, twin = network.compile("cpu").double().eval(), load_source(python_source(network.graph)).double().eval()
    assert {key for key in model.state_dict() if not key.endswith("num_batches_tracked")} == state.keys()
    model.load_state_dict(state, strict=False)
    twin.load_state_dict(model.state_dict())
    with torch.no_grad():
        assert_same(model(*inputs), expected, 1e-9)
        assert_same(twin(*inputs), expected, 1e-9)
        torch.manual_seed(0)
        in_training = as_dict(copy.deepcopy(model).train()(*inputs))
        torch.manual_seed(0)
        assert_same(twin.train()(*inputs), in_training, 1e-9)
    return model


def judge_gradients(model, spec, reference, inputs):
    """Those of the inputs and of the weights."""
    reference = copy.deepcopy(reference)
    inputs = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    ours = dict(model.named_parameters())
    theirs = [reference.state[name].requires_grad_() for name in ours]
    actual, expected = as_dict(model(*inputs.values())), reference.run(spec, inputs)
    directions = {name: torch.randn_like(tensor) for name, tensor in actual.items()}

    def gradients(outputs, weights):
        loss = sum((outputs[name] * direction).sum() for name, direction in directions.items())
        variables = [*inputs.values(), *weights]
        return dict(enumerate(torch.autograd.grad(loss, variables, materialize_grads=True)))

    wanted = gradients(expected, theirs)
    if not all(gradient.isfinite().all() for gradient in wanted.values()):
        return []  # The reference divides 0 by 0 in an empty window of a stochastic pool.
    assert_same(gradients(actual, ours.values()), wanted, 1e-7)
    return ["gradients equal"]


@torch.no_grad()
def judge_engines(network, model, inputs, expected):
    assert_same(archspec.optimize(model, inputs)(*inputs), expected, 1e-9)
    # In float32 other kernels run, and rounding can add up, so the module's own error sets the scale.
    single = tuple(x.float() for x in inputs)
    plain = as_dict(model.float()(*single))
    rounding = max((plain[name] - each).abs().max() / max(1, each.abs().max()) for name, each in expected.items())
    # Products of products can overflow, and before that ONNX Runtime's LRN gives NaN.
    if all(tensor.abs().max() < 1e6 for tensor in [*plain.values(), *expected.values()]):
        assert_same(archspec.optimize(model, single)(*single), expected, 1e-4 + 30 * rounding)
        session = open_session(
            onnx_model(network.graph, model.state_dict()), 1, [node.path for node in network.graph.inputs]
        )
        assert_same(session(*single), expected, 1e-4 + 30 * rounding)


@torch.no_grad()
def judge_resized(network, model, spec, reference):
    """At another size the module gives what the spec means there, or refuses it."""
    more = 2 if len(spec["input"]["first"]) > 3 else 6  # Attention's cost grows with the square of the volume.
    larger = {name: [channels, *(size + more for size in sizes)] for name, (channels, *sizes) in spec["input"].items()}
    inputs = random_inputs({"input": larger}, 2)
    try:
        outputs = model(*inputs.values())
    except (archspec.ArchspecError, ValueError):
        outputs = None
    try:
        expected = reference.run(spec, inputs)
    except REFUSALS:
        assert outputs is None or reference.training_only, "it takes a size that the spec does not"
        return []
    if outputs is None:
        assert network.graph.fixed_inputs, "it refuses a size that the spec takes"
    elif all(tensor.isfinite().all() for tensor in expected.values()):
        assert_same(outputs, {name: expected[name] for name in expected.keys() - reference.training_only}, 1e-9)
        return ["resized"]
    return []


def judge_field(analysis, spec, reference):
    """Along the long axis, each sample of a batch stands for one channel and position of the output."""
    layer = analysis.layer(analysis.graph.outputs[0].node)
    channels, length = layer.shape[:2]
    x = random_inputs(spec, channels * length)["first"].abs().requires_grad_()
    y = reference.run(spec, {"first": x})["out"]
    picked = torch.eye(channels * length, dtype=x.dtype).view(-1, channels, length, *[1] * (y.dim() - 3))
    [gradient] = torch.autograd.grad(y, x, picked * (0.5 + torch.rand_like(y)))
    seen = gradient.transpose(1, 2).flatten(2).abs().amax(2) > 0
    pixels = torch.arange(seen.shape[1])
    widest = int((pixels.where(seen, -1).amax(1) - pixels.where(seen, 10**6).amin(1)).max()) + 1
    if not seen.any() or layer.is_global or layer.receptive_field is None:
        return []
    assert widest <= layer.receptive_field[0]
    # Gradients end at the border. That hides part of a wide field, and of one whose widest phase comes only there.
    is_inside = layer.receptive_field[0] <= seen.shape[1] // 3 and reference.longest_period <= 4
    if widest == layer.receptive_field[0] or (layer.exact and is_inside):
        assert widest == layer.receptive_field[0]
        return ["field equal"]
    return ["field bounded"]


def test_random_specs():
    counts = Counter(kind for seed in range(60) for kind in judge(seed, with_engines=seed % 20 == 1))
    assert counts["accepted"] > 50
    assert counts["gradients equal"] > 40
    assert counts["field equal"] > 0


def test_the_generator_reaches_every_op_and_construct():
    text = json.dumps([Generator(seed).spec() for seed in range(150)])
    keys = [*OPS, *CONSTRUCTS, *MODIFIERS, *ACTIONS, "at", "every", "in", "until", "padding_mode", "standardize"]
    assert [key for key in [*keys, "causal", "trainable"] if f'"{key}":' not in text] == []


if __name__ == "__main__":
    totals = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            totals.update(judge(seed, with_engines="--no-engines" not in sys.argv))
        except (Exception, pytest.fail.Exception) as failure:
            totals["failed"] += 1
            print(f"seed {seed}: {type(failure).__name__}: {str(failure)[:200]}", flush=True)
    print(dict(totals))
