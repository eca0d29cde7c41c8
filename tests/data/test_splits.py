"""No score counts a sample that the weights have learnt."""

import os
import shutil

import numpy
import pytest
from PIL import Image, PngImagePlugin

from archspec.data.reader import read_dataset
from archspec.data.record import DataRecord, Seen
from archspec.data.splits import choose_samples, divide
from archspec.diagnostics import ArchspecError
from archspec.recipe import Recipe
from tests.data.support import network, noise, npz, read, save, write_noise


def names(samples):
    return {samples.inputs[0].source[row].stem for row in samples.rows}


def split(source, graph=None, **options):
    return divide(read(source, graph), Recipe(), **options)


def test_copies_stay_on_one_side_whatever_their_name_or_format(tmp_path):
    comment = PngImagePlugin.PngInfo()
    comment.add_text("Comment", "edited")
    for path in list(write_noise(tmp_path, 60).rglob("*.png")):
        with Image.open(path) as image:
            image.convert("RGB").save(path.with_name(f"{path.stem} - Copy.bmp"))
            image.save(path.with_name(f"{path.stem} (1).png"), pnginfo=comment)
    splits = split(tmp_path).splits
    train, held = ({name[:3] for name in names(splits[each])} for each in ("train", "validation"))
    assert held and not train & held and len(splits["validation"]) == 3 * len(held)


