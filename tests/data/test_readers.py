import gzip
import os
import pickle
import struct
import tarfile
from types import SimpleNamespace

import numpy
import pytest
import torch
import torchvision

from archspec.diagnostics import ArchspecError
from tests.data.support import network, noise, read, save, stripes, write_folders


def pixels(samples):
    return samples.inputs[0].rows(samples.rows, "8-bit")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def write_idx(folder, suffix="", joint="-"):
    folder.mkdir(exist_ok=True, parents=True)
    for split, count in (("train", 12), ("t10k", 6)):
        for kind, array in zip((f"images{joint}idx3", f"labels{joint}idx1"), stripes(count), strict=True):
            (folder / f"{split}-{kind}-ubyte{suffix}").write_bytes(gzip.compress(idx(array)) if suffix else idx(array))


@pytest.mark.parametrize(
    ("inner", "suffix", "joint"), [("", "", "-"), ("", ".gz", "-"), ("", "", "."), ("raw", "", "-")]
)
def test_idx_files(tmp_path, inner, suffix, joint):
    write_idx(tmp_path / inner, suffix, joint)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"left by macOS")
    dataset = read(tmp_path)
    assert dataset.classes == ("0", "1", "2")
    assert numpy.array_equal(pixels(dataset.splits["train"])[:, 0], stripes(12)[0])
    assert dataset.splits["test"].groups.tolist() == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("", lambda data: data[:-5], "is damaged: it has 763 values and promises 768"),
        (".gz", lambda data: data[:-20], "cannot unpack"),
        ("", lambda data: b"<html>404</html>", "not an IDX file"),
        ("", lambda data: idx(stripes(11)[0]), "11 samples but 12 labels"),
    ],
)
def test_damaged_idx_files(tmp_path, suffix, damage, message):
    write_idx(tmp_path, suffix)
    file = tmp_path / f"train-images-idx3-ubyte{suffix}"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ArchspecError, match=message):
        read(tmp_path)


PIXELS = numpy.random.default_rng(0).integers(0, 256, (4, 3072), dtype=numpy.uint8)
LABELS = [1, 0, 1, 0]


def records(*labels):
    return numpy.column_stack([*labels, PIXELS]).astype("u1").tobytes()


CIFAR = {
    "cifar-10-batches-py": {
        **dict.fromkeys(["data_batch_1", "test_batch"], pickle.dumps({"data": PIXELS, "labels": LABELS}, 2)),
        "batches.meta": pickle.dumps({"label_names": ["ship", "cat"]}),
    },
    "cifar-100-python": {
        **dict.fromkeys(["train", "test"], pickle.dumps({b"data": PIXELS, b"fine_labels": LABELS}, 5)),
        "meta": pickle.dumps({b"fine_label_names": [b"ship", b"cat"]}),
    },
    "cifar-10-batches-bin": {
        **dict.fromkeys(["data_batch_1.bin", "test_batch.bin"], records(LABELS)),
        "batches.meta.txt": b"ship\ncat\n\n",
    },
    "cifar-100-binary": {
        **dict.fromkeys(["train.bin", "test.bin"], records([7] * 4, LABELS)),
        "fine_label_names.txt": b"ship\ncat\n",
    },
}


@pytest.mark.parametrize("name", CIFAR)
def test_cifar_packed_and_unpacked(tmp_path, name):
    (tmp_path / name).mkdir()
    for file, data in CIFAR[name].items():
        (tmp_path / name / file).write_bytes(data)
    with tarfile.open(tmp_path / "packed.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / name, name)
    for path in (tmp_path / "packed.tar.gz", tmp_path / name, tmp_path):
        dataset = read(path)
        assert dataset.classes == ("ship", "cat")
        for split in ("train", "test"):
            assert numpy.array_equal(pixels(dataset.splits[split]), PIXELS.reshape(4, 3, 32, 32))
            assert dataset.splits[split].groups.tolist() == LABELS
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "packed.tar.gz").read_bytes()[:5000])
    with pytest.raises(ArchspecError, match="cut short"):
        read(tmp_path / "cut.tar.gz")


