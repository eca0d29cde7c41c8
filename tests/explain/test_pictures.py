"""Each picture, on a network whose weights are set so that the right answer is known."""

import math

import pytest
import torch

import archspec
from archspec.data.loader import Batch
from archspec.data.preprocessing import Preprocessing
from archspec.explain import dense_blocks, embedding, filters, maximization
from archspec.explain.grad_cam import default_layer, grad_cam
from archspec.explain.pictures import EXPLAINERS
from archspec.explain.positions import places
from archspec.explain.request import ExplainOptions
from archspec.explain.trained_network import TrainedNetwork
from archspec.tasks import open_task
from archspec.tasks.record import TaskRecord
from tests.support import randomize

CLASSIFIER = "global_avg_pool, flatten, linear: 3"
CONV = "conv: {out: 4, kernel: 3, padding: same}"


def trained(layers, shape=(3, 8, 8), classes=None, record=None, **options):
    torch.manual_seed(0)
    network = archspec.loads(f"input: {list(shape)}\nlayers: [{layers}]")
    state = randomize(network.compile("cpu")).state_dict()
    return TrainedNetwork(network.graph, state, lambda: open_task(network.graph, classes, record), **options)


@pytest.mark.parametrize(
    "ending", ["", ", softmax", ", {name: side, head: {layers: [linear: 2], training_only: true}}"]
)
def test_grad_cam_before_a_global_pool_is_the_class_activation_map(ending):
    network = trained(f"{CONV}, relu, {CLASSIFIER}{ending}")
    image, state = torch.randn(1, 3, 8, 8), network.state
    maps = torch.conv2d(image, state["conv.weight"], state["conv.bias"], padding=1).relu()[0]
    logits = state["linear.weight"] @ maps.mean((1, 2)) + state["linear.bias"]
    for target in (None, 1):
        evidence = grad_cam(network, [image], network.last_map(), target)
        assert evidence.target == (target or logits.argmax())
        expected = torch.einsum("c,chw->hw", state["linear.weight"][evidence.target], maps).relu()
        torch.testing.assert_close(evidence.heat, expected / expected.max())
        assert evidence.probability == pytest.approx(float(logits.softmax(0)[evidence.target]))


@pytest.mark.parametrize("size", [(20,), (4, 5, 6)])
def test_grad_cam_on_signals_and_volumes(tmp_path, size):
    network = trained(f"{CONV}, {CLASSIFIER}", (2, *size), preprocessing=Preprocessing(mean=(0, 0), std=(1, 1)))
    sample, state = torch.randn(2, *size), network.state
    maps = getattr(torch, f"conv{len(size)}d")(sample, state["conv.weight"], state["conv.bias"], padding=1)
    found = EXPLAINERS["cam"](network, ExplainOptions(inputs=sample, target="2"))
    expected = torch.einsum("c,c...->...", state["linear.weight"][2], maps).relu()
    torch.testing.assert_close(found[0].heat, expected / expected.max())
    found.save(tmp_path / "cam.svg")
    assert "class 2: " in (tmp_path / "cam.svg").read_text("utf-8")


@pytest.mark.parametrize("ending", ["softmax, flatten", "softmax, dropout: 0.5, flatten", "flatten, sigmoid"])
def test_the_probability_is_the_models(ending):
    layers, image = f"{CONV}, relu, conv: {{out: 3, kernel: 1}}, global_avg_pool", torch.randn(1, 3, 8, 8)
    network, plain = trained(f"{layers}, {ending}"), trained(layers)
    evidence = grad_cam(network, [image], default_layer(network))
    output = network.module_for(out=network.graph.nodes[-1])(image)
    assert evidence.probability == pytest.approx(float(output.max()))
    torch.testing.assert_close(evidence.heat, grad_cam(plain, [image], default_layer(plain)).heat)


def test_one_logit_is_two_classes_with_opposite_evidence():
    network = trained("conv: {out: 1, kernel: 1, bias: false}, global_avg_pool, flatten", (1, 1, 2), ("no", "yes"))
    network.state["conv.weight"].fill_(1)
    sample = [torch.tensor([[[[-3.0, 1]]]])]
    no, yes = (grad_cam(network, sample, network.last_map(), target) for target in (None, 1))
    assert (no.label, no.heat.tolist(), yes.label, yes.heat.tolist()) == ("no", [[1, 0]], "yes", [[0, 1]])
    assert (no.probability, yes.probability) == pytest.approx((0.7311, 0.2689), abs=1e-4)


