"""What the graph answers, and the same graph at other sizes."""

import copy
import itertools
import pickle

import pytest
import torch

import archspec
from archspec.backend.module import graph_of
from archspec.graph.sizes import SizeRefused, may_broadcast, resized
from tests.graph.text import graph_text

DOWN = "conv: {out: 3, kernel: 3, stride: 2, padding: 1}"


def network(layers, input=(3, 8, 8)):
    return archspec.loads(f"input: {list(input)}\nlayers: [{layers}]")


def test_readers_and_ancestors():
    graph = network("relu, add: [tanh, [abs, sigmoid]], gelu").graph
    assert (graph.readers(1), graph.last_use[1], graph.ancestors(4)) == ([2, 3], 3, {0, 1, 3})


def test_a_size_adds_no_depth():
    layers = f"{{name: deep, repeat: 5, {DOWN}}}, from: input, {DOWN}, upsample: {{like: deep}}"
    assert network(layers).graph.depth == 1


def test_weights_that_a_training_head_was_first_to_use_count_for_inference():
    head = "{name: side, head: {training_only: true, layers: [{name: shared, conv: {out: 4, kernel: 3}}]}}"
    assert network(f"{head}, reuse: side.shared", (4, 8, 8)).graph.inference_parameters == 148


@pytest.mark.parametrize(
    ("layers", "kind", "has_logits"),
    [
        ("sigmoid, scale: 2", "logits", False),
        ("softmax, dropout, flatten, reshape: [3, 64]", "softmax", True),
        ("log_softmax, flatten", "log_probabilities", True),
        ("formula: sigmoid(x)", "sigmoid", True),
        ("softmax, global_avg_pool, flatten", "softmax", False),
        ("sigmoid, upsample: 2", "sigmoid", False),
    ],
)
def test_what_an_output_is(layers, kind, has_logits):
    graph = network(layers).graph
    assert (graph.output_kind(), graph.output_activation() is graph.nodes[1]) == (kind, has_logits)


@pytest.mark.parametrize(
    "layers",
    [
        f"add: [{DOWN}, max_pool: 2]",
        f"add: [{DOWN}, conv: {{out: 3, kernel: 1, stride: 2}}]",
        "add: [identity, [avg_pool: 2, upsample: 2]]",
        "add: [identity, [avg_pool: 2, upsample: {like: input}]]",
        "add: [global_avg_pool, avg_pool: 8]",
        "slice: {start: 2, dim: 1}, pad: -1",
        "pixel_unshuffle, formula: 'x[:, 1:] - x[:, :-1]'",
    ],
)
def test_the_module_takes_just_the_sizes_that_the_spec_does(layers):
    graph, model = network(layers).graph, network(layers).compile("cpu")
    for size in itertools.product([3], range(1, 18), [3, 8]):
        try:
            expected = network(layers, size).graph
        except archspec.SpecError:
            with pytest.raises(ValueError, match=r"cannot run on|fixes"):
                model(torch.zeros(1, *size))
        else:
            assert graph_text(resized(graph, [size])) == graph_text(expected)
            assert model(torch.zeros(1, *size)).shape[1:] == expected.nodes[-1].shape


def test_weights_that_depend_on_the_size_fix_it():
    graph = network("rearrange: c h w -> (h w) c, pointwise: 2").graph
    with pytest.raises(SizeRefused, match="the weights of `pointwise"):
        resized(graph, [(3, 4, 4)])


def test_a_mean_over_space_leaves_the_size_free():
    assert network("formula: 'mean(x, space)', flatten, linear: 2").compile("cpu")(torch.zeros(1, 3, 5, 4)).shape == (
        1,
        2,
    )


def test_only_sums_that_can_differ_are_guarded_and_under_torch_compile_too():
    assert not may_broadcast(archspec.load("resnet50").graph)
    compiled = torch.compile(network(f"add: [{DOWN}, max_pool: 2]").compile("cpu"), backend="eager")
    assert compiled(torch.zeros(1, 3, 8, 8)).shape == (1, 3, 4, 4)
    with pytest.raises(ValueError, match="equal shapes"):
        compiled(torch.zeros(1, 3, 3, 3))


def test_a_module_keeps_its_graph_through_copies():
    net = network("grn, pixel_unshuffle, self_attention: {heads: 2, over: 1}, {name: side, head: {layers: [relu]}}")
    model = pickle.loads(pickle.dumps(copy.deepcopy(net.compile("cpu"))))
    assert graph_text(graph_of(model)) == graph_text(net.graph)
    assert b"archspec.language" not in pickle.dumps(net.compile("cpu"))


@pytest.mark.parametrize(("formula", "has_logits"), [("sigmoid(x)", True), ("sigmoid(2 * x)", False)])
def test_a_formula_that_ends_in_a_sigmoid_gives_probabilities(formula, has_logits):
    graph = archspec.loads(f"input: [4]\nlayers: [linear: 2, formula: {formula}]").graph
    assert (graph.output_kind(), graph.output_activation() is not None) == ("sigmoid", has_logits)


def test_scopes_know_their_role_index_contents_and_costs():
    graph = network("{name: stage, repeat: 2, add: {skip: identity, main: [conv: {out: 3, kernel: 1}]}}").graph
    second, main = graph.scope("stage.1"), graph.scope("stage.1.main")
    assert [(scope.role, scope.index, scope.is_named) for scope in (second.parent, second, main)] == [
        ("layer", None, True),
        ("pass", 1, False),
        ("branch", None, True),
    ]
    assert list(second.contents()) == [main, 4]
    assert (graph.costs(main), graph.costs(graph.root)) == ((12, 576), (24, 1152))
