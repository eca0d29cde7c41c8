"""Pictures are read as a viewer shows them, and prepared as torchvision and timm prepare them."""

import struct

import imagecodecs
import numpy
import pytest
import tifffile
import timm.data
import torch
from PIL import Image, ImageCms, ImageOps
from scipy.io import wavfile
from sklearn.datasets import load_sample_image
from torchvision.models import ResNet50_Weights

from archspec.data.arrays import to_image
from archspec.data.decoding import decode
from archspec.data.description import check_preprocessing
from archspec.data.inputs import find_inputs, prepare_inputs
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from tests.data.support import augmented, everything, loader, network, noise, npz, read, save

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(load_sample_image("china.jpg"))


def read_image(path, channels=3):
    steps = Preprocessing(mean=[0] * channels, std=[1] * channels, size=(1, 1))
    return to_image(steps.read(path, (channels, 1, 1), whole=True)[0])


def distance(first, second):
    assert (first.mode, first.size) == (second.mode, second.size)
    return numpy.abs(numpy.asarray(first, dtype=int) - numpy.asarray(second)).mean()


@pytest.mark.parametrize(
    ("mode", "suffix", "tolerance"),
    [("L", "png", 0), ("LA", "png", 0), ("RGBA", "png", 0), ("P", "gif", 0), ("1", "bmp", 0), ("CMYK", "jpg", 2)],
)
def test_modes(photo, tmp_path, mode, suffix, tolerance):
    photo.convert(mode).save(tmp_path / f"a.{suffix}", quality=98)
    shown = photo if mode == "CMYK" else photo.convert(mode).convert("RGB")
    assert distance(read_image(tmp_path / f"a.{suffix}"), shown) <= tolerance
    assert distance(read_image(tmp_path / f"a.{suffix}", channels=1), shown.convert("L")) <= tolerance


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(6, "ROTATE_90"), (8, "ROTATE_270"), (3, "ROTATE_180"), (2, "FLIP_LEFT_RIGHT")]
)
def test_exif_rotation(photo, tmp_path, suffix, orientation, stored):
    photo, exif = photo.reduce(8), Image.Exif()
    exif[0x0112] = orientation
    options = {} if suffix == "tif" else {"quality": 98}
    photo.transpose(Image.Transpose[stored]).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    assert distance(read_image(tmp_path / f"a.{suffix}"), photo) < 4


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (255, 0, 0, 102)).save(tmp_path / "alpha.png")
    Image.new("P", (2, 2), 0).save(tmp_path / "palette.png", transparency=0)
    assert read_image(tmp_path / "alpha.png").getpixel((0, 0)) == (255, 153, 153)
    assert read_image(tmp_path / "alpha.png", channels=4).getpixel((0, 0)) == (255, 0, 0, 102)
    assert read_image(tmp_path / "palette.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("name", "dtype", "white"), [("a.png", "uint16", 65535), ("a.tif", "float32", 1)])
def test_deep_greys_are_scaled_not_clipped(photo, tmp_path, name, dtype, white):
    grey = photo.convert("L")
    Image.fromarray((numpy.asarray(grey) * (white / 255)).astype(dtype)).save(tmp_path / name)
    assert distance(read_image(tmp_path / name, channels=1), grey) == 0


def test_a_colour_profile_is_applied_unless_it_is_broken(tmp_path):
    # sRGB under another name, with its red and blue primaries swapped.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    for embedded, shown in [(profile, (0, 0, 255)), (b"broken", (255, 0, 0))]:
        Image.new("RGB", (2, 2), "red").save(tmp_path / "a.png", icc_profile=embedded)
        assert read_image(tmp_path / "a.png").getpixel((0, 0)) == shown


def test_what_is_not_a_whole_picture_is_named(photo, tmp_path):
    photo.save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:5000])
    (tmp_path / "text.jpg").write_text("hello")
    Image.new("F", (2, 2), 900).save(tmp_path / "heights.tif")
    causes = {"cut.jpg": "truncated", "text.jpg": "not an image", "none.jpg": "No such file", "heights.tif": "900"}
    for name, cause in causes.items():
        with pytest.raises(ArchspecError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("size", [(640, 427), (301, 640), (90, 77)])
@pytest.mark.parametrize(
    ("options", "transform"),
    [
        ({"resize": (232, 232)}, ResNet50_Weights.IMAGENET1K_V2.transforms()),
        (
            {"resize": (235, 235), "interpolation": "bicubic"},
            timm.data.create_transform(224, crop_pct=0.95, interpolation="bicubic"),
        ),
        ({"resize": (256, 256), "keep_aspect": False}, timm.data.create_transform(224, crop_mode="squash")),
    ],
)
def test_preprocessing_is_the_libraries(photo, tmp_path, size, options, transform):
    photo.resize(size).save(tmp_path / "a.bmp")
    ours = Preprocessing(size=(224, 224), **IMAGENET, **options).prepare(tmp_path / "a.bmp")
    difference = (ours[0] - transform(photo.resize(size))).abs() * 255 * torch.tensor(IMAGENET["std"]).view(3, 1, 1)
    assert difference.max() < 2.01  # Levels of 255: a rounding in each of the two passes of a resize.
    assert difference.mean() < 0.02


def test_a_long_thin_picture_is_cheap():
    fitted = Preprocessing(size=(224, 224), **IMAGENET).fit(Image.new("RGB", (1_000_000, 1), "red"))
    assert fitted.shape == (3, 224, 224)
    assert fitted[0].min() == 255


def test_arrays_of_any_rank_are_normalised_by_channel():
    values = Preprocessing(mean=(1, 2), std=(2, 4)).normalize(torch.full((1, 2, 3), 10.0))
    assert values.tolist() == [[[4.5] * 3, [2.0] * 3]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_faulty_exif_tag_does_not_hide_the_orientation(photo, tmp_path, orientation):
    # XResolution, which is a fraction, as text.
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, orientation, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    photo.reduce(8).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    with Image.open(tmp_path / "a.jpg") as file:
        expected = file.copy()
    expected.info.clear()
    expected.getexif()[0x0112] = orientation
    assert distance(read_image(tmp_path / "a.jpg"), ImageOps.exif_transpose(expected)) == 0


@pytest.mark.parametrize(
    ("suffix", "channels"), [("png", 1), ("png", 3), ("pgm", 1), ("ppm", 3), ("tif", 1), ("tif", 3), ("tif", 5)]
)
@pytest.mark.parametrize("side", [8, 12])
def test_deep_pictures_keep_their_depth_in_training_and_predicting(tmp_path, suffix, channels, side):
    for level in (51350, 51450):
        array, path = (
            numpy.full((side, side, channels), level, numpy.uint16).squeeze(),
            tmp_path / f"{level}/a.{suffix}",
        )
        path.parent.mkdir()
        options = {"photometric": "minisblack", "planarconfig": "contig"} if channels == 5 else {}
        if suffix == "png":
            path.write_bytes(imagecodecs.png_encode(array))
        elif suffix != "tif":
            path.write_bytes(f"P{5 + channels // 3} {side} {side} 65535\n".encode() + array.astype(">u2").tobytes())
        else:
            tifffile.imwrite(path, array, compression="lzw", **options)
    graph = network((channels, 8, 8))
    source = loader(tmp_path, graph)
    [batch] = source.in_order(2)
    assert (batch.inputs[0] * 65535).round().flatten(1).unique(dim=1).tolist() == [[51350], [51450]]
    predicted = [each.inputs[0] for each in prepare_inputs(find_inputs(tmp_path, graph), graph, source.preprocessing)]
    assert torch.equal(torch.cat(predicted), batch.inputs[0])
    if channels < 5:  # As weights that were stored without `deep` expect.
        stored = Preprocessing(mean=[0] * channels, std=[1] * channels, size=(8, 8))
        assert (stored.prepare(path) * 255).round(decimals=3).unique().tolist() == [200]


@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (4, {"photometric": "rgb", "extrasamples": [0]}),
        (4, {"photometric": "rgb", "extrasamples": [1]}),
        (4, {"photometric": "minisblack", "planarconfig": "contig"}),
        (2, {"photometric": "minisblack", "planarconfig": "contig"}),
        (3, {"photometric": "minisblack", "planarconfig": "separate"}),
        (13, {"photometric": "minisblack", "planarconfig": "separate"}),
        (6, {"photometric": "minisblack"}),
    ],
)
def test_every_band_of_a_tiff_is_read(tmp_path, bands, options):
    array = noise(bands, 8, 9)
    last = options.get("planarconfig") == "contig" or options["photometric"] == "rgb"
    tifffile.imwrite(tmp_path / "a.tif", array.transpose(1, 2, 0) if last else array, **options)
    steps = Preprocessing(mean=[0] * bands, std=[1] * bands, size=(8, 9))
    assert torch.equal(steps.prepare(tmp_path / "a.tif")[0], torch.from_numpy(array) / 255)
    with pytest.raises(ArchspecError, match="the network takes 7"):
        Preprocessing(mean=[0] * 7, std=[1] * 7, size=(8, 9)).prepare(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", [1, 2, 3, 5, 6, 8])
def test_a_large_jpeg_is_decoded_small_and_comes_out_alike(photo, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo.resize((1801, 1206), Image.Resampling.NEAREST).save(tmp_path / "a.jpg", exif=exif)
    steps = Preprocessing(mean=[0] * 3, std=[1] * 3, size=(56, 56), resize=(64, 64))
    decoded, whole = decode(tmp_path / "a.jpg", (3, 56, 56), least=(64, 64)), read_image(tmp_path / "a.jpg")
    assert decoded.size == whole.size[::-1] and min(decoded.data.size) == 151
    assert (steps.prepare(tmp_path / "a.jpg") - steps.prepare(whole)).abs().mean() < 1 / 255


@pytest.mark.parametrize(("channels", "shape"), [(1, (3, 32, 32)), (3, (1, 10, 12)), (4, (3, 28, 28))])
def test_arrays_in_any_form_are_fitted_as_their_files_are(tmp_path, channels, shape):
    pixels, graph = noise(28, 28, channels).squeeze(), network(shape)
    steps = Preprocessing(mean=[0] * shape[0], std=[1] * shape[0], size=shape[1:], keep_aspect=False)
    first = torch.from_numpy(numpy.atleast_3d(pixels)).permute(2, 0, 1)
    forms = [Image.fromarray(pixels), pixels, pixels / 255, pixels.astype(int), first, first[None] / 255]
    forms += [save(tmp_path / "a.npy", pixels), save(tmp_path / "b.npy", numpy.stack([first] * 2))]
    prepared = list(prepare_inputs(find_inputs(forms, graph), graph, steps))
    assert len(prepared) == 9 and prepared[-1].name.endswith("b.npy[1]")
    for each in prepared:
        assert (each.inputs[0] - steps.prepare(save(tmp_path / "a.png", pixels))).abs().max() < 1.6 / 255
    [failure] = prepare_inputs(find_inputs(pixels / 64 - 2, graph), graph, steps)
    assert "sample 0: its values run from -2" in str(failure)


def test_several_inputs_are_given_in_any_form(tmp_path):
    graph = network("{a: [2, 5], b: [3]}", "concat: [{from: a, flatten: }, {from: b, identity: }], linear: 2")
    a, b = numpy.ones((4, 2, 5)), numpy.arange(12.0).reshape(4, 3)
    for given in ((a, b), {"b": b, "a": a}, list(zip(a, b, strict=True)), npz(tmp_path, a=a, b=b)):
        assert numpy.array_equal([sample.items[1] for sample in find_inputs(given, graph)], b)
    assert (
        len(find_inputs((a[0], b[0]), graph)) == 1 and len(find_inputs(npz(tmp_path, x=b), network((3,), "relu"))) == 4
    )


def test_predicting_passes_over_the_files_that_training_does(tmp_path):
    for name in ("a/1.png", "a/.2.png", ".cache/3.png", "__MACOSX/4.png", "run/curves.png"):
        save(tmp_path / name, noise(8, 8))
    (tmp_path / "run" / "run.json").write_text("{}")
    assert [sample.name for sample in find_inputs(tmp_path, network())] == [str(tmp_path / "a" / "1.png")]


def test_sound_files_run_from_minus_one_to_one(tmp_path):
    for name, values in {"a": numpy.array([-32768, 0, 16384], "i2"), "b": numpy.array([0, 128, 192], "u1")}.items():
        (tmp_path / name).mkdir()
        wavfile.write(tmp_path / name / "1.wav", 8000, values)
    assert everything(tmp_path, network((1, 3)))[0].tolist() == [[[-1, 0, 0.5]]] * 2


def test_a_jpeg_of_up_to_two_million_pixels_is_decoded_whole(photo, tmp_path):
    photo.resize((1600, 1200)).save(tmp_path / "a.jpg")
    steps = Preprocessing(mean=[0] * 3, std=[1] * 3, size=(16, 16))
    assert torch.equal(steps.prepare(tmp_path / "a.jpg"), steps.prepare(read_image(tmp_path / "a.jpg")))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i8", "f4"])
@pytest.mark.parametrize("high", [1, 127, 4000])
def test_predicting_reads_arrays_on_the_scale_that_training_did(tmp_path, dtype, high):
    arrays = (noise(4, 8, 8, below=2).astype(int) * high).astype(dtype)
    source = loader(npz(tmp_path, x=arrays, y=numpy.arange(4) % 2))
    predicted = prepare_inputs(find_inputs(arrays, network()), network(), source.preprocessing)
    assert torch.equal(torch.cat([each.inputs[0] for each in predicted]), next(source.in_order(4)).inputs[0])


@pytest.mark.parametrize("dtype", ["u2", "i4", "f8"])
@pytest.mark.parametrize("level", [200, 4000])
def test_deep_weights_read_any_whole_numbers_as_levels(tmp_path, dtype, level):
    steps, arrays = Preprocessing(mean=[0], std=[1], size=(8, 8), deep=True), numpy.full((2, 8, 8), level, dtype)
    samples = read(npz(tmp_path, x=arrays, y=numpy.arange(2))).splits["train"]
    [scored], [predicted] = (
        Loader(samples, network(), steps).in_order(2),
        prepare_inputs(find_inputs(arrays[0], network()), network(), steps),
    )
    for each in (scored, predicted):
        assert (each.inputs[0] * 65535).round().unique().tolist() == [level]


def test_weights_of_8_bits_refuse_values_on_another_scale(tmp_path):
    steps = Preprocessing(mean=[0] * 5, std=[1] * 5, size=(8, 8))
    tifffile.imwrite(tmp_path / "a.tif", numpy.full((5, 8, 8), 900.5, "f4"), photometric="minisblack")
    graph, arrays = network((5, 8, 8)), numpy.full((2, 5, 8, 8), 260, "u2")
    for failure in prepare_inputs(find_inputs([tmp_path / "a.tif", arrays], graph), graph, steps):
        assert "pixels run from 0 to 1" in str(failure)
    with pytest.raises(ArchspecError, match="must hold pixels"):
        check_preprocessing(read(npz(tmp_path, x=arrays, y=numpy.arange(2)), graph), graph, steps)


def test_files_of_one_set_share_a_scale(tmp_path):
    save(tmp_path / "arrays/a/1.npy", numpy.ones((8, 8), int)), save(tmp_path / "arrays/b/1.npy", numpy.full((8, 8), 9))
    assert (everything(tmp_path / "arrays")[0][:, 0, 0, 0] * 255).round().tolist() == [1, 9]
    for name, dtype in (("a", "u1"), ("b", "u2")):
        save(tmp_path / "pictures" / name / "1.png", numpy.full((8, 8), numpy.iinfo(dtype).max, dtype))
    assert everything(tmp_path / "pictures")[0].unique().tolist() == [1]
    assert augmented(tmp_path / "pictures", network(), crop_padding=4).inputs[0].unique().tolist() == [1]


def test_pages_in_colour_are_frames_and_grey_ones_could_be_bands(tmp_path):
    pages = noise(2, 8, 8, 3)
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="rgb")
    assert numpy.array_equal(read_image(tmp_path / "a.tif"), pages[0])
    tifffile.imwrite(tmp_path / "a.tif", pages[..., 0], photometric="minisblack")
    with pytest.raises(ArchspecError, match="it has 2 bands, and the network takes 3"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("size", "channels", "cause"), [((5, 2), 1, "it is stereo"), ((5,), 2, "it is mono"), ((0,), 1, "holds no sound")]
)
def test_a_sound_that_does_not_fit_says_why(tmp_path, size, channels, cause):
    for name in "ab":
        (tmp_path / name).mkdir()
        wavfile.write(tmp_path / name / "1.wav", 8000, numpy.ones(size, "i2"))
    with pytest.raises(ArchspecError, match=cause):
        read(tmp_path, network((channels, 3)))


def test_sounds_of_different_rates_are_named(tmp_path):
    for rate in (16000, 8000):
        (tmp_path / str(rate)).mkdir()
        wavfile.write(tmp_path / str(rate) / "1.wav", rate, numpy.zeros(3, "i2"))
    with pytest.raises(ArchspecError, match=r"1\.wav has 8000 Hz, and .* has 16000 Hz"):
        read(tmp_path, network((1, 3)))