def test_a_number_is_explained_in_its_own_units():
    network = trained(
        f"{CONV}, global_avg_pool, flatten, linear: 1", record=TaskRecord(name="regression", mean=[50], std=[9])
    )
    image = torch.randn(1, 3, 8, 8)
    evidence = grad_cam(network, [image], network.last_map())
    output = network.module_for(out=network.graph.nodes[-1])(image)
    assert evidence.probability is None and evidence.value == pytest.approx(50 + 9 * float(output))


def test_a_masks_class_is_explained_from_its_own_region():
    network = trained("relu, conv: {out: 2, kernel: 1, bias: false}", (2, 1, 4), ("sky", "bird"))
    network.state["conv.weight"].copy_(torch.eye(2).view(2, 2, 1, 1))
    evidence = grad_cam(network, [torch.tensor([[[[5.0, 5, 5, 0]], [[0, 0, 0, 9]]]])], network.last_map())
    assert (evidence.label, evidence.heat.tolist()) == ("bird", [[0, 0, 0, 1]]) and evidence.probability > 0.99


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("rearrange: c h w -> c (w h), relu", [[0, 2, 4, 6], [1, 3, 5, 7]]),
        ("rearrange: {pattern: c (h p) (w q) -> (c p q) (h w), sizes: {p: 2, q: 2}}", [[0, 0, 1, 1]] * 2),
        (
            "rearrange: c h w -> c (h w), formula: 'concat([x[:, :1] * 0, 2 * x], 1)', transformer: 1",
            [[1, 2, 3, 4], [5, 6, 7, 8]],
        ),
        ("max_pool: 2, pixel_shuffle: 2", [[0, 1, 2, 3], [4, 5, 6, 7]]),
    ],
)
def test_tokens_are_found_in_the_picture(layers, expected):
    graph = archspec.loads(f"input: [4, 2, 4]\nlayers: [{layers}]").graph
    assert places(graph, graph.nodes[-1]).tolist() == expected


def test_the_guided_gradient_drops_what_speaks_against_the_class():
    network = trained("relu, flatten, linear: 1", (1, 2, 2))
    network.state["linear.weight"].copy_(torch.tensor([[2.0, -3, 4, -5]]))
    evidence = grad_cam(network, [torch.tensor([[[[1.0, 1], [-1, -1]]]])], network.last_map(), 1)
    assert evidence.guided.flatten().tolist() == [2, 0, 0, 0]


@pytest.mark.parametrize(("path", "cause"), [("linear", "needs a layer whose positions"), ("side", "does not lead to")])
def test_grad_cam_refuses_layers_without_evidence(path, cause):
    network = trained(f"{CONV}, {{name: side, head: [tanh]}}, {CLASSIFIER}")
    with pytest.raises(archspec.ArchspecError, match=cause):
        grad_cam(network, [torch.zeros(1, 3, 8, 8)], network.graph.result(path))


@pytest.mark.parametrize(
    ("layers", "maps", "features"),
    [
        (f"{CONV}, se: 2, {CLASSIFIER}", "se", "flatten"),
        (f"{CONV}, relu, conv: {{out: 3, kernel: 1}}, global_avg_pool, flatten", "relu", "relu"),
        (f"{CONV}, max_pool: 2, flatten, linear: 5, tanh, linear: 3", "max_pool", "tanh"),
    ],
)
def test_default_layers(layers, maps, features):
    network = trained(layers)
    assert (network.name_of(network.last_map()), network.name_of(embedding.feature_layer(network))) == (maps, features)


def test_classes_by_name_synonym_or_number():
    network = trained(CLASSIFIER, classes=("tabby, tabby cat", "crane", "Crane, machine"))
    assert [network.class_index(text) for text in ("Tabby cat", "crane", "2")] == [0, 1, 2]
    for text, cause in [("taby", "did you mean `tabby`"), ("3", "0 to 2"), ("-1", "0 to 2"), ("CRANE", "1 and 2")]:
        with pytest.raises(archspec.ArchspecError, match=cause):
            network.class_index(text)


@pytest.mark.parametrize(
    ("layers", "shape", "count", "tile"),
    [
        (CONV, (3, 8, 8), 4, (3, 3, 3)),
        (CONV, (2, 8, 8), 8, (1, 3, 3)),
        (CONV, (2, 8), 4, (2, 3)),
        ("flatten, linear: 5", (1, 8, 8), 5, (1, 8, 8)),
        ("conv: {out: 2, kernel: 3, connections: [[0], [1, 2]]}", (3, 8, 8), 3, (1, 3, 3)),
    ],
)
def test_filters_are_the_weights(layers, shape, count, tile):
    network = trained(layers, shape)
    found = filters.filters(network, filters.filter_layer(network.graph))
    assert torch.equal(torch.stack(found.tiles), network.weight(found.layer).reshape(count, *tile))


