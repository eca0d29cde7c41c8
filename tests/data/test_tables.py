"""CSV files as spreadsheets save them."""

import numpy
import pytest

from archspec.data.splits import choose_samples, divide
from archspec.diagnostics import ArchspecError
from archspec.recipe import Recipe
from tests.data.support import dense, everything, network, noise, read, save

ONE = network(layers="flatten, linear: 1")
CLEAN = "file,label\nimages/001.png,café\nimages/002.png,dog\nimages/003.png,café\n"


@pytest.fixture
def table(tmp_path):
    for index in (1, 2, 3):
        save(tmp_path / "images" / f"00{index}.png", noise(8, 8, seed=index))

    def write(text, encoding="utf-8", name="labels.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def summary(dataset, split="train"):
    samples = dataset.splits[split]
    return [path.stem for path in samples.inputs[0].source], dataset.classes, samples.target.table.tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace("/", "\\"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", " ; "), "utf-8"),
        ("My pets,\nExported,2024-01-05\n,\n" + CLEAN.replace("\n", ",,\n") + ",,\nChecked by hand\n", "utf-8"),
        (CLEAN.split("\n", 1)[1], "utf-8"),
        (CLEAN.replace("\n", "\n(path),(name)\n", 1), "utf-8"),
        (CLEAN.replace("images/", "C:\\Users\\me\\pets\\"), "utf-8"),
        (CLEAN.replace("images/", "").replace("é", "e\u0301", 1), "utf-8"),
        (",id,breed\n3,1,café\n1,2,dog\n2,3,café\n", "utf-8"),
        ("id,dog\n1,café\n2,dog\n3,café\n", "utf-8"),
        ("id,breed\n1,café\n2,dog\n3,café\n", "utf-8"),
        (',Label,Width,Image\n0,café,8,"001.png"\n1,dog,8,002.PNG\n2,café,8,003.png\n', "utf-8"),
    ],
)
def test_every_spelling_gives_the_same(table, text, encoding):
    path = table(text, encoding)
    for source in (path, path.parent):
        assert summary(read(source)) == (["001", "002", "003"], ("café", "dog"), [0, 1, 0])


@pytest.mark.parametrize(
    "rows",
    [
        "001.png,1234.5\n002.png,-0.25\n003.png,2e3",
        "001.png;1234,5\n002.png;-0,25\n003.png;2000",
        "001.png;1.234,50\n002.png;−0,25\n003.png;2.000,00",
        '001.png,"1,234.50"\n002.png,-.25\n003.png,"2,000.00"',
    ],
)
def test_numbers(table, rows):
    dataset = read(table(f"file{rows[7]}age\n{rows}"), ONE)
    assert (dataset.task, *summary(dataset)[1:]) == ("regression", ("age",), [[1234.5], [-0.25], [2000]])


@pytest.mark.parametrize(
    "text",
    [
        "file,tags\n001.png,sea;sun\n002.png,sea\n003.png,",
        'file,tags\n001.png,"sun, sea"\n002.png,sea\n003.png,',
        "file,tags\n001.png,\"['sea', 'sun']\"\n002.png,['sea']\n003.png,[]",
        "file,sea,sun\n001.png,1,1\n002.png,1,0\n003.png,0,0",
        "file;sea;sun\n001.png;TRUE;TRUE\n002.png;TRUE;FALSE\n003.png;FALSE;FALSE",
    ],
)
def test_several_labels(table, text):
    dataset = read(table(text))
    assert (dataset.task, *summary(dataset)[1:]) == ("multilabel", ("sea", "sun"), [[1, 1], [1, 0], [0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("001", "007").replace("003", "009"), r"(?s)csv:2: `images/007.png` is no file.*csv:4"),
        ("id,label\n007,a\n002,b\n003,a", "csv:2: `007` is no file"),
        (CLEAN.replace("dog", ""), "csv:3: an empty cell is no label"),
        (CLEAN.replace("dog", "#N/A"), "csv:3: `#N/A` is no label"),
        (CLEAN.replace("dog", "Café"), "csv:3: .* differ only in case"),
        (CLEAN + "images/001.png,dog", "csv:5: `images/001.png` is also on line 2"),
        ("file,age\n001.png,1.5\n002.png,n/a\n003.png,2", "csv:3: `n/a` in column 2 is not a plain number"),
        ("file,age\n001.png,10%\n002.png,20%\n003.png,5%", "`10%` in column 2 is not a plain number"),
        ('file,age\n001.png,"1,234"\n002.png,7\n003.png,2', "csv:2: `1,234` could be 1234 or 1.234"),
        ("file,age\n001.png,1,5\n002.png,7\n003.png,2,25", "csv:2 has more cells than the header"),
        ("file,owner,breed\n001.png,a,b\n002.png,c,d", "name them in the recipe's `target_columns`"),
        ("file,tags\n001.png,sea sun\n002.png,sea\n003.png,sun", "one class or several labels"),
        ("file,label,split\n001.png,a,train\n002.png,b,tset", "csv:3: `tset` is not train"),
        ("name,label\nx,a\ny,b", "no column that names files"),
        ("", "no column that names files"),
    ],
)
def test_mistakes_name_their_line(table, text, message):
    with pytest.raises(ArchspecError, match=message):
        read(table(text))


