"""Batches are the same from memory, from disk and from workers, for every kind of source."""

import multiprocessing
import random

import numpy
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from archspec.data import loader as loader_module
from archspec.data import workers as workers_module
from archspec.data.arrays import OnDisk
from archspec.data.pipeline import Sample
from archspec.data.reader import read_dataset
from archspec.data.readers import npz as npz_module
from archspec.data.tiles import by_tiles
from archspec.diagnostics import ArchspecError
from archspec.recipe import Recipe
from tests.data.support import augmented, dense, everything, loader, network, noise, npz, read, save, write_folders

FIELDS = {"crop_area": 0.3, "auto_augment": "rand", "flip": True, "random_erasing": 0.5, "mixup": 0.2}


def test_workers_change_nothing_and_last_across_epochs(tmp_path):
    write_folders(tmp_path)
    shares, state = [numpy.array([3, 11]), numpy.array([4, 4])], torch.get_rng_state()

    def epoch(source, seed):
        return torch.cat([batch.inputs[0] for batch in source.training(shares, Recipe(**FIELDS), seed)])

    alone, pooled, others = loader(tmp_path), loader(tmp_path, workers=2), set(multiprocessing.active_children())
    first = epoch(pooled, 1)
    workers = set(multiprocessing.active_children()) - others
    next(pooled.training(shares, Recipe(**FIELDS), 9))  # An epoch that is broken off.
    assert torch.equal(epoch(pooled, 2), epoch(alone, 2)) and torch.equal(first, epoch(alone, 1))
    assert not torch.equal(first, epoch(alone, 2)) and torch.equal(state, torch.get_rng_state())
    assert len(workers) == 2 and set(multiprocessing.active_children()) - others == workers
    pooled.close()
    assert not any(worker.is_alive() for worker in workers)


@pytest.mark.slow
def test_workers_under_spawn(tmp_path, monkeypatch):
    monkeypatch.setattr(workers_module, "_context", lambda: multiprocessing.get_context("spawn"))
    monkeypatch.setattr(npz_module, "_MEMORY_BYTES", 0)
    data = npz(tmp_path, x=noise(5, 12, 12), y=noise(5, 12, 12, below=3))
    first, second = (augmented(data, dense(), workers=count, tiles="always") for count in (0, 1))
    assert torch.equal(first.targets, second.targets)


def test_a_file_that_breaks_during_training_is_named_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(loader_module, "_MEMORY_BYTES", 0)
    source = loader(write_folders(tmp_path), workers=1)
    source.split.inputs[0].kept.clear()
    (tmp_path / "low" / "002.png").write_bytes(b"")
    with pytest.raises(ArchspecError, match=r"\Acannot read [^\n]*002\.png[^\n]*\Z"):
        list(source.in_order(8))


