"""Training describes its data once, and every later file is converted to that description or refused by name."""

import nibabel
import numpy
import pytest
import tifffile
import timm.data
import torch
from PIL import Image

from archspec.data.augmentation import IGNORED
from archspec.data.outputs import SampleFiles, write_mask
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.data.statistics import Drift
from archspec.diagnostics import ArchspecError
from tests.data.support import dense, described, everything, network, noise, npz, predicted, read, save, scored

MASKS = noise(4, 8, 8, below=3)
COLOURS = numpy.array([(0, 0, 0), (0, 200, 0), (255, 0, 0)], numpy.uint8)
LEVELS = noise(4, 8, 8).astype(numpy.uint16) * 13 + 300


def tiff(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, array, **options)
    return path


def pairs(root, masks, write=save, suffix="png", **options):
    for index, mask in enumerate(masks):
        save(root / "images" / f"{index}.png", noise(8, 8, seed=index))
        write(root / "masks" / f"{index}.{suffix}", mask, **options)
    return root


def classes_of_tiffs(root, arrays, **options):
    for index, array in enumerate(arrays):
        tiff(root / "aabb"[index] / f"{index}.tif", array, **options)
    return root


def paletted(mask, order=(0, 1, 2), colours=COLOURS):
    image = Image.fromarray(numpy.argsort(order).astype(numpy.uint8)[mask])
    image.putpalette(colours[list(order)].tobytes())
    return image


@pytest.mark.parametrize(
    ("masks", "options", "expected"),
    [
        (MASKS > 0, {}, MASKS > 0),
        (MASKS, {"photometric": "miniswhite"}, MASKS),
        (MASKS.astype("i8"), {}, MASKS),
        (MASKS.astype("f8"), {}, MASKS),
        (MASKS.astype("i1") - 1, {}, numpy.array([IGNORED, 0, 1])[MASKS]),
        (
            MASKS,
            {"colormap": numpy.zeros((3, 256), "u2"), "extratags": [(42113, "s", 0, "0")]},
            numpy.array([IGNORED, 0, 1])[MASKS],
        ),
        (MASKS * 100, {"extratags": [(42113, "s", 0, "200")]}, numpy.array([0, 1, IGNORED])[MASKS]),
        (
            numpy.array([numpy.nan, 1, 2], "f4")[MASKS],
            {"extratags": [(42113, "s", 0, "nan")]},
            numpy.array([IGNORED, 0, 1])[MASKS],
        ),
    ],
)
def test_tiff_masks_give_their_stored_values(tmp_path, masks, options, expected):
    assert numpy.array_equal(everything(pairs(tmp_path, masks, tiff, "tif", **options), dense())[1], expected)


def test_tiff_images_are_read_as_the_standard_says(tmp_path):
    inverted = classes_of_tiffs(tmp_path / "a", 65535 - LEVELS, photometric="miniswhite")
    assert numpy.allclose(everything(inverted)[0][:, 0] * 65535, LEVELS)
    signed = (noise(4, 8, 8).astype(int) - 128).astype("i1")
    assert numpy.array_equal(everything(classes_of_tiffs(tmp_path / "b", signed))[0][:, 0], signed)


@pytest.mark.parametrize(("first", "later"), [("u2", "f4"), ("f4", "u2"), ("u2", "i4"), ("i2", "f8"), ("f4", "i2")])
@pytest.mark.parametrize("form", ["tiff", "npz"])
def test_the_same_values_in_another_type_are_the_same_samples(tmp_path, first, later, form):
    def write(dtype):
        if form == "tiff":
            return classes_of_tiffs(tmp_path / dtype, LEVELS.astype(dtype))
        numpy.savez(tmp_path / dtype, x=LEVELS.astype(dtype), y=[0, 0, 1, 1])
        return tmp_path / f"{dtype}.npz"

    trained = described(write(first))
    expected = scored(write(first), network(), trained).inputs[0]
    assert expected.std() == pytest.approx(1, abs=0.01)
    assert torch.equal(scored(write(later), network(), trained).inputs[0], expected)
    assert torch.equal(predicted(write(later), network(), trained[1])[0], expected)
    again = read_dataset(write(later), network(), stored=trained[1])
    assert numpy.array_equal(again.splits["train"].digests, trained[0].splits["train"].digests)


def test_bytes_in_a_file_of_16_bits_have_two_readings(tmp_path):
    _, steps = described(classes_of_tiffs(tmp_path / "a", noise(4, 8, 8)))
    with pytest.raises(ArchspecError, match=r"b\.tif: it has 16 bits but no value over"):
        predicted(tiff(tmp_path / "b.tif", noise(8, 8).astype("u2")), network(), steps)


