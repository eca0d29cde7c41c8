"""Inputs paired with masks or pictures."""

import nibabel
import numpy
import pytest
import tifffile
import torch
from PIL import Image

from archspec.data.augmentation import IGNORED
from archspec.data.outputs import SampleFiles, write_mask, write_overlay, write_restored
from archspec.data.splits import divide
from archspec.data.targets.mask_files import MaskReading, decode_mask
from archspec.diagnostics import ArchspecError
from archspec.recipe import Recipe
from tests.data.support import dense, everything, loader, network, noise, npz, read, save

MASKS = noise(4, 8, 8, below=3)
COLOURS = numpy.array([(0, 0, 0), (0, 200, 0), (255, 0, 0)], numpy.uint8)


def read_codes(path, rank, by_colour):
    return decode_mask(path, MaskReading(rank, by_colour)).codes


def paletted(mask, order=(0, 1, 2)):
    image = Image.fromarray(numpy.argsort(order).astype(numpy.uint8)[mask])
    image.putpalette(COLOURS[list(order)].tobytes())
    return image


def write(root, masks, images="images/{}.png", targets="masks/{}.png", **options):
    for index, mask in enumerate(masks):
        save(root / images.format(index), noise(*numpy.shape(mask)[:2], seed=index))
        save(root / targets.format(index), mask, **options)
    return root


@pytest.mark.parametrize(
    ("masks", "classes"),
    [
        (MASKS, "0 1 2"),
        (MASKS + 1, "1 2 3"),
        (MASKS.astype(numpy.uint16) * 300, "0 300 600"),
        (numpy.array([0, 128, 255], numpy.uint8)[MASKS], "0 128 255"),
        (numpy.stack([MASKS] * 3, -1), "0 1 2"),
        (list(map(paletted, MASKS)), "0 1 2"),
        (COLOURS[MASKS], "#000000 #00c800 #ff0000"),
        ([paletted(MASKS[0], (2, 0, 1)), *map(paletted, MASKS[1:])], "#000000 #00c800 #ff0000"),
        ([paletted(MASKS[0]), *COLOURS[MASKS[1:]]], "#000000 #00c800 #ff0000"),
    ],
)
def test_masks_as_people_save_them_and_as_they_are_written_back(tmp_path, masks, classes):
    dataset = read(write(tmp_path, masks), dense())
    assert (dataset.task, list(dataset.classes)) == ("segmentation", classes.split())
    assert numpy.array_equal(everything(tmp_path, dense())[1], MASKS)
    assert dataset.splits["train"].counts().tolist() == numpy.bincount(MASKS.ravel()).tolist()
    written, by_colour = (
        write_mask(SampleFiles(tmp_path / "out"), MASKS[1], dataset.classes, dataset.masks),
        classes.startswith("#"),
    )
    assert numpy.array_equal(read_codes(written, 2, by_colour), read_codes(tmp_path / "masks" / "1.png", 2, by_colour))


@pytest.mark.parametrize("kind", ["grey", "bits", "jpeg", "alpha"])
def test_black_and_white_masks(tmp_path, kind):
    truth = numpy.zeros((3, 32, 32), numpy.uint8)
    truth[:, 5:22, 3:19] = 1
    white = truth * 255
    masks = {"bits": truth.astype(bool), "alpha": numpy.stack([0 * white] * 3 + [white], -1)}.get(kind, white)
    write(tmp_path, masks, targets="masks/{}.jpg" if kind == "jpeg" else "masks/{}.png")
    assert read(tmp_path, dense((1, 32, 32), 1)).classes == ("0", "255")
    assert numpy.array_equal(everything(tmp_path, dense((1, 32, 32), 1))[1], truth)


def test_ignored_values(tmp_path):
    masks = numpy.array([0, 1, 255], numpy.uint8)[MASKS]
    write(tmp_path, masks)
    for ignore, indexes in [("auto", [0, 1, IGNORED]), ("none", [0, 1, 2]), (0, [IGNORED, 0, 1])]:
        assert numpy.array_equal(everything(tmp_path, dense(), ignore=ignore)[1], numpy.array(indexes)[MASKS])
    write(tmp_path, COLOURS[MASKS])
    assert read(tmp_path, dense(), ignore=0x00C800).classes == ("#000000", "#ff0000")
    write(tmp_path, COLOURS[MASKS][..., ::-1].copy())
    for blue in ("0x0000FF", "#0000ff"):
        assert read(tmp_path, dense(), ignore=blue).classes == ("#000000", "#00c800")
    assert any("`ignore` is none of" in note for note in read(tmp_path, dense(), ignore=7).notes)
    data = npz(tmp_path, x=noise(4, 8, 8), y=MASKS.astype(int) - 1)
    assert numpy.array_equal(everything(data, dense())[1], numpy.array([IGNORED, 0, 1])[MASKS])


