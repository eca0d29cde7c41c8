"""Each picture, on a network whose weights are set so that the right answer is known."""

import math

import pytest
import torch

import archspec
from archspec.data.images import Preprocessing
from archspec.explain import dense, embedding, filters, maximization
from archspec.explain.grad_cam import grad_cam
from archspec.explain.pictures import WRITERS, Request
from archspec.explain.subject import Subject
from tests.support import randomize

CLASSIFIER = "global_avg_pool, flatten, linear: 3"
CONV = "conv: {out: 4, kernel: 3, padding: same}"


def subject_of(layers, shape=(3, 8, 8), **options):
    torch.manual_seed(0)
    network = archspec.loads(f"input: {list(shape)}\nlayers: [{layers}]")
    return Subject(network.graph, randomize(network.compile("cpu")).state_dict(), **options)


@pytest.mark.parametrize(
    "ending", ["", ", softmax", ", {name: side, head: {layers: [linear: 2], training_only: true}}"]
)
def test_grad_cam_before_a_global_pool_is_the_class_activation_map(ending):
    subject = subject_of(f"{CONV}, relu, {CLASSIFIER}{ending}")
    image, state = torch.randn(1, 3, 8, 8), subject.state
    maps = torch.conv2d(image, state["conv.weight"], state["conv.bias"], padding=1).relu()[0]
    logits = state["linear.weight"] @ maps.mean((1, 2)) + state["linear.bias"]
    for target in (None, 1):
        (evidence,) = grad_cam(subject, image, subject.last_map(), target)
        assert evidence.target == (target or logits.argmax())
        expected = torch.einsum("c,chw->hw", state["linear.weight"][evidence.target], maps).relu()
        torch.testing.assert_close(evidence.heat, expected / expected.max())
        assert evidence.probability == pytest.approx(float(logits.softmax(0)[evidence.target]))


def test_the_guided_gradient_drops_what_speaks_against_the_class():
    subject = subject_of("relu, flatten, linear: 1", (1, 2, 2))
    subject.state["linear.weight"].copy_(torch.tensor([[2.0, -3, 4, -5]]))
    (evidence,) = grad_cam(subject, torch.tensor([[[[1.0, 1], [-1, -1]]]]), subject.last_map())
    assert evidence.guided.flatten().tolist() == [2, 0, 0, 0]


@pytest.mark.parametrize(("path", "cause"), [("linear", "needs a layer with 2-D maps"), ("side", "does not lead to")])
def test_grad_cam_refuses_layers_without_evidence(path, cause):
    subject = subject_of(f"{CONV}, {{name: side, head: [tanh]}}, {CLASSIFIER}")
    with pytest.raises(archspec.ArchspecError, match=cause):
        grad_cam(subject, torch.zeros(1, 3, 8, 8), subject.graph.result(path))


@pytest.mark.parametrize(
    ("layers", "maps", "features"),
    [
        (f"{CONV}, se: 2, {CLASSIFIER}", "se", "flatten"),
        (f"{CONV}, relu, conv: {{out: 3, kernel: 1}}, global_avg_pool, flatten", "relu", "relu"),
        (f"{CONV}, max_pool: 2, flatten, linear: 5, tanh, linear: 3", "max_pool", "tanh"),
    ],
)
def test_default_layers(layers, maps, features):
    subject = subject_of(layers)
    assert (subject.name_of(subject.last_map()), subject.name_of(embedding.feature_layer(subject))) == (maps, features)


def test_classes_by_name_synonym_or_number():
    subject = subject_of(CLASSIFIER, classes=("tabby, tabby cat", "crane", "Crane, machine"))
    assert [subject.class_index(text) for text in ("Tabby cat", "crane", "2")] == [0, 1, 2]
    for text, cause in [("taby", "did you mean `tabby`"), ("3", "0 to 2"), ("-1", "0 to 2"), ("CRANE", "1 and 2")]:
        with pytest.raises(archspec.ArchspecError, match=cause):
            subject.class_index(text)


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
    subject = subject_of(layers, shape)
    found = filters.filters(subject, filters.filter_layer(subject.graph))
    assert torch.equal(torch.stack(found.tiles), subject.weight(found.layer).reshape(count, *tile))


