"""The losses against torch's and torchvision's, and the reading of outputs that end in an activation."""

import pytest
import torch
from segmentation_models_pytorch.losses import DiceLoss
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

import archspec
from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.tasks import open_task
from archspec.tasks.losses import Criterion
from archspec.tasks.record import TaskRecord

WEIGHTS = torch.tensor([0.5, 2.0, 1.0])


@pytest.fixture
def dense():
    torch.manual_seed(0)
    labels = torch.randint(3, (4, 5, 6))
    return torch.randn(4, 3, 5, 6), labels.masked_fill(torch.rand(4, 5, 6) < 0.2, -100)


def test_cross_entropy_is_torchs_and_finite_where_all_is_ignored(dense):
    criterion = Criterion("cross_entropy", 0.1, WEIGHTS)
    expected = functional.cross_entropy(*dense, WEIGHTS, label_smoothing=0.1)
    torch.testing.assert_close(criterion.exclusive(*dense), expected)
    assert criterion.exclusive(dense[0], torch.full_like(dense[1], -100)) == 0


def test_dice_is_that_of_segmentation_models(dense):
    expected = DiceLoss("multiclass", smooth=0.5, ignore_index=-100)(*dense)  # It smooths both halves.
    torch.testing.assert_close(Criterion("dice").exclusive(*dense), expected)
    both = Criterion("dice_cross_entropy").exclusive(*dense)
    torch.testing.assert_close(both, expected + functional.cross_entropy(*dense))


def test_focal_is_torchvisions_for_labels_and_for_two_classes():
    logits, truth = 3 * torch.randn(20, 1), (torch.rand(20, 1) < 0.4).float()
    expected = sigmoid_focal_loss(logits, truth, alpha=-1, reduction="mean")
    torch.testing.assert_close(Criterion("focal").independent(logits, truth), expected)
    torch.testing.assert_close(
        Criterion("focal").exclusive(functional.pad(logits, (1, 0)), truth[:, 0].long()), expected
    )


def test_label_weights_are_those_of_the_positives():
    logits, truth = torch.randn(20, 3), (torch.rand(20, 3) < 0.4).float()
    expected = functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=WEIGHTS)
    torch.testing.assert_close(Criterion("cross_entropy", weights=WEIGHTS).independent(logits, truth), expected)


def opened(layers, name="classification"):
    graph = archspec.loads(f"input: [2, 4, 4]\nlayers: [{layers}]").graph
    task = open_task(graph, None, TaskRecord(name=name))
    model, plain = build_module(task.graph), build_module(graph)
    plain.load_state_dict(model.state_dict())
    return task, model.eval(), plain.eval()


@pytest.mark.parametrize(
    ("layers", "name"),
    [
        ("flatten, linear: 3, softmax", "classification"),
        ("flatten, linear: 3, sigmoid", "classification"),
        ("conv: {out: 3, kernel: 4, padding: 0}, softmax, flatten, dropout: 0.5", "classification"),
        ("flatten, linear: 3, sigmoid", "multilabel"),
        ("flatten, linear: 3, hardsigmoid", "classification"),
        ("conv: {out: 8, kernel: 1}, sigmoid, pixel_shuffle: 2", "segmentation"),
    ],
)
def test_probabilities_are_what_the_network_gives(layers, name):
    (task, model, plain), x = opened(layers, name), torch.randn(5, 2, 4, 4)
    torch.testing.assert_close(task.probabilities(task.read(model(x))), plain(x))


@pytest.mark.parametrize("last", ["3, softmax", "3, log_softmax", "3, sigmoid", "1, sigmoid"])
def test_a_saturated_output_still_has_a_gradient(last):
    task, model, _ = opened(f"flatten, linear: {last}")
    torch.nn.init.constant_(model.linear.bias[:1], 500)
    labels = torch.full((5,), int(last.startswith("3")))
    loss = task.training_loss(model(torch.randn(5, 2, 4, 4)), labels, Criterion("cross_entropy"))
    loss.backward()
    assert loss > 100 and model.linear.bias.grad[0] > 0.3


@pytest.mark.parametrize(
    ("layers", "name", "message"),
    [
        ("flatten, linear: 3, softmax", "multilabel", "allows one label a sample"),
        ("flatten, linear: 1, softmax", "classification", "which is constant"),
        ("flatten, linear: 3", "segmentation", "at each position"),
        ("flatten, linear: 3", "restoration", "needs an image or a signal"),
        ("relu", "regression", "global_avg_pool"),
    ],
)
def test_outputs_that_cannot_serve(layers, name, message):
    with pytest.raises(ArchspecError, match=message):
        opened(layers, name)