@pytest.mark.parametrize(
    ("images", "targets"),
    [
        ("{split}/images/{{}}.jpg", "{split}/masks/{{}}.png"),
        ("images/{split}/{{}}.png", "annotations/{split}/{{}}.png"),
        ("{split}_images/img_{{}}.png", "{split}_masks/mask_{{}}.png"),
        ("{split}/a{{}}.png", "{split}_labels/a{{}}_L.png"),
        ("{split}/Images/city/{{}}.PNG", "{split}/Labels/city/{{}}_mask.gif"),
    ],
)
def test_layouts(tmp_path, images, targets):
    for split, masks in (("train", MASKS[:3]), ("val", MASKS[3:])):
        write(tmp_path, masks, images.format(split=split), targets.format(split=split), optimize=False)
    assert numpy.array_equal(everything(tmp_path, dense())[1], MASKS[:3])
    assert numpy.array_equal(everything(tmp_path, dense(), split="validation")[1], MASKS[3:])


def test_all_mistakes_are_named(tmp_path):
    write(tmp_path, MASKS)
    lonely = [save(tmp_path / name, MASKS[0]) for name in ("images/a.png", "images/b.png", "masks/c.png")]
    with pytest.raises(ArchspecError, match=r"(?s)3 files.*a\.png has no partner.*b\.png.*c\.png"):
        read(tmp_path, dense())
    for path in lonely:
        path.unlink()
    (tmp_path / "classes.txt").write_text("sky\nsea\n")
    with pytest.raises(ArchspecError, match=r"0\.png has the value 2, but 2 classes are named"):
        read(tmp_path, dense())
    (tmp_path / "classes.txt").write_text("sky\nsea\nsand\n")
    assert read(tmp_path, dense()).classes == ("sky", "sea", "sand")
    save(tmp_path / "masks/1.png", MASKS[0, :7]), save(tmp_path / "masks/3.png", MASKS[0, :, :4])
    with pytest.raises(ArchspecError, match=r"(?s)1\.png is 7x8, but its input is 8x8.*3\.png is 8x4"):
        read(tmp_path, dense())


def test_masks_that_could_be_misread_are_refused(tmp_path):
    with pytest.raises(ArchspecError, match="no mask has both"):
        read(write(tmp_path / "a", [MASKS[0] % 2, MASKS[1] % 2 * 255]), dense())
    with pytest.raises(ArchspecError, match="JPEG has changed"):
        read(write(tmp_path / "b", MASKS, targets="masks/{}.jpg"), dense())
    write(tmp_path / "c" / "train", MASKS % 2), write(tmp_path / "c" / "val", MASKS[:1])
    with pytest.raises(ArchspecError, match=r"class `2` is in the validation split \(.*0\.png\)"):
        divide(read(tmp_path / "c", dense()), Recipe())


def test_photos_of_other_sizes_are_stretched_and_can_be_scored_at_their_own(tmp_path):
    write(tmp_path, [numpy.kron(mask, numpy.ones((2, 1 + at % 2), numpy.uint8)) for at, mask in enumerate(MASKS)])
    assert numpy.array_equal(everything(tmp_path, dense())[1], MASKS)
    batches = list(loader(tmp_path, dense()).in_order(4, full_size=True))
    assert [batch.targets.shape[1:] for batch in batches] == [(16, 8), (16, 16)] * 2
    assert all(batch.inputs[0].shape == (1, 1, 8, 8) for batch in batches)


@pytest.mark.parametrize("suffix", [".npy", ".tif", ".nii.gz"])
def test_volumes_in_files(tmp_path, suffix):
    masks = noise(2, 5, 6, 7, below=3)
    for folder, volumes in (("imagesTr", masks.astype(numpy.int16) * 500 - 100), ("labelsTr", masks)):
        (tmp_path / folder).mkdir()
        for index, volume in enumerate(volumes):
            path = tmp_path / folder / f"case{index}{'_0000' * (folder == 'imagesTr')}{suffix}"
            if suffix == ".nii.gz":
                nibabel.save(nibabel.Nifti1Image(volume, numpy.eye(4)), path)
            else:
                (numpy.save if suffix == ".npy" else tifffile.imwrite)(path, volume)
    inputs, targets = everything(tmp_path, dense((1, 4, 4, 4)))
    assert numpy.array_equal(targets, masks) and torch.equal(inputs[:, 0], targets * 500.0 - 100)