def test_a_side_depends_on_nothing_but_the_content(tmp_path):
    before = split(write_noise(tmp_path / "a", 110)).splits
    after = split(write_noise(tmp_path / "a", 9, start=110), network((3, 16, 16))).splits
    assert all(names(before[each]) <= names(after[each]) for each in before)
    arrays = numpy.stack([noise(8, 8, seed=index) for index in range(110)])[::-1]
    same = split(npz(tmp_path, x=arrays.astype(float), y=numpy.arange(110) // 55)).splits["validation"]
    assert set(same.digests) == set(before["validation"].digests)


def test_every_class_is_on_both_sides(tmp_path):
    data = npz(tmp_path, x=noise(2023, 8, 8), y=numpy.repeat([0, 1, 2, 3], [2000, 20, 2, 1]))
    splits = split(data).splits
    held = splits["validation"].counts()
    assert splits["train"].counts().all() and held[:3].all() and 160 < held[0] < 240
    assert read(data).splits["train"].limited(104).counts().tolist() == [101, 1, 1, 1]


def test_copies_across_splits_are_counted_and_left_out(tmp_path):
    write_noise(tmp_path / "train", 20), write_noise(tmp_path / "val", 10, 17), write_noise(tmp_path / "test", 10, 25)
    division = split(tmp_path)
    assert division.record.samples == {"train": 20, "validation": 7, "test": 8}
    assert "3 of the 10 validation" in division.notes[0] and "2 of the 10 test" in division.notes[1]
    name, samples, _ = choose_samples(read(tmp_path), None, division.record, division.seen)
    assert (name, len(samples)) == ("test", 8)


def test_a_validation_split_that_is_all_copies_is_held_out_anew(tmp_path):
    write_noise(tmp_path / "train", 20), write_noise(tmp_path / "val", 20)
    division = split(tmp_path)
    assert not names(division.splits["train"]) & names(division.splits["validation"])
    assert names(choose_samples(read(tmp_path), seen=division.seen)[1]) == names(division.splits["validation"])


def test_what_the_starting_weights_learnt_never_validates(tmp_path):
    first = split(write_noise(tmp_path, 60))
    second = divide(read(tmp_path), Recipe(validation=0.5), seen=Seen.from_bytes(first.seen.to_bytes()))
    assert names(second.splits["validation"]) == names(first.splits["validation"])


def test_a_run_knows_its_samples_in_moved_and_changed_data(tmp_path):
    division = split(write_noise(tmp_path / "a", 40))
    held = names(division.splits["validation"])
    name, samples, notes = choose_samples(read(tmp_path / "a"), seen=division.seen)
    assert (name, names(samples)) == ("validation", held) and "chose the best epoch" in notes[0]
    write_noise(shutil.move(tmp_path / "a", tmp_path / "b"), 1, start=40)
    name, samples, _ = choose_samples(read(tmp_path / "b"), seen=division.seen)
    assert (name, names(samples)) == ("unseen", held | {"040"})
    assert choose_samples(read(write_noise(tmp_path / "c", 4, 50)), seen=division.seen)[0] == "all"
    for path in (tmp_path / "b").rglob("*.png"):
        if path.stem in held | {"040"}:
            path.unlink()
    with pytest.raises(ArchspecError, match="holds only the samples that the run was trained on"):
        choose_samples(read(tmp_path / "b"), seen=division.seen)


def test_any_change_of_a_file_makes_other_data(tmp_path):
    record = split(write_noise(tmp_path, 100, suffix="bmp")).record
    assert split(tmp_path).record.same_data(record)
    save(tmp_path / "a" / "002.bmp", noise(8, 8, seed=999))
    assert not split(tmp_path).record.same_data(record)


def test_runs_of_format_1_keep_their_split(tmp_path):
    """The figures are those that the version which wrote format 1 gave."""
    dataset = read(npz(tmp_path, x=numpy.arange(40 * 64).reshape(40, 8, 8) % 251, y=numpy.arange(40) % 2))
    record = DataRecord(
        source="", classes=("0", "1"), numbers=(0, 1), fingerprints={"train": "bd44b5b90ee1b89c"}, samples={}
    )
    division = divide(dataset, Recipe(subset=30), earlier=record)
    assert division.record.same_data(record) and division.splits["validation"].rows.tolist() == [0, 23, 34, 35]
    assert choose_samples(dataset, None, record, None, Recipe(subset=30))[1].rows.tolist() == [0, 23, 34, 35]
    new = divide(dataset, Recipe(subset=30))
    assert choose_samples(dataset, None, new.record, new.seen)[0] == "validation"


def test_other_data_gets_the_models_classes(tmp_path):
    dataset = read(write_noise(tmp_path, 4))
    assert dataset.with_classes(("c", "b", "a")).splits["train"].groups.tolist() == [2, 2, 1, 1]
    with pytest.raises(ArchspecError, match="has `b`, which the model lacks"):
        dataset.with_classes(("a", "c"))


def test_a_run_of_format_1_knows_its_files_among_newer_ones(tmp_path):
    earlier = DataRecord(source="", classes=(), numbers=None, fingerprints={}, samples={})
    division = split(write_noise(tmp_path / "a", 20, start=1), earlier=earlier)
    for path in (tmp_path / "a").rglob("*.png"):
        os.utime(path, (0, 0))
    moved = write_noise(shutil.move(tmp_path / "a", tmp_path / "b"), 1)
    name, samples, _ = choose_samples(read(moved), None, division.record, None, Recipe())
    assert (name, names(samples)) == ("unseen", names(division.splits["validation"]) | {"000"})


def test_scoring_leaves_the_training_files_unread(tmp_path):
    write_noise(tmp_path / "train", 4), write_noise(tmp_path / "test", 4, 4)
    (tmp_path / "train" / "a" / "000.png").write_bytes(b"")
    assert list(read_dataset(tmp_path, network(), scoring=True).splits) == ["test"]


def test_training_on_from_a_run_of_format_1_keeps_its_validation_samples(tmp_path):
    earlier = DataRecord(source="", classes=(), numbers=None, fingerprints={}, samples={})
    first = split(write_noise(tmp_path, 60), earlier=earlier)
    second = split(tmp_path, seen=first.seen)
    resumed = split(tmp_path, earlier=second.record, seen=second.seen)
    assert len({frozenset(names(each.splits["validation"])) for each in (first, second, resumed)}) == 1


def test_equal_short_rows_are_not_copies(tmp_path):
    graph, rows = network((3,), "linear: 2"), noise(300, 3, below=3)
    labels = rows.sum(1) % 2
    data = npz(tmp_path, x_train=rows[:200], y_train=labels[:200], x_test=rows[200:], y_test=labels[200:])
    division = split(data, graph)
    sizes = division.record.samples
    assert sizes["test"] == 100 and sizes["train"] + sizes["validation"] == 200 and not division.notes
    seen = Seen.from_bytes(division.seen.to_bytes())
    assert len(choose_samples(read(data, graph), None, division.record, seen)[1]) == 100
    assert len(choose_samples(read(npz(tmp_path, x=rows[200:], y=labels[200:]), graph), seen=seen)[1]) == 100
    shuffled = read(npz(tmp_path, x=rows[::-1][100:], y=labels[::-1][100:]), graph)
    name, samples, _ = choose_samples(shuffled, seen=seen)
    assert (name, len(samples)) == ("validation", sizes["validation"])


def test_equal_rows_of_measurements_are_copies(tmp_path):
    rows = numpy.random.default_rng(0).normal(size=(60, 3))
    data = npz(tmp_path, x_train=rows[:50], y_train=numpy.arange(50) % 2, x_test=rows[45:], y_test=numpy.arange(15) % 2)
    assert split(data, network((3,), "linear: 2")).record.samples["test"] == 10
    splits = split(
        npz(tmp_path, x=rows[:, :2].repeat(5, 0), y=numpy.arange(300) // 150), network((2,), "linear: 2")
    ).splits
    assert not set(splits["train"].rows // 5) & set(splits["validation"].rows // 5)


def test_a_standard_protocol_holds_nothing_out_and_keeps_copies(tmp_path):
    write_noise(tmp_path / "train", 20), write_noise(tmp_path / "test", 10, 17)
    recipe = Recipe(validation=0, copies="keep")
    division = divide(read(tmp_path), recipe)
    assert division.record.samples == {"train": 20, "test": 10} and "3 of the 10" in division.notes[0]
    _, samples, notes = choose_samples(read(tmp_path), None, division.record, division.seen, recipe)
    assert len(samples) == 10 and "kept in the score" in notes[0]
