"""A stage or block of a compiled module as a module of its own."""

import copy
import pickle

import pytest
import torch

import archspec
from archspec.backend.module import graph_of, lift
from archspec.diagnostics import ArchspecError
from tests.support import randomize

SPEC = """
input: [3, 8, 8]
layers:
  - {name: stem, conv: {out: 4, kernel: 3, padding: 1}}
  - name: stage
    repeat: 2
    layers:
      - add: {skip: identity, conv_bn: [conv_bn: {out: 4, kernel: 3}]}
      - {name: side, head: {training_only: true, layers: [global_avg_pool]}, when: $first}
  - {name: up, layers: [max_pool: 2, concat: [upsample: {like: stem}, from: stem]]}
  - {name: again, layers: [slice: {stop: 4}, reuse: stage.1]}
"""


@pytest.fixture
def model():
    return randomize(archspec.loads(SPEC).compile("cpu", outputs=["stem", "stage.0", "stage", "up"])).eval()


@pytest.mark.parametrize(
    "copied", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_part_gives_what_it_gives_in_the_whole(model, copied):
    model = copied(copied(model))
    seen = model(torch.randn(2, 3, 10, 12))
    for get in (model.get_submodule, lambda path: lift(model, path)):
        assert torch.equal(get("stage.0")(seen["stem"]), seen["stage.0"])
        assert torch.equal(copied(get("stage"))(seen["stem"]), seen["stage"])
    assert torch.equal(lift(model, "up")(seen["stage"], from_stem=seen["stem"]), seen["up"])
    assert torch.equal(lift(model, "again")(seen["up"]), seen["out"])
    assert [node.op for node in graph_of(model).nodes] == [node.op for node in archspec.loads(SPEC).graph.nodes]


def test_weights_are_shared_under_keys_of_its_own(model):
    part = lift(model, "stage.1")
    assert dict(part.named_parameters()).keys() == dict(model.get_submodule("stage.1").named_parameters()).keys()
    part(torch.randn(2, 4, 5, 5)).sum().backward()
    assert {name[:7] for name, weight in model.named_parameters() if weight.grad is not None} == {"stage.1"}
    assert isinstance(lift(part, "add"), torch.fx.GraphModule)
    assert lift(model, "stem")(torch.randn(1, 3, 4, 4)).shape == (1, 4, 4, 4)


def test_a_part_runs_a_layer_that_was_replaced(model):
    x = torch.randn(2, 4, 8, 8)
    model.get_submodule("stage.1")(x)
    model.set_submodule("stage.1.add.conv_bn.conv_bn.act", torch.nn.Threshold(1e9, 0))
    assert torch.equal(model.get_submodule("stage.1")(x), x)


def test_refusals(model):
    with pytest.raises(ArchspecError, match="did you mean `stage`"):
        lift(model, "stag")
    with pytest.raises(ArchspecError, match="lift"):
        model.again(torch.randn(1, 8, 4, 4))
    with pytest.raises(ArchspecError, match="from `compile`"):
        lift(torch.nn.ReLU(), "stage")