FORMS = {
    "palette": lambda masks: list(map(paletted, masks)),
    "reordered": lambda masks: [paletted(mask, (2, 0, 1)) for mask in masks],
    "rgb": lambda masks: COLOURS[masks],
    "indexes": lambda masks: masks,
    "other colours": lambda masks: [paletted(mask, colours=COLOURS // 2) for mask in masks],
    "white": lambda masks: masks * 255,
    "white palette": lambda masks: [paletted(mask, (1, 0), numpy.uint8([[0] * 3, [255] * 3])) for mask in masks],
}


@pytest.mark.parametrize(
    ("first", "later"),
    [
        *(("palette", later) for later in ("reordered", "rgb", "indexes", "other colours")),
        ("rgb", "reordered"),
        ("indexes", "palette"),
        ("white", "indexes"),
        ("white", "white palette"),
    ],
)
def test_masks_mean_what_they_did_in_training(tmp_path, first, later):
    masks = MASKS % 2 if first == "white" else MASKS
    trained = described(pairs(tmp_path / "a", FORMS[first](masks)), dense())
    assert numpy.array_equal(scored(pairs(tmp_path / "b", FORMS[later](masks)), dense(), trained).targets, masks)


def test_what_was_ignored_stays_ignored_and_what_is_new_is_named(tmp_path):
    trained = described(pairs(tmp_path / "a", numpy.uint8([0, 1, 255])[MASKS]), dense())
    only_ignored = scored(pairs(tmp_path / "b", MASKS % 2 * 255), dense(), trained).targets
    assert numpy.array_equal(only_ignored, (MASKS % 2).astype(int) * IGNORED)
    with pytest.raises(ArchspecError, match=r"0\.png has the value 2, which the model lacks"):
        scored(pairs(tmp_path / "c", MASKS), dense(), trained)
    trained = described(pairs(tmp_path / "d", FORMS["palette"](MASKS)), dense())
    swapped = [paletted(mask, colours=numpy.uint8([(0, 0, 0), (255, 0, 0), (0, 0, 99)])) for mask in MASKS]
    with pytest.raises(ArchspecError, match="whose colour had another index in training"):
        scored(pairs(tmp_path / "e", swapped), dense(), trained)


def test_translucent_paint_is_a_class(tmp_path):
    paints = numpy.uint8([(0, 0, 0, 0), (0, 200, 0, 100), (255, 0, 0, 255)])
    assert numpy.array_equal(everything(pairs(tmp_path, paints[MASKS]), dense())[1], MASKS)


@pytest.mark.parametrize("form", ["white", "palette"])
def test_named_classes_are_written_as_the_training_masks_were(tmp_path, form):
    masks = MASKS % 2 if form == "white" else MASKS
    pairs(tmp_path, FORMS[form](masks))
    (tmp_path / "classes.txt").write_text("\n".join(["ground", "road", "roof"][: masks.max() + 1]))
    dataset, steps = described(tmp_path, dense())
    written = Image.open(write_mask(SampleFiles(tmp_path / "out"), masks[0], dataset.classes, steps.masks))
    given = Image.open(tmp_path / "masks" / "0.png")
    assert numpy.array_equal(written, given) and numpy.array_equal(written.convert("RGB"), given.convert("RGB"))


@pytest.mark.parametrize(("orientation", "width", "turns"), [(3, 12, 2), (6, 8, 3), (8, 12, 1)])
def test_an_untagged_mask_of_a_turned_image_has_two_readings(tmp_path, orientation, width, turns):
    exif, stored = Image.Exif(), noise(8, width, below=3)
    exif[0x0112] = orientation
    save(tmp_path / "images" / "1.png", stored * 100, exif=exif)
    with pytest.raises(ArchspecError, match=r"1\.png has the EXIF orientation .* `target_orientation`"):
        save(tmp_path / "masks" / "1.png", stored)
        read(tmp_path, dense())
    for reading, mask in (("stored", stored), ("upright", numpy.rot90(stored, turns))):
        save(tmp_path / "masks" / "1.png", mask)
        inputs, targets = everything(tmp_path, dense(), target_orientation=reading, tiles="always")
        assert numpy.allclose(inputs[:, 0] * 255, targets * 100)
    if turns % 2 and width != 8:  # Its size shows that it is upright.
        assert read(tmp_path, dense()).task == "segmentation"


def scan(path, values, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, numpy.array(affine, float)), path)
    return path


SHIFTED = numpy.eye(4) + numpy.eye(4, k=3) * 2
VOLUME = noise(4, 4, 4, below=2)


@pytest.mark.parametrize(
    ("of_scan", "of_mask", "message"),
    [
        (numpy.eye(4), SHIFTED, "another origin"),
        (numpy.diag([-1, 1, 1, 1]), numpy.eye(4), "the axes RAS"),
        (numpy.diag([1, 1, 5, 1]), numpy.eye(4), "voxel size"),
    ],
)
def test_a_mask_must_lie_on_its_scan(tmp_path, of_scan, of_mask, message):
    scan(tmp_path / "images/1.nii.gz", VOLUME, of_scan), scan(tmp_path / "masks/1.nii.gz", VOLUME, of_mask)
    with pytest.raises(ArchspecError, match=rf"masks.1\.nii\.gz has .*{message}"):
        read(tmp_path, dense((1, 4, 4, 4)))


def test_a_scan_with_other_voxels_or_axes_is_refused(tmp_path):
    graph = dense((1, 4, 4, 4))
    scan(tmp_path / "a/images/1.nii", VOLUME, numpy.eye(4)), scan(tmp_path / "a/masks/1.nii", VOLUME, numpy.eye(4))
    _, steps = described(tmp_path / "a", graph)
    assert predicted(scan(tmp_path / "near.nii", VOLUME, SHIFTED * 1.02), graph, steps)[0].shape == (1, 1, 4, 4, 4)
    for sides, message in (([1, 1, 5], "voxels of 1 x 1 x 5 mm, .* 1 x 1 x 1 mm"), ([-1, 1, 1], "the axes LAS")):
        with pytest.raises(ArchspecError, match=rf"b\.nii: it has {message}"):
            predicted(scan(tmp_path / "b.nii", VOLUME, numpy.diag([*sides, 1])), graph, steps)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(("images", "masks"), [("imagesTr", "labelsTr"), ("images", "masks")])
def test_scans_as_nnunet_names_them(tmp_path, channels, images, masks):
    for case in ("case", "case_0000", "case_0001"):
        scan(tmp_path / masks / f"{case}.nii.gz", VOLUME, numpy.eye(4))
        for channel in range(channels):
            scan(tmp_path / images / f"{case}_000{channel}.nii.gz", VOLUME + 5 * channel, numpy.eye(4))
    graph = dense((channels, 4, 4, 4))
    inputs, targets = everything(tmp_path, graph)
    assert len(inputs) == 3 and torch.equal(inputs[:, -1], targets + 5.0 * (channels - 1))
    assert len(predicted(tmp_path / images, graph, described(tmp_path, graph)[1])[0]) == 3


@pytest.mark.parametrize("size", [(64, 43), (31, 64), (20, 20)])
@pytest.mark.parametrize(("mode", "share"), [("border", 1.0), ("border", 0.9), ("center", 1.15), ("squash", 1.15)])
def test_borders_and_small_crops_are_timms(size, mode, share):
    image = Image.fromarray(noise(8, 8, 3)).resize(size, Image.Resampling.BICUBIC)
    about = {"mean": (0.5, 0.4, 0.3), "std": (1, 1, 1), "interpolation": "bicubic"}
    side = int(32 / share)
    steps = Preprocessing(
        size=(32, 32), resize=(side, side), border=mode == "border", keep_aspect=mode != "squash", **about
    )
    theirs = timm.data.create_transform(32, crop_mode=mode, crop_pct=share, **about)(image)
    assert (steps.prepare(image)[0] - theirs).abs().max() < 2.01 / 255


def test_inputs_far_from_training_are_said_to_be_so(tmp_path):
    graph, signals = network((2, 50)), numpy.random.default_rng(0).normal(3, 2, (80, 2, 50))
    _, steps = described(npz(tmp_path, x=signals[:40], y=numpy.arange(40) % 2), graph)

    def notes(values):
        drift = Drift(steps, ["input"])
        drift.add(predicted(values, graph, steps))
        return drift.notes()

    assert not notes(signals[40:]) and not any(map(notes, signals[40:]))
    for far in (signals * 1000, signals / 1000, signals + 20):
        assert "80 of the 80 samples are far from those of training" in notes(far)[0]
        assert "its values are far" in notes(far[0])[0]
    drift = Drift(steps, ["input"])
    drift.add(predicted(numpy.stack([signals[0], signals[1] + 20, signals[2]]), graph, steps))
    assert drift.notes_by_sample() == {1: notes(signals[1] + 20)}


@pytest.mark.parametrize(("first", "later"), [("u2", "f4"), ("f4", "u2")])
def test_target_images_keep_the_scale_of_training(tmp_path, first, later):
    def write(dtype):
        for index, levels in enumerate(LEVELS):
            for folder in ("inputs", "targets"):
                tiff(tmp_path / dtype / folder / f"{index}.tif", levels.astype(dtype))
        return tmp_path / dtype

    graph = dense(out=1)
    trained = described(write(first), graph)
    assert torch.equal(scored(write(later), graph, trained).targets, scored(write(first), graph, trained).targets)


def test_named_classes_follow_their_colours_too(tmp_path):
    for form in ("palette", "reordered"):
        (pairs(tmp_path / form, FORMS[form](MASKS)) / "classes.txt").write_text("ground\nroad\nroof")
    trained = described(tmp_path / "palette", dense())
    assert numpy.array_equal(scored(tmp_path / "reordered", dense(), trained).targets, MASKS)