def test_another_encoding_is_named(table):
    with pytest.raises(ArchspecError, match='csv:2 is not UTF-8 text; save the file as "CSV UTF-8"'):
        read(table(CLEAN, "cp1252"))


def test_columns_can_be_chosen_and_give_the_splits(table):
    path = table("file,owner,x,y,set\n001.png,a,1.5,2,train\n002.png,b,3,4,Val\n003.png,c,5,6,train")
    dataset = read(path, target_columns="y, x")
    assert summary(dataset) == (["001", "003"], ("y", "x"), [[2, 1.5], [6, 5]])
    assert summary(dataset.with_classes(("x", "y")), "validation")[2] == [[3, 4]]


def test_split_folders_take_their_labels_from_the_table(tmp_path):
    for name in ("train/1.png", "train/2.png", "test/1.png", "test/3.png"):
        save(tmp_path / name, noise(8, 8))
    (tmp_path / "train.csv").write_text("id,label\n1,3\n2,5\n")
    (tmp_path / "test.csv").write_text("id\n1\n3\n")
    (tmp_path / "sample_submission.csv").write_text("id,label\n1,0\n3,0\n")
    dataset = read(tmp_path)
    assert (dataset.classes, list(dataset.splits)) == (("3", "5"), ["train"])
    assert list(dataset.splits["train"].inputs[0].source) == [
        tmp_path / "train" / "1.png",
        tmp_path / "train" / "2.png",
    ]
    (tmp_path / "val.csv").write_text("id,label\n1,3\n3,5\n")
    with pytest.raises(ArchspecError, match="csv:3: `3` is no file"):
        read(tmp_path)
    (tmp_path / "val.csv").unlink()
    (tmp_path / "test.csv").write_text("label,id\n5,1\n3,3\n")
    assert summary(read(tmp_path), "test") == (["1", "3"], ("3", "5"), [1, 0])
    assert read(tmp_path).splits["test"].inputs[0].source[0] == tmp_path / "test" / "1.png"


def test_a_table_of_masks_or_of_vectors(table, tmp_path):
    save(tmp_path / "m.png", mask := noise(8, 8, below=3))
    assert numpy.array_equal(everything(table("mask,image\nm.png,images/002.png"), dense())[1][0], mask)
    inputs, labels = everything(table("Id,length,width,kind\n1,5.1,3.5,a\n2,4,3,b"), network((2,), "linear: 2"))
    assert numpy.allclose(inputs, [[5.1, 3.5], [4, 3]]) and labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nabc,dog\n002,dog\n003,cat", "csv:2: `abc` is no file"),
        ("a7,dog\n002,dog\n003,cat", "csv:1: `a7` is no file"),
        ("id,label\nimg7,bird\n002,dog\n003,cat", "csv:2: `img7` is no file"),
        ("file,age\n,4.5\n002.png,1\n003.png,2", "csv:2: `` is no file"),
        ("file,age\n001.heic,4.5\n002.png,1\n003.png,2", "csv:2: `001.heic` is no file"),
        ("file,x,y,patient_id\n001.png,1.5,2,70\n002.png,3,4,71", "name them in the recipe's `target_columns`"),
        ("file,age,fold\n001.png,1.5,0\n002.png,3,1", "name them in the recipe's `target_columns`"),
    ],
)
def test_no_row_is_dropped_and_no_bookkeeping_is_learnt(table, text, message):
    with pytest.raises(ArchspecError, match=message):
        read(table(text))


