"""Each task's metrics against scikit-learn's and scikit-image's."""

import numpy
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn import metrics

import archspec
from archspec.tasks import classification as classes
from archspec.tasks import open_task
from archspec.tasks.record import TaskRecord

SIZES = [(40,), (12, 9), (8, 7, 9)]


def task_for(name, channels, size=(), **record):
    layer = f"conv: {{out: {channels}, kernel: 1}}" if size else f"linear: {channels}"
    graph = archspec.loads(f"input: {[2, *size]}\nlayers: [{layer}]").graph
    return open_task(graph, None, TaskRecord(name=name, **record))


def scored(task, scores, targets):
    rows = torch.cat([task.tally(*pair) for pair in zip(scores.split(7), targets.split(7), strict=True)]).numpy()
    return task.metrics(rows) | task.details(rows)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("channels", [1, 9])
def test_classification(channels):
    scores, labels = torch.randn(200, channels), (torch.rand(200) ** 2 * max(2, channels)).long()
    found = scored(task_for("classification", channels), scores, labels)
    predicted = scores.argmax(1) if channels > 1 else (scores[:, 0] > 0).long()
    assert found["top1"] == metrics.accuracy_score(labels, predicted)
    assert found["top5"] == (metrics.top_k_accuracy_score(labels, scores, k=5) if channels > 1 else 1)
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert found["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()


def test_multilabel_with_ties_and_a_label_that_no_sample_has():
    scores, truth = torch.randn(90, 5).round(decimals=1), (torch.rand(90, 5) < 0.3).float()
    truth[:, 4] = 0
    found = scored(task_for("multilabel", 5), scores, truth)
    assert found["map"] == pytest.approx(metrics.average_precision_score(truth[:, :4], scores[:, :4]))
    assert found["f1"] == pytest.approx(metrics.f1_score(truth, scores > 0, average="macro"))
    assert found["micro_f1"] == pytest.approx(metrics.f1_score(truth, scores > 0, average="micro"))
    assert found["average_precision"]["4"] is None


def test_regression_in_the_targets_own_units():
    mean, std, scores = torch.tensor([1e5, 0, 3]), torch.tensor([200, 0.1, 1]), torch.randn(50, 3)
    values, targets = scores.double() * std + mean, (scores + 0.3 * torch.randn(50, 3)) * std + mean
    targets[:, 2] = 3
    found = scored(task_for("regression", 3, mean=mean.tolist(), std=std.tolist()), scores, targets)
    targets, values = targets.double().numpy(), values.double().numpy()
    pair = targets, values
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(*pair))
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair))
    assert found["r2"] == pytest.approx(metrics.r2_score(*pair))
    assert found["targets"]["1"]["r2"] == pytest.approx(metrics.r2_score(targets[:, 1], values[:, 1]), rel=1e-5)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("channels", [1, 4])
def test_segmentation_with_ignored_positions_and_an_absent_class(size, channels):
    scores, masks = torch.randn(10, channels, *size), torch.randint(-1, min(3, channels + 1), (10, *size))
    scores[:, 3:], masks[masks < 0] = -99, -100
    found = scored(task_for("segmentation", channels, size), scores, masks)
    pair = masks[masks >= 0], (scores.argmax(1) if channels > 1 else (scores[:, 0] > 0).long())[masks >= 0]
    assert found["miou"] == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
    assert found["dice"] == pytest.approx(metrics.f1_score(*pair, average="macro"))
    assert found["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    expected = [*metrics.jaccard_score(*pair, average=None), *[None] * (channels == 4)]
    assert list(found["iou"].values()) == pytest.approx(expected)


def test_a_large_mask_is_made_a_few_classes_at_a_time(monkeypatch):
    monkeypatch.setattr(classes, "_MOST_RESIZED_VALUES", 2 * 30 * 20)
    scores = torch.randn(1, 7, 6, 6)
    expected = torch.nn.functional.interpolate(scores, (30, 20), mode="bilinear").argmax(1)[0]
    assert numpy.array_equal(task_for("segmentation", 7, (6, 6)).prediction(scores, (30, 20), None)["mask"], expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("offset", "peak"), [(0, None), (3000, 2.0)])
def test_restoration(size, offset, peak):
    targets = torch.rand(9, 2, *size) + offset
    scores = targets + 0.2 * torch.rand(9, 1, *[1] * len(size)) * torch.randn_like(targets)
    found = scored(task_for("restoration", 2, size, peak=peak), scores, targets)
    pairs = list(zip(targets.double().numpy(), (scores if peak else scores.clamp(0, 1)).double().numpy(), strict=True))
    psnr = [peak_signal_noise_ratio(*pair, data_range=peak or 1) for pair in pairs]
    ssim = [structural_similarity(*pair, data_range=peak or 1, channel_axis=0) for pair in pairs]
    assert (found["psnr"], found["ssim"]) == pytest.approx((numpy.mean(psnr), numpy.mean(ssim)), rel=1e-4)
