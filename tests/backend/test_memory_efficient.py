import copy
import functools
import pickle

import pytest
import torch

import archspec
from archspec.backend.memory_efficient import make_memory_efficient
from tests.backend.memory import LiveTensors
from tests.inference import cases

build = functools.partial(cases.build, dtype=torch.float64)

LAYERS = """
- conv_bn: {out: 4, kernel: 3}
- max_pool: 2
- {name: aux, head: {layers: [batch_norm, relu, conv: {out: 1, kernel: 1}], training_only: true}}
- dense_block:
    count: 3
    layers:
      - [batch_norm, prelu, conv: {out: 6, kernel: 1}]
      - [group_norm: 2, relu, conv: {out: 2, kernel: 2, padding: same}, dropout: 0.2]
- {name: shared, layers: [batch_norm, silu, conv: {out: 10, kernel: 1}]}
- reuse: shared
"""


def step(model, x, before_backward=lambda model: None):
    """The outputs, gradients and statistics of one step."""
    torch.manual_seed(0)
    outputs = model.train()(x)
    before_backward(model)
    sum(output.square().sum() for output in outputs.values()).backward()
    return outputs, {name: weight.grad for name, weight in model.named_parameters()}, model.state_dict()


@pytest.fixture
def pair():
    model, (x,) = build(LAYERS)
    return model.requires_grad_(), make_memory_efficient(copy.deepcopy(model)), x


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        make_memory_efficient,
        lambda model: model.compile(backend="aot_eager", fullgraph=True) or model,
    ],
    ids=["as made", "copied", "pickled", "twice", "compiled"],
)
def test_same_outputs_gradients_and_statistics(pair, change):
    plain, efficient, x = pair
    changed = change(efficient)
    assert list(changed.state_dict()) == list(plain.state_dict())
    torch.testing.assert_close(step(changed, x), step(plain, x), rtol=1e-12, atol=1e-12)


def test_switching_mode_before_the_backward_pass(pair):
    plain, efficient, x = pair
    torch.testing.assert_close(step(efficient, x, torch.nn.Module.eval), step(plain, x), rtol=1e-12, atol=1e-12)


def test_a_hook_that_changes_a_result_reaches_the_gradients(pair):
    *models, x = pair
    for model in models:
        model.conv_bn.batch_norm.register_forward_hook(lambda layer, inputs, y: y.square())
    torch.testing.assert_close(*(step(model, x) for model in models), rtol=1e-12, atol=1e-12)


def test_densenet_keeps_at_most_half():
    def kept(model):
        with LiveTensors(model) as live:
            result = model(torch.zeros(2, 3, 32, 32))
        assert result.requires_grad
        return live.bytes

    model = archspec.load("densenet121").compile("cpu")
    assert kept(model) > 2 * kept(make_memory_efficient(model)) > 0
