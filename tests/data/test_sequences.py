"""Signals of unequal length, ids, and tables that hold the inputs themselves."""

import numpy
import pytest
import torch
from PIL import Image
from scipy.io import wavfile

import archspec
from archspec.data.tiles import by_windows
from archspec.diagnostics import ArchspecError
from tests.data.support import (
    augmented,
    described,
    everything,
    loader,
    network,
    noise,
    npz,
    predicted,
    read,
    save,
    scored,
)

TEXT = network((4,), "embedding: {count: 300, out: 2, padding: 7}, flatten, linear: 2")
BOTH = "concat: [{from: image, flatten: }, {from: facts, %s}], linear: 2"


@pytest.fixture
def sounds(tmp_path):
    for name, length in (("a", 3), ("b", 4), ("c", 9)):
        (tmp_path / name).mkdir()
        wavfile.write(tmp_path / name / "1.wav", 8000, numpy.arange(1, length + 1, dtype="f4"))
    return tmp_path


@pytest.mark.parametrize(("crop", "longer"), [("start", [1, 2, 3, 4]), ("centre", [3, 4, 5, 6])])
def test_signals_are_padded_with_the_mean_and_cropped_as_the_recipe_says(sounds, crop, longer):
    graph = network((1, 4))
    trained = described(sounds, graph, signal_crop=crop)
    steps, values = trained[1], [1, 2, 3, 1, 2, 3, 4, *longer]
    assert (steps.mean[0], steps.std[0]) == pytest.approx((numpy.mean(values), numpy.std(values)))
    for inputs in (scored(sounds, graph, trained).inputs[0], predicted(sounds, graph, steps)[0]):
        expected = [[1, 2, 3, steps.mean[0]], [1, 2, 3, 4], longer]
        assert numpy.allclose(inputs[:, 0] * steps.std[0] + steps.mean[0], expected, atol=1e-5)


def test_training_takes_any_window_and_scoring_takes_all(sounds):
    graph = network((1, 4))
    assert {augmented(sounds, graph, seed).inputs[0][2, 0, 0].item() for seed in range(60)} == {1, 2, 3, 4, 5, 6}
    batches = list(loader(sounds, graph).in_order(8))
    assert [batch.inputs[0].shape for batch in batches] == [(2, 1, 4), (1, 1, 9)]
    assert by_windows(lambda signal: signal[:, :, 0], batches[1].inputs, [(1, 4)]).item() == pytest.approx(
        (1 + 3 + 6) / 3
    )


def test_ids_are_never_scaled(tmp_path):
    ids = numpy.array([[0, 1, 255, 299], [5, 5, 2, 1]])
    for source in (npz(tmp_path, x=ids.astype("f4"), y=[0, 1]), [(ids[0], 0), (torch.tensor([*ids[1], 9]), 1)]):
        trained = described(source, TEXT)
        given = scored(source, TEXT, trained).inputs[0]
        assert given.dtype == torch.int64 and numpy.array_equal(given, ids)
    assert predicted([[1, 2], [1, 2, 3, 4, 5]], TEXT, trained[1])[0].tolist() == [[1, 2, 7, 7], [1, 2, 3, 4]]
    assert (
        predicted(ids.astype("u2"), TEXT, archspec.Preprocessing(mean=[9] * 4, std=[2] * 4))[0].tolist() == ids.tolist()
    )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(300, "the id 300, and the embedding takes 0 to 299"), (-1, "the id -1"), (1.5, "whole numbers")],
)
def test_an_id_out_of_range_names_its_sample(tmp_path, wrong, message):
    ids = numpy.array([[0, 1, 2, 3], [1, wrong, 2, 3]])
    with pytest.raises(ArchspecError, match=f"`x`, sample 1: .*{message}"):
        read(npz(tmp_path, x=ids, y=[0, 1]), TEXT)
    with pytest.raises(ArchspecError, match=f"sample 1: .*{message}"):
        predicted(ids, TEXT, archspec.Preprocessing(mean=[0] * 4, std=[1] * 4))
    (tmp_path / "a.csv").write_text(f"a,b,c,d,label\n0,1,2,3,x\n1,{wrong},2,3,y")
    with pytest.raises(ArchspecError, match=rf"a\.csv:3: .*{message}"):
        read(tmp_path / "a.csv", TEXT)


