"""Pictures are read as a viewer shows them, and prepared as torchvision and timm prepare them."""

import numpy
import pytest
import timm.data
import torch
from PIL import Image, ImageCms
from sklearn.datasets import load_sample_image
from torchvision.models import ResNet50_Weights

from archspec.data.images import Preprocessing, read_image
from archspec.diagnostics import ArchspecError

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(load_sample_image("china.jpg"))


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
    causes = {"cut.jpg": "truncated", "text.jpg": "not a picture", "none.jpg": "No such file", "heights.tif": "900"}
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
