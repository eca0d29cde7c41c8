"""Samples keep their identity and their meaning, in whatever form they come."""

import nibabel
import numpy
import pytest
import torch
from PIL import Image
from scipy.io import wavfile
from torch.utils.data import TensorDataset
from torchvision import datasets, transforms

import archspec
from archspec.diagnostics import ArchspecError
from tests.data.support import dense, network, noise, read, save, write_noise

CLASSIFIER = "{input: [1, 8, 8], layers: [flatten, linear: 2]}"


def test_pixels_are_the_same_samples_on_any_scale(tmp_path):
    model = archspec.loads(CLASSIFIER).train(write_noise(tmp_path / "data", 40), out=tmp_path / "run", epochs=1)
    as_floats = datasets.ImageFolder(tmp_path / "data", transforms.ToTensor())
    assert model.evaluate(as_floats)["samples"] == model.evaluate()["samples"] < 20
    levels = noise(4, 8, 8).astype(numpy.uint16) * 200
    for row, sample in enumerate(levels):
        save(tmp_path / "deep" / "ab"[row // 2] / f"{row}.png", sample)
    numpy.savez(tmp_path / "deep.npz", x=levels, y=[0, 0, 1, 1])
    files, arrays = (read(tmp_path / name).splits["train"].digests for name in ("deep", "deep.npz"))
    assert files.tolist() == arrays.tolist()


def test_copies_are_known_through_random_transforms(tmp_path):
    for row in range(24):
        save(tmp_path / "ab"[row // 12] / f"{row:02}.png", noise(8, 8, seed=row // 2))
    changing = transforms.Compose([transforms.RandomCrop(8, 2), transforms.RandomHorizontalFlip()])
    digests = read(datasets.ImageFolder(tmp_path, changing)).splits["train"].digests
    assert (digests[::2] == digests[1::2]).all()
    assert len(set(digests)) == 12


def test_samples_made_of_random_numbers_are_no_copies():
    class Made(torch.utils.data.Dataset):
        def __len__(self):
            return 30

        def __getitem__(self, row):
            return torch.randn(4) + row % 3, row % 3

    assert len(set(read(Made(), network((4,), "linear: 3")).splits["train"].digests)) == 30


def test_bytes_are_refused_by_weights_for_normalised_values(tmp_path):
    data = TensorDataset(torch.randn(16, 1, 8, 8), torch.arange(16) % 2)
    model = archspec.loads(CLASSIFIER).train(data, out=tmp_path, epochs=1)
    with pytest.raises(ArchspecError, match="another scale"):
        model.predict(noise(8, 8))


def test_small_pictures_beside_their_originals_are_no_targets(tmp_path):
    for row in range(3):
        save(tmp_path / "high_res" / f"{row}.png", picture := Image.fromarray(noise(16, 16, seed=row)))
        save(tmp_path / "low_res" / f"{row}.png", picture.resize((8, 8)))
    with pytest.raises(ArchspecError, match=r"low_res.0\.png looks like the input of .*high_res"):
        read(tmp_path, dense(out=1, scale=2))


def test_a_sound_is_restored_as_a_sound_at_its_rate(tmp_path):
    for folder, rate in (("inputs", 8000), ("targets", 16000)):
        (tmp_path / folder).mkdir()
        for row in range(4):
            wavfile.write(tmp_path / folder / f"{row}.wav", rate, noise(rate // 200, 2, seed=row).astype("i2") * 99)
    net = archspec.loads("{input: [2, 16], layers: [conv: {out: 2, kernel: 1}, upsample: 2]}")
    model = net.train(tmp_path, out=tmp_path / "run", epochs=1)
    [result] = model.predict(tmp_path / "inputs" / "0.wav", out=tmp_path / "out")
    rate, written = wavfile.read(tmp_path / "out" / "0-restored.wav")
    assert rate == 16000
    numpy.testing.assert_array_equal(written.T, result["output"])
    with pytest.raises(ArchspecError, match="has 16000 Hz, and the weights were trained with 8000 Hz"):
        model.predict(tmp_path / "targets" / "0.wav")


def test_a_scan_needs_the_trained_axes_and_its_mask_lies_on_it(tmp_path):
    for name, affine in (("left", numpy.diag([-2.0, 1, 3, 1])), ("right", numpy.diag([2.0, 1, 3, 1]))):
        for folder, below in (("images", 256), ("masks", 2)):
            (tmp_path / name / folder).mkdir(parents=True)
            for row in range(3):
                scan = nibabel.Nifti1Image(noise(4, 5, 6, seed=row, below=below), affine)
                nibabel.save(scan, tmp_path / name / folder / f"{row}.nii.gz")
    net = archspec.loads("{input: [1, 4, 4, 4], layers: [conv: {out: 2, kernel: 1}]}")
    model = net.train(tmp_path / "left", out=tmp_path / "run", epochs=1)
    [result] = model.predict(tmp_path / "left" / "images" / "0.nii.gz", out=tmp_path / "out")
    written = nibabel.load(tmp_path / "out" / "0-mask.nii.gz")
    numpy.testing.assert_array_equal(written.dataobj, result["mask"])
    numpy.testing.assert_array_equal(written.affine, numpy.diag([-2, 1, 3, 1]))
    with pytest.raises(ArchspecError, match="the axes RAS, and the weights were trained with the axes LAS"):
        model.evaluate(tmp_path / "right")
