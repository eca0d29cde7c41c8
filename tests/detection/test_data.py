"""Boxes as tools save them, and their augmentation, judged by where the painted rectangles are."""

import numpy
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection
from torchvision.transforms import v2

import archspec
from archspec.data.boxes import Boxes
from archspec.data.description import choose_preprocessing
from archspec.data.loader import Loader
from archspec.data.mosaic import Scene, paint_scenes
from archspec.data.reader import read_dataset
from archspec.diagnostics import ArchspecError
from archspec.recipe import Recipe
from tests.detection.support import CLASSES, TINY, coco_content, scene, voc_text, write, yolo_folder, yolo_text

GRAPH = archspec.loads(TINY).graph
SEEDS = {"train": [0, 1, 6], "validation": [2, 3]}  # The scene 6 is empty.


def found(source, **recipe):
    """Each split's images as sorted lists of (class, x1, y1, x2, y2)."""
    dataset = read_dataset(source, GRAPH, Recipe(**recipe))
    return {
        name: sorted(
            [(dataset.classes[label], *box) for label, box in zip(each.labels, each.corners.round(3), strict=True)]
            for each in split.target.boxes
        )
        for name, split in dataset.splits.items()
    }


def expected(seeds, names=CLASSES):
    return sorted([(names[label], *box) for label, *box in scene(seed)[1]] for seed in seeds)


def each_file(root, image, labels, text, words=("train", "val")):
    """Empty scenes get no file of labels."""
    for word, seeds in zip(words, SEEDS.values(), strict=True):
        for seed in seeds:
            write(root / image.format(word, seed), scene(seed)[0])
            if scene(seed)[1]:
                write(root / labels.format(word, seed), text(*scene(seed)))


def each_json(root, image, json, words=("train", "val"), change=lambda content: content):
    """Every split numbers its files from 0, so their names repeat."""
    for word, seeds in zip(words, SEEDS.values(), strict=True):
        scenes = {f"{number}.png": scene(seed) for number, seed in enumerate(seeds)}
        for name, (picture, _) in scenes.items():
            write(root / image.format(word, name), picture)
        write(root / json.format(word), change(coco_content(scenes)))


def roboflow_yolo(root):
    each_file(root, "{}/images/{}.png", "{}/labels/{}.txt", yolo_text, ("train", "valid"))
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    return write(root / "data.yaml", f"{paths}\nnc: 3\nnames: {CLASSES}")


def ultralytics_yolo(root):
    each_file(root, "images/{}/{}.png", "labels/{}/{}.txt", yolo_text)
    names = "names:\r\n  0: red\r\n  1: green\r\n  2: blue"
    write(
        root / "mine.yaml", f"\ufeffpath: C:\\data\\mine\r\ntrain: images/train\r\nval: images/val\r\ntest:\r\n{names}"
    )


def cvat_ultralytics(root):
    each_file(root, "images/{}/{}.png", "labels/{}/{}.txt", yolo_text)
    for word, seeds in zip(("train", "val"), SEEDS.values(), strict=True):
        write(root / f"{word}.txt", "".join(f"data/images/{word}/{seed}.png\n" for seed in seeds))
    write(root / "data.yaml", {"path": ".", "train": "train.txt", "val": "val.txt", "names": CLASSES})


def cvat_darknet(root):
    each_file(root, "obj_{}_data/{}.png", "obj_{}_data/{}.txt", yolo_text, ("Train", "Validation"))
    write(root / "obj.names", "\n".join(CLASSES))


def labelimg_yolo_polygons(root):
    def polygons(image, objects):
        corners = [(label, numpy.divide(box, image.size * 2)) for label, *box in objects]
        return "\n".join(f"{label} {a} {b} {c} {b} {(a + c) / 2} {d}" for label, (a, b, c, d) in corners)

    each_file(root, "{}/{}.png", "{}/{}.txt", polygons)
    write(root / "train/classes.txt", "\n".join(CLASSES) + "\n\n")


def roboflow_coco(root):
    def with_top_category(content):
        below = [each | {"supercategory": "things"} for each in content["categories"]]
        return content | {"categories": [{"id": 0, "name": "things", "supercategory": "none"}, *below]}

    each_json(root, "{}/{}", "{}/_annotations.coco.json", ("train", "valid"), with_top_category)


def cvat_coco_polygons(root):
    def as_polygons(content):
        for entry in content["annotations"]:
            x, y, width, height = entry.pop("bbox")
            entry["segmentation"] = [[x, y, x + width, y, x, y + 1], [x, y + height, x + 1, y, x, y]]
        return content

    each_json(root, "images/{}/{}", "annotations/instances_{}.json", ("Train", "Validation"), as_polygons)


def official_coco(root):
    each_json(root, "{}/{}", "annotations/instances_{}.json", ("train2017", "val2017"))
    write(root / "annotations/person_keypoints_val2017.json", coco_content({"0.png": scene(5)}))