def test_a_cifar_file_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(ArchspecError, match=r"data_batch_1 .* would run \w+\.mkdir"):
        read(tmp_path)
    assert not (tmp_path / "made").exists()


IMAGES, CLASSES = stripes(6)
COLOURED = numpy.stack([IMAGES, IMAGES // 2, IMAGES // 3], 1)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": COLOURED, "y": CLASSES},
        {"X_train": COLOURED.transpose(0, 2, 3, 1), "y_train": CLASSES[:, None]},
        {"train_images": COLOURED.astype(float), "train_labels": numpy.eye(3)[CLASSES]},
        {"images": COLOURED.astype(int), "labels": CLASSES + 1.0},
        {"data": COLOURED, "targets": numpy.array(["a", "b", "c"])[CLASSES]},
    ],
)
def test_npz_as_people_save_it(tmp_path, arrays):
    numpy.savez(tmp_path / "data.npz", **arrays)
    train = read(tmp_path / "data.npz", network((3, 16, 16))).splits["train"]
    assert pixels(train).dtype == numpy.uint8
    assert numpy.array_equal(pixels(train), COLOURED)
    assert train.groups.tolist() == CLASSES.tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES, "arr_1": CLASSES}, "holds arr_0, arr_1; it needs `x` and `y`"),
        ({"x": IMAGES, "y": CLASSES - 1}, "has the label -1"),
        ({"x": IMAGES, "y": CLASSES.astype(object)}, "cannot read"),
        ({"x": IMAGES * numpy.nan, "y": CLASSES}, "`x` holds NaN"),
        ({"x": IMAGES.reshape(6, 64), "y": CLASSES}, "samples of 64 do not fit 1x8x8"),
        ({"x": IMAGES[:0], "y": CLASSES[:0]}, "is empty"),
    ],
)
def test_npz_mistakes(tmp_path, arrays, message):
    numpy.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ArchspecError, match=message):
        read(tmp_path / "data.npz")