def test_the_input_for_a_red_detector_is_red_even_if_it_starts_dead():
    preprocessing = Preprocessing(mean=(0.5,) * 3, std=(0.25,) * 3, size=(8, 8))
    network = trained("conv: {out: 2, kernel: 1}, relu", preprocessing=preprocessing)
    network.state["conv.weight"].copy_(torch.tensor([[1.0, -1, -1], [-1, -1, 1]]).view(2, 3, 1, 1))
    network.state["conv.bias"].fill_(-3)
    colours = maximization.maximize(network, network.graph.result("relu"), [0, 1], 100).mean((2, 3))
    assert (colours > 0.5).tolist() == [[True, False, False], [False, False, True]]
    with pytest.raises(archspec.ArchspecError, match="channels 0 to 1, not 2"):
        maximization.maximize(network, network.graph.result("relu"), [2], 1)


def test_the_embedding_keeps_clusters_and_marks_wrong_labels():
    network = trained("linear: 3", (3,), classes=("c", "b", "a"))
    network.state["linear.weight"].copy_(torch.eye(3))
    truth = torch.arange(30) % 3
    labels = 2 - truth  # The data has the classes in another order than the network.
    labels[0] = 0
    samples = 10 * torch.eye(3)[truth] + 0.1 * torch.randn(30, 3)
    found = embedding.embed(
        network, embedding.feature_layer(network), map(Batch, zip(samples.split(8)), labels.split(8))
    )
    nearest = torch.cdist(found.points, found.points).fill_diagonal_(math.inf).argmin(1)
    assert torch.equal(truth[nearest], truth)
    assert embedding.disagreements(network, found, "abc").nonzero().tolist() == [[0]]
    assert embedding.disagreements(network, found, "xyz") is None


@pytest.mark.parametrize("after", ["relu, conv: {out: 3, kernel: 1}", CLASSIFIER, "max_pool: 4, flatten, linear: 3"])
def test_the_dense_map_tells_sources_and_targets_apart(after):
    copy = "batch_norm, relu, conv: {out: 5, kernel: 1}, conv: {out: 2, kernel: 3, padding: same}"
    network = trained(f"dense_block: {{count: 2, layers: [{copy}]}}, {after}")
    last = "conv" if "conv" in after else "linear"
    for target, path in enumerate(["dense_block.0.conv", "dense_block.1.conv", last]):
        weight = network.state[f"{path}.weight"]
        sources = torch.tensor([0, 0, 0, 1, 1, 2, 2][: 3 + 2 * target])
        weight.view(len(weight), len(sources), -1).copy_(-(10.0 * target + sources[:, None] + 1))
    expected = torch.tensor([[1, 11, 21], [math.nan, 12, 22], [math.nan, math.nan, 23]])
    (block,) = dense_blocks.dense_blocks(network.graph)
    torch.testing.assert_close(dense_blocks.reliance(network, block).weights, expected, equal_nan=True)


@pytest.mark.parametrize("shape", [(2, 8), (1, 4, 4, 4)])
@pytest.mark.parametrize("picture", ["filters", "channels", "dense"])
def test_signals_and_volumes_have_pictures_too(tmp_path, shape, picture):
    network = trained("dense_block: {count: 1, layers: [conv: {out: 2, kernel: 3, padding: 1}]}", shape)
    EXPLAINERS[picture](network, ExplainOptions(channels=[0], steps=2)).save(tmp_path / "picture.svg")
    assert "network: " in (tmp_path / "picture.svg").read_text("utf-8")


@pytest.mark.gpu
def test_a_gpu_gives_the_same_evidence():
    image, found = torch.randn(1, 3, 8, 8), []
    for device in ("cpu", "cuda"):
        network = trained(f"{CONV}, relu, {CLASSIFIER}", device=device)
        found.append(grad_cam(network, [image], network.last_map()))
        assert maximization.maximize(network, network.last_map(), [0], 2).isfinite().all()
    torch.testing.assert_close(found[0].heat, found[1].heat, atol=1e-2, rtol=0)


def test_the_heat_of_a_spectrogram_lies_along_the_signal():
    layers = "spectrogram: {size: 16, hop: 8}, conv: {out: 1, kernel: 1, bias: false}, global_avg_pool, flatten"
    graph = archspec.loads(f"input: [1, 128]\nlayers: [{layers}]").graph
    task = open_task(graph, None, TaskRecord(name="regression"))
    network = TrainedNetwork(graph, {"conv.weight": torch.ones(1, 1, 1, 1)}, lambda: task)
    signal = torch.zeros(1, 1, 128)
    signal[..., 88:104] = torch.sin(torch.arange(16.0))
    heat = grad_cam(network, [signal], default_layer(network)).heat
    assert heat.shape == (128,) and 88 <= heat.argmax() < 104 and not heat[:64].any()