def roboflow_voc(root):
    each_file(root, "{}/{}.png", "{}/{}.xml", voc_text, ("train", "valid"))


def cvat_voc(root):
    each_file(root, "JPEGImages/{1}.png", "Annotations/{1}.xml", voc_text)
    write(root / "SegmentationClass/0.png", scene(5)[0])
    for word, seeds in {"trainval": [0, 1, 2, 3, 6], "val": [2, 3], "red_val": ["0 -1"]}.items():
        write(root / f"ImageSets/Main/{word}.txt", "\n".join(map(str, seeds)))
    write(root / "labelmap.txt", "# label:color_rgb\nbackground:0,0,0::\n" + "".join(f"{c}:1,2,3::\n" for c in CLASSES))


LAYOUTS = [roboflow_yolo, ultralytics_yolo, cvat_ultralytics, cvat_darknet, labelimg_yolo_polygons, roboflow_coco]
LAYOUTS += [cvat_coco_polygons, official_coco, roboflow_voc, cvat_voc]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tools_layout(layout, tmp_path):
    source = layout(tmp_path) or tmp_path
    assert found(source) == {split: expected(seeds) for split, seeds in SEEDS.items()}
    report = archspec.inspect_data(source)
    assert (report["task"], sorted(report["classes"])) == ("detection", sorted(CLASSES))


