import numpy
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as reference

from archspec.data import batches as batches_module
from archspec.data.augmentation import augment
from archspec.data.batches import Batches, Order
from archspec.data.fitting import choose_geometry, fit
from archspec.data.samples import Samples
from archspec.data.sources import read_dataset
from archspec.diagnostics import ArchspecError
from archspec.language.spec.recipe import Recipe
from tests.training.toys import write_folders


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(("channels", "shape"), [(1, (3, 32, 32)), (3, (1, 10, 12)), (4, (3, 28, 28))])
def test_arrays_are_fitted_as_predict_fits_their_files(tmp_path, channels, shape):
    items = numpy.random.default_rng(0).integers(0, 256, (1, channels, 28, 28), dtype=numpy.uint8)
    geometry = choose_geometry(Samples(items, numpy.zeros(1)), shape, False, None)
    Image.fromarray(items[0].transpose(1, 2, 0).squeeze()).save(tmp_path / "a.png")
    difference = geometry.normalize(fit(items, shape, geometry)) - geometry.prepare(tmp_path / "a.png")
    assert difference.abs().max() < 1.01 / 255


@pytest.mark.parametrize("shape", [(2, 5), (2, 4, 5), (2, 3, 3, 3)])
def test_each_sample_is_shifted_on_its_own(shape):
    batch = torch.rand(1, *shape, generator=seeded()).expand(300, *shape)
    padded = torch.nn.functional.pad(batch[0], [1, 1] * (len(shape) - 1))
    windows = {
        padded[(slice(None), *(slice(at, at + size) for at, size in zip(corner, shape[1:], strict=True)))]
        .numpy()
        .tobytes()
        for corner in numpy.ndindex(*[3] * (len(shape) - 1))
    }
    assert {sample.numpy().tobytes() for sample in augment(batch, Recipe(crop_padding=1), seeded())} == windows


def test_about_half_are_mirrored():
    batch = torch.rand(200, 1, 2, 3, generator=seeded())
    changed = augment(batch, Recipe(flip=True), seeded())
    mirrored, kept = (changed == batch.flip(3)).flatten(1).all(1), (changed == batch).flatten(1).all(1)
    assert (mirrored ^ kept).all() and 70 < mirrored.sum() < 130


def test_jitter_is_torchvisions():
    batch = torch.rand(4, 3, 5, 5, generator=seeded(1))
    generator = seeded()
    factors = torch.stack([0.6 + 0.8 * torch.rand(4, generator=generator) for _ in range(3)], 1).tolist()
    for sample, changed, (light, contrast, colour) in zip(
        batch, augment(batch, Recipe(color_jitter=0.4), seeded()), factors, strict=True
    ):
        expected = reference.adjust_contrast(reference.adjust_brightness(sample, light), contrast)
        assert torch.allclose(changed, reference.adjust_saturation(expected, colour), atol=1e-3)


def folder_batches(root, workers=0):
    samples = read_dataset(str(root), (3, 6, 6)).splits["train"]
    return Batches(samples, (3, 6, 6), choose_geometry(samples, (3, 6, 6), False, None), workers)


def test_batches_are_the_same_from_memory_from_disk_and_from_workers(tmp_path):
    root = write_folders(tmp_path)
    orders = [Order(numpy.array([3, 29])), Order(numpy.array([4, 4]), area=0.3, seed=5)]
    in_memory = folder_batches(root)
    in_memory.prepare("")
    state = torch.get_rng_state()
    results = [
        torch.cat([batch for batch, _ in each.load(orders)])
        for each in (in_memory, folder_batches(root), folder_batches(root, workers=1))
    ]
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])
    assert not torch.equal(results[0][2], results[0][3])
    assert torch.equal(state, torch.get_rng_state())


def test_a_corrupt_image_is_named_in_one_line_however_it_is_met(tmp_path, monkeypatch):
    root = write_folders(tmp_path)
    (root / "low" / "002.png").write_bytes((root / "low" / "002.png").read_bytes()[:60])
    monkeypatch.setattr(batches_module, "_MEMORY_BYTES", 0)
    batches = folder_batches(root, workers=1)
    for meet in (lambda: batches.prepare(""), lambda: list(batches.load(batches.in_order(8)))):
        with pytest.raises(ArchspecError, match=r"\Acannot read [^\n]*002\.png[^\n]*\Z"):
            meet()
