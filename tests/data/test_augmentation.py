import numpy
import pytest
import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

from archspec.data import augmentation
from archspec.data.augmentation import IGNORED, Batch, Kind, auto_augment, crop_area, cutmix, erase, mixup
from archspec.diagnostics import ArchspecError
from archspec.recipe import Recipe
from tests.data.support import augmented, dense, network, noise, npz


def augment(batch, recipe, generator):
    return augmentation.augment([batch.clone()], [Kind.PIXELS], recipe, generator)[0]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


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


@pytest.mark.parametrize("side", [5, 320])  # The larger ones are changed a few at a time.
def test_jitter_is_torchvisions(side):
    batch = torch.rand(4, 3, side, side, generator=seeded(1))
    generator = seeded()
    factors = torch.stack([0.6 + 0.8 * torch.rand(4, generator=generator) for _ in range(3)], 1).tolist()
    for sample, changed, (light, contrast, colour) in zip(
        batch, augment(batch, Recipe(color_jitter=0.4), seeded()), factors, strict=True
    ):
        expected = reference.adjust_contrast(reference.adjust_brightness(sample, light), contrast)
        assert torch.allclose(changed, reference.adjust_saturation(expected, colour), atol=1e-3)


def twice(ours, theirs, seed):
    torch.manual_seed(seed)
    first = ours()
    torch.manual_seed(seed)
    return first, theirs()


@pytest.mark.parametrize("seed", range(4))
def test_crops_and_policies_are_torchvisions(seed):
    picture = torch.from_numpy(noise(3, 30, 40))
    crop = v2.RandomResizedCrop((16, 16), (0.2, 1), antialias=True)
    ours, theirs = twice(
        lambda: crop_area([picture], [Kind.PIXELS], [(3, 16, 16)], 0.2)[0], lambda: crop(picture), seed
    )
    assert (ours.int() - theirs).abs().max() <= 1
    for policy, transform in [("rand", v2.RandAugment()), ("trivial", v2.TrivialAugmentWide())]:
        ours, theirs = twice(
            lambda: auto_augment([picture], [Kind.PIXELS], policy)[0],  # noqa: B023
            lambda: transform(reference.to_pil_image(picture)),  # noqa: B023
            seed,
        )
        assert torch.equal(ours, reference.pil_to_tensor(theirs))


@pytest.mark.parametrize(("field", "transform"), [("mixup", v2.MixUp), ("cutmix", v2.CutMix)])
def test_mixing_is_torchvisions(field, transform):
    pictures, labels = torch.rand(4, 3, 12, 16), torch.arange(4)

    def mix():
        batch = Batch((pictures.clone(),), labels)
        if field == "mixup":
            return mixup(batch, 1.0, blends_targets=False)
        return batch._replace(others=labels.roll(1), share=cutmix(batch.inputs, (12, 16), 1.0))

    for seed in range(4):
        ours, (mixed, soft) = twice(mix, lambda: transform(alpha=1.0, num_classes=4)(pictures, labels), seed)
        assert torch.allclose(ours.inputs[0], mixed, atol=1e-6)
        assert torch.allclose(
            ours.share * torch.eye(4)[ours.targets] + (1 - ours.share) * torch.eye(4)[ours.others], soft
        )


@pytest.mark.parametrize("size", [(40,), (12, 16), (3, 12, 16)])
def test_cutmix_and_erasing_in_any_rank(size):
    torch.manual_seed(1)
    values = torch.arange(1.0, 101).view(-1, *[1] * (len(size) + 1)).repeat(1, 2, *size)
    mixed, erased = values.clone(), values.clone()
    share = cutmix([mixed], size, 4.0)
    assert 0 < share < 1 and (mixed == values).float().mean() == pytest.approx(share)
    erase([erased], size, 0.5)
    assert 30 < (erased == 0).flatten(1).any(1).sum() < 70 and (erased == 0).flatten(1).float().mean(1).max() < 1


@pytest.mark.parametrize("size", [(16,), (16, 12), (8, 6, 4)])
@pytest.mark.parametrize("grown", [0, 5])
@pytest.mark.parametrize("fields", [{"flip": True, "crop_padding": 2}, {"cutmix": 4}])
def test_masks_move_with_their_inputs(tmp_path, size, grown, fields):
    masks = noise(9, *(side + grown for side in size), below=3)
    data = npz(tmp_path, x=masks + 1.5, y=masks)
    batch = augmented(data, dense((1, *size)), tiles="always", **fields)
    assert batch.targets.shape == (9, *size) and not numpy.array_equal(batch.targets, masks)
    assert torch.equal(batch.inputs[0][:, 0], torch.where(batch.targets == IGNORED, 0, batch.targets + 1.5))


@pytest.mark.parametrize("size", [(16,), (12, 10), (4, 6, 4)])
@pytest.mark.parametrize("grown", [-1, 0, 5])
def test_a_larger_target_moves_with_its_input(tmp_path, size, grown):
    small = numpy.random.default_rng(0).normal(size=(9, *(side + grown for side in size)))
    data = npz(tmp_path, x=small, y=numpy.kron(small, numpy.ones((1, *[3] * len(size)))))
    batch = augmented(data, dense((1, *size), 1, 3), flip=True, crop_padding=2, cutmix=1, mixup=1)
    assert torch.equal(torch.nn.functional.interpolate(batch.inputs[0], scale_factor=3), batch.targets)


@pytest.mark.parametrize("fields", [{"crop_area": 0.3}, {"auto_augment": "trivial"}, {"auto_augment": "rand"}])
def test_masks_follow_crops_and_policies(tmp_path, fields):
    masks = numpy.kron(noise(60, 3, 3, below=2), numpy.ones((1, 16, 16), numpy.uint8))
    masks[:, :16, :16], masks[:, 16:32, 16:32] = 0, 1
    batch = augmented(npz(tmp_path, x=masks * 40 + 70, y=masks), dense((1, 48, 48), 2), **fields)
    assert (batch.targets.numpy() != masks).any((1, 2)).sum() > 10
    for picture, mask in zip(batch.inputs[0][:, 0], batch.targets, strict=True):
        for index in set(mask.unique().tolist()) - {IGNORED}:  # Colours change, but each class keeps to one.
            assert (picture[mask == index] == picture[mask == index].median()).float().mean() > 0.6


def test_several_inputs_move_together(tmp_path):
    graph = network(
        "{a: [1, 8, 8], b: [1, 8, 8], c: [2]}",
        "concat: [{from: a, flatten: }, {from: b, flatten: }, {from: c, identity: }], linear: 3",
    )
    vectors = numpy.arange(18.0).reshape(9, 2)
    data = npz(tmp_path, a=noise(9, 8, 8), b=noise(9, 8, 8), c=vectors, y=numpy.arange(9) % 3)
    a, b, c = augmented(data, graph, flip=True, crop_padding=2, crop_area=0.5, auto_augment="rand").inputs
    assert torch.equal(a, b) and numpy.array_equal(c, vectors)


def test_what_is_for_pictures_is_refused_for_signals(tmp_path):
    data = npz(tmp_path, x=noise(4, 16), y=numpy.arange(4))
    for fields in ({"crop_area": 0.5}, {"color_jitter": 0.1}, {"auto_augment": "rand"}):
        with pytest.raises(ArchspecError, match="is for images"):
            augmented(data, network((1, 16)), **fields)