def test_amounts_with_units_are_no_classes(tmp_path):
    rows = [f"{save(tmp_path / f'{at}.png', noise(8, 8)).name},{at}.5 kg" for at in range(21)]
    (tmp_path / "a.csv").write_text("\n".join(["file,weight", *rows]))
    with pytest.raises(ArchspecError, match="write amounts as plain numbers"):
        read(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,label\n5,3,a\n4,2,b",
        ",0,1,2\n0,5,3,7\n1,4,2,8",
        "kind,length,width\na,5,3\nb,4,2",
        "length,width,kind,Notes\n5,3,a,\n4,2,b\0,ask again",
    ],
)
def test_tables_of_vectors(table, text):
    inputs, labels = everything(table(text), network((2,), "linear: 2"))
    assert (inputs.tolist(), labels.tolist()) == ([[5, 3], [4, 2]], [0, 1])


@pytest.mark.parametrize("row", ["n/a,3,c", "NaN,NaN,a", "(5),3-,c"])
def test_a_mistyped_first_row_is_no_header(table, row):
    with pytest.raises(ArchspecError, match=r"csv:2: .* is not a plain number"):
        read(table(f"length,width,kind\n{row}\n4,2,b\n1,2,a"), network((2,), "linear: 2"))


def test_each_split_may_hold_its_own_table(tmp_path):
    for split, label in (("train", "a"), ("valid", "b")):
        save(tmp_path / split / "1.png", noise(8, 8))
        (tmp_path / split / "metadata.csv").write_text(f"file_name,label\n1.png,{label}")
    held = read(tmp_path).splits["validation"]
    assert (list(held.inputs[0].source), held.groups.tolist()) == ([tmp_path / "valid" / "1.png"], [1])


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("labels.csv", "file,x,y\n1.png,1.5,2\n2.png,3,4\n3.png,5,6", ("x", "y")),
        ("list.csv", "file,folder,label\n1.png,a,cat\n2.png,a,dog\n3.png,b,dog", ("cat", "dog")),
        ("labels.csv", "file,label\n3.png,0\n2.png,1\n1.png,1", ("a", "b")),
        ("list.csv", "file,kind,author\n1.png,A,me\n2.png,A,you\n3.png,B,me", ("a", "b")),
        ("list.csv", "file,author\n1.png,me\n2.png,you\n3.png,me", None),
        ("list.csv", "file,x,y\n1.png,1.5,2\n2.png,3,4\n3.png,5,6", None),
    ],
)
def test_a_table_beside_folders_that_could_be_classes(tmp_path, name, text, classes):
    for file in ("a/1.png", "a/2.png", "b/3.png"):
        save(tmp_path / file, noise(8, 8))
    (tmp_path / name).write_text(text)
    if classes is None:
        with pytest.raises(ArchspecError, match=r"ambiguous: the targets could be in .*list\.csv, or be the folders a"):
            read(tmp_path)
    assert read(tmp_path, task="auto" if classes else "classification").classes == (classes or ("a", "b"))


def test_a_run_is_not_scored_on_columns_in_another_order(table):
    graph = network((2,), "linear: 1")
    record = divide(read(table("a,b,y\n1,2,0.5\n3,4,1.5"), graph), Recipe()).record
    assert len(choose_samples(read(table("A,B,y\n5,6,0.5"), graph), record=record)[1]) == 1
    with pytest.raises(ArchspecError, match="must have the run's columns, in order: a, b"):
        choose_samples(read(table("b,a,y\n6,5,0.5"), graph), record=record)


def numbered(folder, title, cells):
    for row in range(len(cells)):
        save(folder / f"{row}.png", noise(8, 8, seed=row))
    (folder / "t.csv").write_text(f"file,{title}\n" + "".join(f"{row}.png,{cell}\n" for row, cell in enumerate(cells)))
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("title", "values", "asks"),
    [
        ("price", [100, 250, 900], True),
        ("angle", range(30), True),
        ("label", range(18, 48), True),
        ("class_id", range(30), False),
        ("digit", range(10), False),
        ("label", [3, 7, 40], False),
    ],
)
def test_amounts_are_no_classes_for_a_network_of_many(tmp_path, title, values, asks):
    path, wide = numbered(tmp_path, title, list(values)), network(layers="flatten, linear: 1000")
    if asks:
        with pytest.raises(ArchspecError, match="could be classes or amounts"):
            read(path, wide)
    else:
        assert read(path, wide).task == "classification"