def test_targets_are_pictures_at_the_networks_scale(tmp_path):
    for index in range(3):
        save(tmp_path / "LR" / f"{index}x2.png", noise(8, 9 + index, seed=index))
        save(tmp_path / "HR" / f"{index}.png", noise(16, 18 + 2 * index, seed=index))
    batches = list(loader(tmp_path, dense(out=1, scale=2)).in_order(4))
    assert torch.equal(batches[2].targets[0, 0], torch.from_numpy(noise(16, 22, seed=2)) / 255)
    with pytest.raises(
        ArchspecError, match=r"0\.png is 16x18, but its input is 8x9, from which the network makes 24x27"
    ):
        read(tmp_path, dense(out=1, scale=3))


def test_sharp_pictures_alone_are_enough_for_enlarging(tmp_path):
    save(tmp_path / "a.png", sharp := noise(25, 32))
    inputs, targets = everything(tmp_path, dense(out=1, scale=3))
    reduced = numpy.array(Image.fromarray(sharp[:24, :30]).resize((10, 8), Image.Resampling.BICUBIC))
    assert numpy.allclose(inputs[0, 0] * 255, reduced) and numpy.allclose(targets[0, 0] * 255, sharp[:24, :30])


@pytest.mark.parametrize(("channels", "deep"), [(1, False), (3, False), (1, True), (3, True), (5, False), (2, True)])
def test_written_pictures_read_back(tmp_path, channels, deep):
    values = torch.rand(channels, 8, 8)
    (tmp_path / "a").mkdir()
    write_restored(SampleFiles(tmp_path / "a" / "1.2"), values.numpy(), True, deep)
    assert (everything(tmp_path, network((channels, 8, 8)))[0][0] - values).abs().max() < (1e-5 if deep else 0.002)


def test_an_overlay_tints_all_but_the_background(tmp_path):
    picture = save(tmp_path / "a.png", numpy.full((8, 8), 100, numpy.uint8))
    path = write_overlay(SampleFiles(tmp_path / "b", picture), MASKS[0], ("#000000", "#00c800", "#ff0000"))
    expected = numpy.array([(100, 100, 100), (50, 150, 50), (178, 50, 50)])[MASKS[0]]
    assert numpy.abs(numpy.array(Image.open(path)) - expected).max() <= 1


@pytest.mark.parametrize("kind", ["colours", "greys", "white"])
def test_blurred_edges_are_no_classes(tmp_path, kind):
    truth = numpy.digitize(numpy.hypot(*numpy.mgrid[-20:20, -20:20]), [7, 11])
    values = {"colours": COLOURS, "greys": numpy.uint8([0, 128, 255]), "white": numpy.uint8([0, 0, 255])}[kind]
    sharp = Image.fromarray(values[truth].repeat(4, 0).repeat(4, 1))
    write(tmp_path, [numpy.array(sharp.resize((67, 67), Image.Resampling.BILINEAR))] * 2)
    if kind == "white":
        assert read(tmp_path, dense()).classes == ("0", "255")
    else:
        with pytest.raises(ArchspecError, match="most of them only in blurred edges"):
            read(tmp_path, dense())


def test_many_small_regions_are_classes(tmp_path):
    mask = numpy.pad(numpy.arange(1, 26, dtype="u1").reshape(5, 5).repeat(3, 0).repeat(3, 1), 10)
    assert len(read(write(tmp_path, [mask] * 2), dense()).classes) == 26


def test_a_mask_with_other_axes_than_its_scan_is_named(tmp_path):
    for folder, sign in (("images", 2), ("masks", -2)):
        (tmp_path / folder).mkdir()
        image = nibabel.Nifti1Image(noise(4, 4, 4, below=2), numpy.diag([sign, 1, 1, 1]))
        nibabel.save(image, tmp_path / folder / "1.nii")
    with pytest.raises(ArchspecError, match=r"1\.nii has the axes LAS, and .* has the axes RAS"):
        read(tmp_path, dense((1, 4, 4, 4)))