def test_the_input_for_a_red_detector_is_red_even_if_it_starts_dead():
    preprocessing = Preprocessing(mean=(0.5,) * 3, std=(0.25,) * 3, size=(8, 8))
    subject = subject_of("conv: {out: 2, kernel: 1}, relu", preprocessing=preprocessing)
    subject.state["conv.weight"].copy_(torch.tensor([[1.0, -1, -1], [-1, -1, 1]]).view(2, 3, 1, 1))
    subject.state["conv.bias"].fill_(-3)
    colours = maximization.maximize(subject, subject.graph.result("relu"), [0, 1], 100).mean((2, 3))
    assert (colours > 0.5).tolist() == [[True, False, False], [False, False, True]]
    with pytest.raises(archspec.ArchspecError, match="channels 0 to 1, not 2"):
        maximization.maximize(subject, subject.graph.result("relu"), [2], 1)


def test_the_embedding_keeps_clusters_and_marks_wrong_labels():
    pytest.importorskip("sklearn")
    subject = subject_of("linear: 3", (3,), classes=("c", "b", "a"))
    subject.state["linear.weight"].copy_(torch.eye(3))
    truth = torch.arange(30) % 3
    labels = 2 - truth  # The data has the classes in another order than the network.
    labels[0] = 0
    samples = 10 * torch.eye(3)[truth] + 0.1 * torch.randn(30, 3)
    found = embedding.embed(
        subject, embedding.feature_layer(subject), zip(samples.split(8), labels.split(8), strict=True)
    )
    nearest = torch.cdist(found.points, found.points).fill_diagonal_(math.inf).argmin(1)
    assert torch.equal(truth[nearest], truth)
    assert embedding.disagreements(subject, found, "abc").nonzero().tolist() == [[0]]
    assert embedding.disagreements(subject, found, "xyz") is None


@pytest.mark.parametrize("after", ["relu, conv: {out: 3, kernel: 1}", CLASSIFIER, "max_pool: 4, flatten, linear: 3"])
def test_the_dense_map_tells_sources_and_targets_apart(after):
    copy = "batch_norm, relu, conv: {out: 5, kernel: 1}, conv: {out: 2, kernel: 3, padding: same}"
    subject = subject_of(f"dense_block: {{count: 2, layers: [{copy}]}}, {after}")
    last = "conv" if "conv" in after else "linear"
    for target, path in enumerate(["dense_block.0.conv", "dense_block.1.conv", last]):
        weight = subject.state[f"{path}.weight"]
        sources = torch.tensor([0, 0, 0, 1, 1, 2, 2][: 3 + 2 * target])
        weight.view(len(weight), len(sources), -1).copy_(-(10.0 * target + sources[:, None] + 1))
    expected = torch.tensor([[1, 11, 21], [math.nan, 12, 22], [math.nan, math.nan, 23]])
    (block,) = dense.dense_blocks(subject.graph)
    torch.testing.assert_close(dense.reliance(subject, block).weights, expected, equal_nan=True)


@pytest.mark.parametrize("shape", [(2, 8), (1, 4, 4, 4)])
@pytest.mark.parametrize("picture", ["filters", "channels", "dense"])
def test_signals_and_volumes_have_pictures_too(tmp_path, shape, picture):
    pytest.importorskip("matplotlib")
    subject = subject_of("dense_block: {count: 1, layers: [conv: {out: 2, kernel: 3, padding: 1}]}", shape)
    WRITERS[picture](subject, Request(channels=[0], steps=2), tmp_path / "picture.svg")
    assert "network: " in (tmp_path / "picture.svg").read_text("utf-8")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_evidence():
    image, found = torch.randn(1, 3, 8, 8), []
    for device in ("cpu", "cuda"):
        subject = subject_of(f"{CONV}, relu, {CLASSIFIER}", device=device)
        found += grad_cam(subject, image, subject.last_map())
        assert maximization.maximize(subject, subject.last_map(), [0], 2).isfinite().all()
    torch.testing.assert_close(found[0].heat, found[1].heat, atol=1e-2, rtol=0)