def test_words_that_are_classes_alone_and_together_may_be_labels(tmp_path):
    with pytest.raises(ArchspecError, match="one class or several labels"):
        read(numbered(tmp_path, "genre", ["war", "love", "crime", "war love", "love crime"]))
    assert read(numbered(tmp_path, "kind", ["dog", "hot dog", "hot pot", "pot"])).task == "classification"


def test_a_label_without_a_column_is_unknown_but_one_never_listed_is_absent(tmp_path):
    labels = ("sea", "sky", "sun")
    with pytest.raises(ArchspecError, match="lacks `sky`"):
        read(numbered(tmp_path, "sea,sun", ["1,1", "0,1"])).with_classes(labels)
    listed = read(numbered(tmp_path, "tags", ["sea;sun", "sun"])).with_classes(labels)
    assert listed.splits["train"].target.table.tolist() == [[1, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize(("header", "target"), [("y,a,b", "y"), ("x,y,height", "height")])
def test_y_is_the_target_of_vectors_unless_it_is_a_coordinate(tmp_path, header, target):
    (tmp_path / "t.csv").write_text(f"{header}\n0.5,1.5,2.5\n3.5,4.5,5.5\n")
    assert read(tmp_path / "t.csv", network((2,), "linear: 1")).classes == (target,)


@pytest.mark.parametrize("missing", ["dogs/0.png", "data/dogs/0.png", "/home/me/dogs/0.png", "C:\\pets\\dogs\\0.png"])
def test_a_file_of_another_folder_is_not_taken(tmp_path, missing):
    save(tmp_path / "cats" / "0.png", noise(8, 8)), save(tmp_path / "birds" / "1.png", noise(8, 8))
    (tmp_path / "a.csv").write_text(f"file,label\npets/cats/0.png,cat\nbirds/1.png,bird\n{missing},dog")
    with pytest.raises(ArchspecError, match=r"\A[^\n]*csv:4: .* is no file"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("title", "cells", "task", "classes"),
    [
        ("labels", ['"1,2"', "3", '"2,3"'], "multilabel", "1 2 3"),
        ("genres", ['"1,2"', "3", "4", "5"], "multilabel", "1 2 3 4 5"),
        ("label", ["01", "1", "2"], "classification", "01 1 2"),
        ("label", ["1.1", "1.10", "2.1"], "classification", "1.1 1.10 2.1"),
        ("target", range(100, 1500, 100), "regression", "target"),
        ("region", ["NA", "EU", "-"], "classification", "- EU NA"),
    ],
)
def test_a_column_with_two_readings_asks_for_the_task(tmp_path, title, cells, task, classes):
    path = numbered(tmp_path, title, list(cells))
    with pytest.raises(ArchspecError, match=r"the recipe's `task`"):
        read(path, network(layers="flatten, linear: 1000"))
    assert read(path, task=task).classes == tuple(classes.split())


def test_lists_of_numbers_are_labels_and_gases_are_no_row_numbers(tmp_path):
    assert read(numbered(tmp_path, "labels", ["1;2", "3", "4", "5"])).task == "multilabel"
    assert read(numbered(tmp_path, "NO2,CO,O3", ["1,2.5,3", "2,4,5"])).classes == ("NO2", "CO", "O3")
    assert read(numbered(tmp_path, "NO,CO", ["17,2.5", "40,4"])).classes == ("NO", "CO")
    assert read(numbered(tmp_path, "No.,CO", ["1,2.5", "2,4"])).classes == ("CO",)


def test_a_class_folder_with_a_splits_word_in_its_name_is_no_split(tmp_path):
    for name in ("bullet_train/1.png", "test_tube/2.png"):
        save(tmp_path / name, noise(8, 8))
    assert read(tmp_path).classes == ("bullet_train", "test_tube")
    (tmp_path / "a.csv").write_text("file,age\n1.png,1.5\n2.png,2.5")
    assert len(read(tmp_path / "a.csv").splits["train"]) == 2