def test_folders_agree_with_torchvision_and_ignore_strays(tmp_path):
    root = write_folders(tmp_path / "données d'été")
    expected = torchvision.datasets.ImageFolder(root)
    for stray in (".DS_Store", "high/._000.png", "high/Thumbs.db", "low/notes.txt", ".ipynb_checkpoints/a.png"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_bytes(b"stray")
    dataset = read(root)
    train = dataset.splits["train"]
    assert list(dataset.classes) == expected.classes
    assert list(zip(map(str, train.inputs[0].source), train.groups, strict=True)) == expected.samples
    assert dataset.notes == (f"ignored low{os.sep}notes.txt: not images in a class's folder",)


def test_split_folders_and_a_class_called_train(tmp_path):
    write_folders(tmp_path / "a" / "training_set", ("car", "train"))
    write_folders(tmp_path / "a" / "val", ("train",), count=4)
    dataset = read(tmp_path / "a")
    assert dataset.classes == read(tmp_path / "a" / "training_set").classes == ("car", "train")
    assert dataset.splits["validation"].groups.tolist() == [1] * 4


def test_a_stray_image_does_not_turn_a_split_into_a_class(tmp_path):
    for split in ("train", "val"):
        root = write_folders(tmp_path / split)
        (root / "cover.png").write_bytes((root / "high" / "000.png").read_bytes())
    dataset = read(tmp_path)
    assert (dataset.classes, set(dataset.splits)) == (("high", "low", "middle"), {"train", "validation"})
    assert "cover.png" in dataset.notes[0]


def test_what_is_no_data(tmp_path):
    (tmp_path / "photo.jpg").write_bytes(b"")
    for source, message in [(tmp_path, "folder of images per class"), (tmp_path / "photo.jpg", "name their folder")]:
        with pytest.raises(ArchspecError, match=message):
            read(source)
    with pytest.raises(ArchspecError, match=r"no data at `cifar11`.*cifar10"):
        read("cifar11")


def test_downloads_by_name(tmp_path, monkeypatch):
    def fetch(root, train, download):
        assert root.startswith(str(tmp_path)) and download
        return SimpleNamespace(data=COLOURED.transpose(0, 2, 3, 1)[: 6 if train else 3], classes=["a", "b", "c"],
                               targets=CLASSES[: 6 if train else 3].tolist())  # fmt: skip

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torchvision.datasets, "CIFAR10", fetch)
    monkeypatch.setattr(torchvision.datasets, "FashionMNIST", offline)
    dataset = read("CIFAR-10")
    assert (dataset.source, dataset.classes, len(dataset.splits["test"])) == ("cifar10", ("a", "b", "c"), 3)
    assert numpy.array_equal(pixels(dataset.splits["train"]), COLOURED)
    with pytest.raises(ArchspecError, match=r"cannot download fashion-mnist \(no route\)"):
        read("fashion-mnist")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (
            "bus car train/steam train/diesel",
            "ambiguous: it could be a split with the classes diesel, steam, or a class",
        ),
        ("train test", "test, train in .* cannot be classes"),
        ("TrainSet ValidationSet", "cannot be classes"),
        ("train2017 val2017 test2017", "cannot be classes"),
        ("seg_train seg_test", "cannot be classes"),
        ("train_images testimages", "cannot be classes"),
        ("train/images test/images", "cannot be classes"),
        ("images/train images/val", "cannot be classes"),
        ("cat dog test1", "test1 in .* cannot be classes"),
        ("cat dog unlabeled", "cannot be classes"),
        ("trn tst", "cannot be classes"),
        ("train inference", "cannot be classes"),
        ("train train_masks", "cannot be classes"),
        ("fold0/a fold0/b fold1/a fold1/b", "cannot be classes"),
        ("JPEGImages SegmentationClass", "paired with masks"),
        ("img label", "paired with masks"),
        ("input output", "paired with targets"),
        ("images masks", "paired with masks, but the network gives 3 values"),
        ("train/images train/labels", "paired with masks"),
        ("cat/train cat/test dog", "is a split, but .* is in none"),
    ],
)
def test_splits_and_roles_are_never_classes(tmp_path, folders, message):
    for folder in folders.split():
        save(tmp_path / folder / "1.png", noise(8, 8))
    with pytest.raises(ArchspecError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    ("folders", "classes", "splits"),
    [
        ("mask no_mask", "mask no_mask", "train"),
        ("mask_images plain_images", "mask_images plain_images", "train"),
        ("fold fault", "fault fold", "train"),
        ("clean noisy", "clean noisy", "train"),
        ("valid invalid", "invalid valid", "train"),
        ("test_tube beaker", "beaker test_tube", "train"),
        ("a/train a/test b/train b/test", "a b", "train test"),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred", "a b", "train test"),
        ("images/a images/b", "a b", "train"),
        ("train/images/a train/images/b val/images/a", "a b", "train validation"),
        ("train/a train/b test", "a b", "train"),
    ],
)
def test_layouts_of_class_folders(tmp_path, folders, classes, splits):
    for folder in folders.split():
        save(tmp_path / folder / "1.png", noise(8, 8))
    dataset = read(tmp_path)
    assert (list(dataset.classes), list(dataset.splits)) == (classes.split(), splits.split())


def test_every_damaged_file_is_named(tmp_path):
    write_folders(tmp_path / "train"), write_folders(tmp_path / "test")
    for name in ("train/low/x.jpg", "train/high/y.jpg", "test/low/z.jpg"):
        path = save(tmp_path / name, noise(64, 64))
        path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ArchspecError, match=r"(?s)3 samples.*y\.jpg.*x\.jpg.*z\.jpg"):
        read(tmp_path)


def test_links_that_lead_in_a_circle_end(tmp_path):
    write_folders(tmp_path, ("a", "b"), 4)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert len(read(tmp_path).splits["train"]) == 4