@pytest.mark.parametrize("write", [numpy.savez, numpy.savez_compressed])
def test_large_arrays_stay_on_disk(tmp_path, monkeypatch, write):
    write(data := tmp_path / "a.npz", x=numpy.asfortranarray(noise(9, 8, 8, 3)), y=noise(9, 8, 8, below=3))
    expected = everything(data, dense((3, 8, 8)))
    monkeypatch.setattr(npz_module, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(loader_module, "_MEMORY_BYTES", 0)
    assert isinstance(read(data, dense((3, 8, 8))).splits["train"].inputs[0].source.items, OnDisk)
    assert all(map(torch.equal, everything(data, dense((3, 8, 8))), expected))


@pytest.mark.parametrize(
    ("targets", "graph", "task"),
    [
        (numpy.arange(6) % 3, network(), "classification"),
        (numpy.arange(6) % 2, network(layers="flatten, linear: 1"), "classification"),
        (numpy.arange(6), network(layers="flatten, linear: 1"), "regression"),
        (numpy.arange(12).reshape(6, 2) / 4, network(), "regression"),
        (noise(6, 3, below=2), network(), "multilabel"),
        (noise(6, 8, 8, below=3), dense(), "segmentation"),
        (noise(6, 1, 8, 8, below=2).astype("f4"), dense(out=1), "segmentation"),
        (noise(6, 1, 8, 8) / 100, dense(out=1), "restoration"),
    ],
)
def test_any_targets_from_arrays_and_torch_datasets(tmp_path, targets, graph, task):
    inputs = torch.rand(6, 1, 8, 8)
    tensors = TensorDataset(inputs, torch.from_numpy(targets))
    for source in (npz(tmp_path, x=inputs, y=targets), tensors, list(tensors)):
        assert read(source, graph).task == task
        got = everything(source, graph)
        assert torch.equal(got[0], inputs) and numpy.allclose(got[1].flatten(), targets.flatten())


@pytest.mark.parametrize(("memory", "length"), [(2**20, 25 + 1 + 4), (0, 8 + 1 + 4)])
def test_an_epoch_draws_as_many_patches_as_cover_each_picture(tmp_path, monkeypatch, memory, length):
    monkeypatch.setattr(loader_module, "_MEMORY_BYTES", memory)
    for side in (40, 5, 16):
        for folder in ("images", "targets"):
            save(tmp_path / folder / f"{side}.png", noise(side, side))
    source = loader(tmp_path, dense(out=1))
    [batch] = source.training([numpy.arange(source.epoch_length)], Recipe(), 0)
    assert batch.targets.shape == (length, 1, 8, 8) and torch.equal(batch.inputs[0], batch.targets)
    assert len(batch.targets.unique(dim=0)) > 0.8 * length


def test_a_task_that_is_in_doubt_must_be_named(tmp_path):
    for targets, graph in [(numpy.arange(50), network()), (noise(50, 8, 8, below=9), dense(out=1))]:
        with pytest.raises(ArchspecError, match=r"could .* set the recipe's `task`"):
            read(npz(tmp_path, x=noise(50, 8, 8), y=targets), graph)
    with pytest.raises(ArchspecError, match="as masks do after `ToTensor`"):
        read(npz(tmp_path, x=noise(4, 8, 8), y=noise(4, 1, 8, 8, below=3) / 255), dense())
    with pytest.raises(ArchspecError, match="not what segmentation needs"):
        read(npz(tmp_path, x=noise(4, 8, 8), y=numpy.arange(4)), task="segmentation")


class Turned(torch.utils.data.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        angle = random.random() + numpy.random.rand() + float(torch.rand(()))
        return torch.full((1, 8, 8), angle + 2), angle


def test_a_datasets_own_transforms_stay_random_and_follow_the_seed():
    first, again, second = (augmented(Turned(), network(), seed) for seed in (0, 0, 1))
    assert torch.allclose(first.inputs[0][:, 0, 0, :1] - 2, first.targets.float(), atol=1e-6)
    assert torch.equal(first.targets, again.targets) and not torch.equal(first.targets, second.targets)
    assert len(first.targets.unique()) == 5


@pytest.mark.parametrize("transform", [None, v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])])
def test_an_image_folder_gives_what_its_files_do(tmp_path, transform):
    folder = ImageFolder(write_folders(tmp_path), transform)
    for ours, theirs in zip(everything(tmp_path), everything(folder), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-6)
    train, held = random_split(folder, [9, 3])
    dataset = read_dataset(train, network(), validation=held)
    assert (dataset.classes, len(dataset.splits["validation"])) == (("high", "low", "middle"), 3)
    with pytest.raises(ArchspecError, match=r"pass its `\.dataset`"):
        read(DataLoader(folder))


@pytest.mark.parametrize("cached", [True, False])
def test_batches_reach_a_gpu_without_reading_from_it(tmp_path, cached):
    """Meta tensors refuse to mix devices, and to give their values to Python."""
    source = loader(npz(tmp_path, x=noise(6, 8, 8), y=noise(6, 8, 8, below=3)), dense())
    whole = source._read_all()
    source.device = torch.device("meta")
    source._cache = Sample((whole.inputs[0].to("meta"),), whole.target.to("meta")) if cached else whole
    recipe = Recipe(flip=True, crop_padding=1, color_jitter=0.2, random_erasing=0.5, mixup=1, cutmix=1)
    for batch in [*source.training([numpy.arange(3)] * 4, recipe, 0), *source.in_order(4)]:
        assert batch.inputs[0].is_meta and batch.targets.is_meta


@pytest.mark.parametrize("size", [(70,), (5, 45), (37, 50), (17, 16, 30)])
@pytest.mark.parametrize("scale", [1, 2])
def test_tiles_give_what_one_pass_does(size, scale):
    conv = getattr(torch.nn, f"Conv{len(size)}d")(2, 3, 5, padding=2, padding_mode="replicate")
    whole, tile = torch.rand(2, 2, *size), (16,) * len(size)

    def run(batch):
        return torch.nn.functional.interpolate(conv(batch), scale_factor=scale)

    assert torch.allclose(by_tiles(run, [whole], tile), run(whole), atol=1e-5)
