"""`archspec data` shows how data will be read, with or without a spec."""

import json
import shutil

import numpy
import pytest
import torch
from PIL import Image
from scipy.io import wavfile

import archspec
from tests.data.support import noise, npz, save, write_noise
from tests.support import invoke


def test_classes_sizes_copies_and_damaged_files(tmp_path):
    root = tmp_path / "photos"
    write_noise(root / "train", 20), write_noise(root / "test", 4, start=19)
    shutil.copy(root / "train/a/000.png", root / "train/b/copy.png")
    save(root / "train/a/large.png", noise(12, 16, 3))
    (root / "test/a/bad.png").write_bytes(b"nothing")
    result = invoke("data", root, "--json", "-o", tmp_path / "sheet.png")
    summary = json.loads(result.stdout)
    assert result.returncode == 1 and "bad.png" in summary["damaged"][0]
    assert (summary["task"], summary["reason"]) == ("classification", "the samples are in a folder per class")
    assert [own["train"] + own["validation"] for own in summary["classes"].values()] == [11, 11]
    assert summary["splits"]["test"] == 3 and summary["held_out"]
    own = summary["inputs"]["input"]
    assert (own["sizes"]["commonest"], own["sizes"]["largest"], own["range"]) == ([8, 8], [12, 16], [0, 255])
    assert [(each["splits"], each["targets_differ"]) for each in summary["copies"]] == [
        (["train"], True),
        (["train", "test"], False),
    ]
    text = invoke("data", root, "lenet5").stdout
    assert all(part in text for part in ("1x32x32", "with different targets", "in both train and test", "bad.png"))
    assert Image.open(tmp_path / "sheet.png").width > 1000


def write_masks(root):
    for index in range(4):
        save(root / "images" / f"{index}.png", numpy.full((20, 30, 3), 100 + index, numpy.uint8))
        save(root / "masks" / f"{index}.png", numpy.uint8([[0] * 15 + [255] * 15] * 20))
    return root


def write_sounds(root):
    for index in range(4):
        (root / "ab"[index % 2]).mkdir(exist_ok=True)
        wavfile.write(root / "ab"[index % 2] / f"{index}.wav", 8000, noise(100 + index, seed=index))
    return root


def write_table(root, columns):
    rows = [",".join([*map(str, noise(columns, seed=row) / 7), "ab"[row % 2]]) for row in range(6)]
    (root / "a.csv").write_text("\n".join(rows))
    return root / "a.csv"


LABELS = numpy.arange(6) % 2


@pytest.mark.parametrize(
    ("write", "task", "shape"),
    [
        (write_masks, "segmentation", [3, 20, 30]),
        (write_sounds, "classification", [1, 101]),
        (lambda root: write_table(root, 3), "classification", [3]),
        (lambda root: write_table(root, 100), "classification", [1, 100]),
        (lambda root: npz(root, x=noise(6, 9, 8, 3), y=LABELS + 0.5), "regression", [3, 9, 8]),
        (lambda root: npz(root, x=noise(6, 12, 200) / 3, y=noise(6, 3, below=2)), "multilabel", [12, 200]),
        (lambda root: npz(root, x=noise(6, 8, 9, 10), y=noise(6, 8, 9, 10, below=3)), "segmentation", [1, 8, 9, 10]),
        (lambda root: npz(root, x=noise(6, 8, 8), y=noise(6, 16, 16)), "restoration", [1, 8, 8]),
        (
            lambda root: torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8), torch.arange(6) % 2),
            "classification",
            [3, 8, 8],
        ),
    ],
)
def test_any_data_without_a_spec(tmp_path, write, task, shape):
    report = archspec.inspect_data(write(tmp_path))
    assert (report["task"], report["inputs"]["input"]["shape"], report["problems"]) == (task, shape, [])
    assert task in str(report) and json.dumps(report.summary)
    report.save(tmp_path / "sheet.png")


def test_the_sheet_lays_each_mask_over_its_image_and_replaces_nobodys_file(tmp_path):
    root, sheet = write_masks(tmp_path / "roads"), tmp_path / "sheet.png"
    assert invoke("data", root, "-o", sheet).returncode == invoke("data", root, "-o", sheet).returncode == 0
    left, right = (Image.open(sheet).getpixel((across, 50)) for across in (50, 150))
    assert left[0] == left[1] == left[2] and right[0] > 150 > 100 > right[1]
    with pytest.raises(archspec.ArchspecError, match="not written by archspec"):
        archspec.inspect_data(root).save(root / "images" / "0.png")