SIGNALS = numpy.arange(16).reshape(4, 4) + 0.5


def rows(pattern, header=""):
    return header + "\n".join(
        pattern.format(",".join(map(str, row)), at % 2, "ab"[at % 2], at) for at, row in enumerate(SIGNALS)
    )


@pytest.mark.parametrize(
    "text",
    [
        rows("{0},{1}"),
        rows("{1},{0}"),
        rows("{1}.0e+00,{0}"),
        rows("{0},{2}"),
        rows("{1},{0}", "label,t0,t1,t2,t3\n"),
        rows("{3},{0},{2}", "id,1,2,3,4,label\n"),
        rows("{0},{1}", "0,1,2,3,4\n"),
        rows("r{3},7{3},{0},{1}", "record,patient_id,s1,s2,s3,s4,class\n"),
    ],
)
@pytest.mark.parametrize("shape", [(1, 4), (2, 2)])
def test_a_signal_in_each_row(tmp_path, text, shape):
    (path := tmp_path / "signals.csv").write_text(text)
    graph = network(shape, "flatten, linear: 2")
    for source in (path, tmp_path):
        inputs, labels = everything(source, graph)
        assert numpy.array_equal(inputs, SIGNALS.reshape(4, *shape)) and labels.tolist() == [0, 1, 0, 1]
    trained = described(path, graph)
    expected = scored(path, graph, trained).inputs[0]
    assert torch.equal(predicted(path, graph, trained[1])[0], expected)
    path.write_text(rows("{0}"))
    assert torch.equal(predicted(path, graph, trained[1])[0], expected)


def test_rows_of_unequal_length(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,1.5,2.5\nb,1,2,3,4,5.5\na,3,2,1.5")
    assert everything(path, network((1, 3)), signal_crop="start")[0][:, 0].tolist() == [
        [1.5, 2.5, 0],
        [1, 2, 3],
        [3, 2, 1.5],
    ]
    path.write_text("a,1,2,3\nb,2,3,4,5\na,9,8,7,6,5")
    assert everything(path, TEXT)[0].tolist() == [[1, 2, 3, 7], [2, 3, 4, 5], [9, 8, 7, 6]]


def test_labels_at_either_end_of_a_row_are_asked_about(tmp_path):
    (path := tmp_path / "a.csv").write_text(rows("{1},{0},{1}"))
    with pytest.raises(ArchspecError, match="target_columns"):
        read(path, network((1, 5)))
    assert everything(path, network((1, 5)), target_columns="column 1")[0][1, 0, -1] == 1


@pytest.fixture
def patients(tmp_path):
    for index in range(3):
        save(tmp_path / f"{index}.png", noise(8, 8, seed=index))
    (tmp_path / "a.csv").write_text(
        "file,age,sex,site,label\n0.png,30,f,arm,ill\n1.png,40,m,leg,well\n2.png,50,f,ear,ill"
    )
    return tmp_path / "a.csv"


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("{image: [1, 8, 8], facts: [6]}", [[30, 1, 0, 1, 0, 0], [40, 0, 1, 0, 0, 1], [50, 1, 0, 0, 1, 0]]),
        ("{facts: [5], image: [1, 8, 8]}", [[30, 0, 1, 0, 0], [40, 1, 0, 0, 1], [50, 0, 0, 1, 0]]),
    ],
)
def test_categories_beside_an_image(patients, inputs, expected):
    graph, at = network(inputs, BOTH % "identity: "), int(inputs.startswith("{image"))
    batch = augmented(patients, graph, flip=True, crop_area=0.5)
    assert batch.inputs[at].tolist() == expected and batch.targets.tolist() == [0, 1, 0]
    trained = described(patients, graph)
    row = scored(patients, graph, trained).inputs[at][1]
    (later := patients.with_name("b.csv")).write_text("Site,file,remark,sex,age\nleg,1.png,new,m,40")
    assert torch.equal(predicted(later, graph, trained[1])[at][0], row)
    later.write_text("site,file,sex,age,label\nleg,1.png,m,40,well\nleg,2.png,m,40,well")
    assert torch.equal(scored(later, graph, trained).inputs[at][0], row)
    later.write_text("site,file,sex,age\nleg,1.png,m,40\neye,2.png,m,40")
    with pytest.raises(ArchspecError, match=r"b\.csv:3: `eye` is no category of the column `site`"):
        predicted(later, graph, trained[1])
    later.write_text("site,file,age\nleg,1.png,40")
    with pytest.raises(ArchspecError, match="has no column `sex`"):
        predicted(later, graph, trained[1])


