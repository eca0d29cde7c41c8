"""A file is decoded once for as long as it is unchanged."""

import os
import time

import numpy
import pytest
import torch
from PIL import Image

from archspec.data import catalogue, index, pipeline
from archspec.diagnostics import ArchspecError
from tests.data.support import augmented, network, noise, read, save, write_noise


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """The names of the files that have been decoded, in a folder of 40 that are old enough for the index."""
    names, decode = [], catalogue.decode
    monkeypatch.setenv("ARCHSPEC_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr(catalogue, "decode", lambda item, *more: names.append(item.name) or decode(item, *more))
    write_noise(tmp_path, 40, suffix="bmp")
    time.sleep(0.03)
    return names


def fingerprint(root):
    return read(root).splits["train"].fingerprint()


def test_only_new_and_changed_files_are_read_again(tmp_path, decoded, monkeypatch):
    first = fingerprint(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert fingerprint(".") == first and len(decoded) == 40
    before = (path := tmp_path / "a" / "002.bmp").stat()
    save(path, noise(8, 8, seed=99))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` leaves it, at the same size.
    write_noise(tmp_path, 1, start=40, suffix="bmp")
    assert fingerprint(tmp_path) != first and sorted(decoded[40:]) == ["002.bmp", "040.bmp"]
    path.write_bytes(b"damaged")
    for _ in range(2):
        with pytest.raises(ArchspecError, match=r"002\.bmp"):
            read(tmp_path)


def test_a_block_is_looked_up_by_file_only_if_it_has_changed(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(index, "_BLOCK", 10)
    first, looked_up, by_file = fingerprint(tmp_path), [], index._Index._by_file

    def noting(self, paths, *more):
        looked_up.extend(paths)
        return by_file(self, paths, *more)

    monkeypatch.setattr(index._Index, "_by_file", noting)
    assert fingerprint(tmp_path) == first and not looked_up
    before = (path := tmp_path / "a" / "002.bmp").stat()
    save(path, noise(8, 8, seed=99))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprint(tmp_path) != first
    assert (len(looked_up), decoded[40:]) == (10, ["002.bmp"])


def test_a_cache_that_cannot_be_used_only_costs_time(tmp_path, decoded, monkeypatch):
    first = fingerprint(tmp_path)
    [database] = index.index_folder().glob("*.sqlite")
    database.write_bytes(b"damaged" * 1000)
    assert [fingerprint(tmp_path) for _ in range(3)] == [first] * 3 and len(decoded) == 3 * 40
    monkeypatch.setenv("ARCHSPEC_CACHE", str(tmp_path / "a" / "000.bmp"))
    assert fingerprint(tmp_path) == first


def test_processes_find_what_threads_do(tmp_path, decoded, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(index, "_LEAST_FOR_PROCESSES", 0)
        patch.setattr(index, "_BLOCK", 20)
        patch.setattr(torch, "get_num_threads", lambda: 2)
        in_processes = fingerprint(tmp_path)
    assert not decoded
    monkeypatch.setenv("ARCHSPEC_CACHE", str(tmp_path / ".other"))
    assert fingerprint(tmp_path) == in_processes and len(decoded) == 40


def test_the_quick_way_to_a_jpeg_gives_pillows_pixels(tmp_path, monkeypatch):
    exif, photo = Image.Exif(), Image.fromarray(noise(6, 8, 3)).resize((40, 30))
    exif[0x0112] = 6
    for name, image, options in [
        ("a", photo, {}),
        ("b", photo.convert("L"), {}),
        ("c", photo.convert("CMYK"), {}),
        ("d", photo, {"exif": exif}),
    ]:
        save(tmp_path / name / "1.jpg", image, **options)
    graph, quick, taken = network((3, 16, 16)), pipeline.read_plain_jpeg, []
    monkeypatch.setattr(pipeline, "read_plain_jpeg", lambda *given: taken.append(quick(*given)) or taken[-1])
    ours = augmented(tmp_path, graph, crop_area=0.3).inputs[0]
    monkeypatch.setattr(pipeline, "read_plain_jpeg", lambda *_: None)
    assert sum(each is not None for each in taken) == 2
    assert numpy.allclose(ours, augmented(tmp_path, graph, crop_area=0.3).inputs[0], atol=1.01 / 255)