def test_yolo_without_names_and_one_coco_file(tmp_path):
    each_file(tmp_path / "a", "images/{1}.png", "labels/{1}.txt", yolo_text)
    write(tmp_path / "a/plots/labels.png", scene(5)[0])
    write(tmp_path / "a/yolov8.yaml", "nc: 80")
    labels = tmp_path / "a/labels/0.txt"
    labels.write_text("\n" + labels.read_text(), "utf-8-sig", newline="\r\n")
    assert found(tmp_path / "a") == {"train": expected([0, 1, 2, 3, 6], "012")}
    official_coco(tmp_path / "b")
    assert found(tmp_path / "b/annotations/instances_val2017.json") == {"train": expected([2, 3])}


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation(orientation, tmp_path):
    image, objects = scene(0)
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(tmp_path / "0.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "0.png"))
    masks = [upright.getchannel(label).point(lambda value: value > 200) for label, *_ in objects]
    turned = [(label, *mask.getbbox()) for (label, *_), mask in zip(objects, masks, strict=True)]
    right = {"train": [[(CLASSES[label], *box) for label, *box in turned]]}
    write(tmp_path / "0.xml", voc_text(upright, turned))
    assert found(tmp_path) == right
    write(tmp_path / "0.xml", voc_text(image, objects))  # Where the axes swap, the stated size tells.
    assert found(tmp_path, target_orientation="auto" if orientation > 4 else "stored") == right


@pytest.mark.parametrize(
    ("layout", "file", "before", "after", "message"),
    [
        (roboflow_yolo, "train/labels/1.txt", "\n2 ", "\n3 ", r"1.txt:2: unknown class `3`: .*data.yaml has"),
        (roboflow_yolo, "train/labels/1.txt", "\n2 0", "\n2 1", r"1.txt:2: the box .* is outside .*1.png, of 96x64"),
        (roboflow_yolo, "train/labels/1.txt", "\n2 ", "\n2 0.9 ", r"1.txt:2: a line is a class's number"),
        (roboflow_yolo, "train/labels/1.txt", "\n2 0", "\n2 nan 0.1 0.1 0.1\n2 0", r"1.txt:2: the box"),
        (roboflow_yolo, "data.yaml", "nc: 3", "nc: 4", "has 3 `names`, but says `nc: 4`"),
        (roboflow_yolo, "data.yaml", "../train", "../gone", "for `train`, which does not exist"),
        (
            roboflow_coco,
            "valid/_annotations.coco.json",
            '"category_id": 10',
            '"category_id": 7',
            r"json:30 .*class `7`",
        ),
        (roboflow_coco, "valid/_annotations.coco.json", '"bbox": [\n    ', '"bbox": [\n    -9', r"json:17 .*outside"),
        (roboflow_coco, "valid/_annotations.coco.json", '"width": 96', '"width": 192', "an image of 192x64 pixels"),
        (roboflow_coco, "valid/_annotations.coco.json", "1.png", "9.png", "9.png, which is not under"),
        (roboflow_coco, "valid/_annotations.coco.json", '"images": [', '"images": [,', r"json:2: this is not JSON"),
        (cvat_voc, "Annotations/1.xml", "96</width><height>64", "64</width><height>96", "an image of 64x96 pixels"),
        (cvat_voc, "Annotations/1.xml", "blue", "bleu", r"1.xml:5: unknown class `bleu`"),
        (cvat_voc, "Annotations/1.xml", "<xmax>", "<xmax>1", r"1.xml:4: the box .* is outside"),
        (cvat_voc, "Annotations/1.xml", "<xmin>", "<xmin>9", r"1.xml:4: the box .* negative width"),
        (cvat_voc, "Annotations/1.xml", "</size>", "", r"1.xml:6: this is not XML"),
    ],
)
def test_mistakes_name_their_file_and_line(layout, file, before, after, message, tmp_path):
    layout(tmp_path)
    write(tmp_path / file, (tmp_path / file).read_text().replace(before, after, 1))
    with pytest.raises(ArchspecError, match=message):
        found(tmp_path)


def test_difficult_objects_are_crowds(tmp_path):
    write(tmp_path / "0.png", scene(0)[0])
    write(tmp_path / "0.xml", voc_text(*scene(0)).replace(">0</difficult", ">1</difficult", 1))
    [boxes] = read_dataset(tmp_path, GRAPH).splits["train"].target.boxes
    assert boxes.crowd.tolist() == [True, False]


def test_boxes_and_networks_that_do_not_belong_together(tmp_path):
    roboflow_coco(tmp_path / "boxes")
    with pytest.raises(ArchspecError, match="holds boxes, so the network must end in `detect`"):
        read_dataset(tmp_path / "boxes", archspec.load("lenet5").graph)
    write(tmp_path / "classes/cat/0.png", scene(0)[0])
    with pytest.raises(ArchspecError, match="a detector needs boxes"):
        found(tmp_path / "classes")


class Flipped(torch.utils.data.Dataset):
    classes = CLASSES

    def __len__(self):
        return 8

    def __getitem__(self, index):
        image, objects = scene(index)
        table = torch.tensor(objects).reshape(-1, 5)
        boxes = tv_tensors.BoundingBoxes(table[:, 1:], format="XYXY", canvas_size=(64, 96))
        steps = [v2.ToImage(), v2.RandomVerticalFlip(), v2.ConvertBoundingBoxFormat("CXCYWH")]
        return v2.Compose(steps)(image, {"boxes": boxes.to(torch.float32), "labels": table[:, 0]})


def test_torchvisions_coco_dataset(tmp_path):
    official_coco(tmp_path)
    dataset = CocoDetection(tmp_path / "train2017", tmp_path / "annotations/instances_train2017.json")
    assert found(dataset) == {"train": expected(SEEDS["train"])}


def batches(source, **fields):
    dataset, recipe = read_dataset(source, GRAPH), Recipe(task="detection", color_jitter=0, **fields)
    train = dataset.splits["train"]
    loader = Loader(train, GRAPH, choose_preprocessing(dataset, GRAPH, recipe, None, train)[0])
    return [*loader.training([numpy.arange(8)] * 4, recipe, seed=0), *loader.in_order(8)]


@pytest.mark.parametrize("mosaic", [0, 1])
@pytest.mark.parametrize("kind", ["large files", "JPEGs", "dataset"])
def test_boxes_follow_their_objects(kind, mosaic, tmp_path):
    source = Flipped() if kind == "dataset" else yolo_folder(tmp_path, {"train": 8}, (200, 260))
    if kind == "JPEGs":
        for path in list(tmp_path.rglob("*.png")):
            Image.open(path).save(path.with_suffix(".jpg"), quality=98, subsampling=0)
            path.unlink()
    painted = boxed = both = count = 0
    for batch in batches(source, mosaic=mosaic):
        for image, boxes in zip(batch.inputs[0], batch.targets.samples, strict=True):
            masks = torch.zeros_like(image, dtype=torch.bool)
            for label, (x1, y1, x2, y2) in zip(boxes.labels, boxes.corners.round().astype(int), strict=True):
                masks[label, y1:y2, x1:x2] = True
            colours = image - image.amin(0) > 0.39
            painted, boxed, both = painted + colours.sum(), boxed + masks.sum(), both + (colours & masks).sum()
            count = max(count, len(boxes))
    assert both > 0.96 * boxed
    assert both > 0.94 * painted  # Slivers at the edge lose their box.
    assert (count > 2) == bool(mosaic)


def test_a_scene_that_misses_the_canvas_has_no_boxes():
    boxes = Boxes(numpy.array([[0.0, 0, 8, 8]]), numpy.array([1]), numpy.array([False]), numpy.ones(1), (8, 8))
    white, canvases = torch.ones(3, 8, 8), torch.zeros(20, 3, 8, 8)
    recipe, random = Recipe(random_scale=0.9, random_shift=0.99), numpy.random.default_rng(0)
    shown = [paint_scenes(canvas[None], [[Scene(white, boxes)]], recipe, random)[0] for canvas in canvases]
    counts_on_blank = [len(each) for each, canvas in zip(shown, canvases, strict=True) if not canvas.any()]
    assert set(counts_on_blank) == {0} and any(map(len, shown))