def test_categories_as_ids_and_a_vector_of_the_wrong_size(patients):
    embedded = "[{from: kinds, embedding: {count: 5, out: 2}}, flatten]"
    layers = f"concat: [{{from: image, flatten: }}, {{from: age, identity: }}, {embedded}], linear: 2"
    [batch] = loader(patients, network("{image: [1, 8, 8], age: [1], kinds: [2]}", layers)).in_order(3)
    assert batch.inputs[1].tolist() == [[30], [40], [50]] and batch.inputs[2].tolist() == [[0, 2], [1, 4], [0, 3]]
    with pytest.raises(
        ArchspecError, match=r"make 6 numbers, with one for each category \(`sex` has 2, `site` has 3\)"
    ):
        read(patients, network("{image: [1, 8, 8], facts: [3]}", BOTH % "identity: "))


@pytest.mark.parametrize(
    "text", ["file\n0.png\n2.png", "0.png\n2.png", "id,label\n0,a\n2,b", "file,mask\n0.png,1.png\n2.png,1.png"]
)
def test_predict_reads_a_table_of_files(patients, text):
    (table := patients.with_name("b.csv")).write_text(text)
    steps = archspec.Preprocessing(mean=[0], std=[1], size=(8, 8))
    expected = predicted([patients.with_name(f"{index}.png") for index in (0, 2)], network(), steps)[0]
    assert torch.equal(predicted(table, network(), steps)[0], expected)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("a,b,price", "b,a\n2,1\n5,3"),
        ("a,b,price", "1,2\n3,5"),
        ("a,b,price", "price;a;b\n;1;2\n;3;5"),
        ("", "1,2,9\n3,5,9"),
        ("", "1,2\n3,5"),
    ],
)
def test_predict_reads_a_table_of_vectors(tmp_path, first, later):
    graph = network((2,), "linear: 1")
    (path := tmp_path / "a.csv").write_text(f"{first}\n1,2,0.5\n3,5,1.5")
    _, steps = described(path, graph)
    path.write_text(later)
    assert predicted(path, graph, steps)[0].tolist() == [[-1, -1], [1, 1]]


def test_beside_categories_the_target_is_never_guessed(patients):
    graph = network("{image: [1, 8, 8], facts: [4]}", BOTH % "identity: ")
    patients.write_text("file,price,sex,site\n0.png,1.5,f,arm\n1.png,2,m,leg\n2.png,3,f,ear")
    assert read(patients, network("{image: [1, 8, 8], facts: [5]}", BOTH % "identity: ")).classes == ("price",)
    patients.write_text("file,age,site,price\n0.png,30,arm,1.5\n1.png,40,leg,2\n2.png,50,ear,3")
    with pytest.raises(ArchspecError, match="target_columns"):
        read(patients, graph)
    patients.write_text("file,age,site,label\n0.png,30,arm,a\n1.png,40,leg,b\n2.png,50,Arm,a")
    with pytest.raises(ArchspecError, match="differ only in case"):
        read(patients, graph)


def test_an_image_for_a_signal_network_is_called_one(sounds, tmp_path):
    graph = network((1, 4))
    steps = described(sounds, graph)[1]
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")
    with pytest.raises(ArchspecError, match="it is an image, and the network takes 1x4 values"):
        predicted(tmp_path / "photo.png", graph, steps)
