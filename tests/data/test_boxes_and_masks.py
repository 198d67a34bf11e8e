import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import dfonnx
from dfonnx.data.formats.exports import Exported, export_boxes
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.boxes import box_labels
from dfonnx.data.labels.known_classes import COCO_80, COCO_91
from dfonnx.data.labels.masks import mask_labels
from dfonnx.data.loading import load_data
from dfonnx.errors import DataError

NOISE = np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)
BNDBOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>8</ymax></bndbox>"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(name)
        else:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def halves(left, right):
    return np.array([[left] * 20 + [right] * 20] * 20, np.uint8)


def coco(**changes):
    annotation = {"id": 7, "image_id": 1, "category_id": 10, "bbox": [1, 2, 3, 4], "iscrowd": 1} | changes
    images = [{"id": id, "file_name": f"{name}.jpg"} for id, name in enumerate("abz", 1)]
    categories = [{"id": 10, "name": "Sofa"}, {"id": 2, "name": "cat"}]
    return json.dumps({"images": images, "annotations": [annotation], "categories": categories})


def test_coco_keeps_crowds_and_tells_empty_from_unlabelled():
    write({f"val2017/{name}.jpg": NOISE for name in "abc"} | {"annotations/instances_val2017.json": coco()})
    path = Path("annotations/instances_val2017.json")
    assert load_data(path).ids == ["a.jpg", "b.jpg"]
    data = load_data("val2017", path)
    labels, _ = box_labels(data, COCO_91, 5)
    first = labels.values[0]
    assert (first.boxes.tolist(), first.classes.tolist(), first.crowd.tolist()) == ([[1, 2, 4, 6]], [63], [True])
    assert (labels.known.tolist(), data.missing) == ([True, True, False], ["z.jpg"])
    assert box_labels(data, [], 1)[1] == ["", "cat", "Sofa"]


@pytest.mark.parametrize(
    ("class_map", "classes", "unmatched"), [(None, [], ["Sofa"]), ("sofa,seat", [1], []), ("sofa,ignore", [], [])]
)
def test_class_map(class_map, classes, unmatched):
    write({"a.jpg": NOISE, "c.json": coco(), "map.csv": class_map or ""})
    labels, _ = box_labels(load_data("c.json", class_map=class_map and Path("map.csv")), ["cat", "seat"], 0)
    assert (labels.values[0].classes.tolist(), labels.unmatched) == (classes, unmatched)


@pytest.mark.parametrize("val", ["images/val", "[../images/val]", "val.txt"])
def test_yolo_yaml(val):
    write({f"set/images/val/{name}.jpg": NOISE for name in "ab"})
    write({"set/labels/val/a.txt": "1 .1 .2 .5 .2 .3 .9", "set/val.txt": "./images/val/a.jpg\nimages/val/b.jpg"})
    write({"data.yaml": f"path: set\nval: {val}\nnames: {{0: cat, 1: dog}}"})
    labels, _ = box_labels(load_data("data.yaml"), ["dog", "cat"], 0)
    assert labels.values[0].in_pixels(40, 20).tolist() == [[4, 4, 20, 18]]
    assert [objects.classes.tolist() for objects in labels.values] == [[0], []]
    assert labels.known.all()


def test_voc_folder_has_boxes_without_parts_and_masks(model):
    person = f"<object><part><name>hand</name>{BNDBOX}</part><name>person</name><difficult>1</difficult>{BNDBOX}"
    write({"v/JPEGImages/a.jpg": NOISE, "v/Annotations/a.xml": f"<annotation>{person}</object></annotation>"})
    write({"v/JPEGImages/b.jpg": NOISE, "v/SegmentationClass/a.png": halves((192, 128, 128), (224, 224, 192))})
    data = load_data("v", limit=1)
    labels, names = box_labels(data, [], 0)
    assert (names, labels.values[0].difficult.tolist()) == (["person"], [True])
    assert mask_labels(data, 21, 0).values[0].read()[0, [0, -1]].tolist() == [15, -1]
    assert load_data("v", unlabelled=True).labels is None
    with pytest.raises(DataError, match="holds boxes, but the model is read as a classifier"):
        dfonnx.scan(model, "v/JPEGImages", labels="v/Annotations")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l/a.txt", "0 .5 .5 .1 .1\n\n0 20 10 4 4", "a.txt: line 3 has coordinates"),
        ("l/a.txt", "0 .5 .5 .1 .1 .9", "line 1 is no box"),
        ("l/a.xml", "<annotation>\n<object>\n</annotation>", "a.xml: line 3"),
        ("l/a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "DOCTYPE"),
        ("l.json", '{\n"images": ]', "line 2"),
        ("l.json", coco(bbox=[1, 2, -3, 4]), "id 7 has the bbox"),
        ("l.json", coco(category_id=3), "id 7 has the category_id 3"),
    ],
)
def test_broken_annotations_are_located(name, text, message):
    write({"p/a.jpg": NOISE, name: text})
    with pytest.raises(DataError, match=message):
        load_data("p", Path(name.partition("/")[0]))


@pytest.mark.parametrize(("other", "meaning"), [(0, 1), (1, -1)])
def test_the_whole_data_set_decides_what_255_means(other, meaning):
    write({"p/a.jpg": NOISE, "p/b.jpg": NOISE, "p/a_mask.png": halves(0, 255), "p/b_mask.png": halves(0, other)})
    (mask,) = mask_labels(load_data("p", Path("p"), limit=1), 2, 0).values
    assert pickle.loads(pickle.dumps(mask)).read()[0, [0, -1]].tolist() == [0, meaning]


@pytest.mark.parametrize("mask", [halves(0, 3), halves((0, 0, 0), (255, 0, 0))])
def test_masks_outside_the_classes_are_named(mask):
    write({"p/a.jpg": NOISE, "m/a.png": mask})
    with pytest.raises(DataError, match=r"a\.png"):
        mask_labels(load_data("p", Path("m")), 3, 0).values[0].read()


def test_masks_are_no_photos_but_photos_of_masks_are():
    write({"r/images/1.jpg": NOISE, "r/masks/1.png": halves(0, 1), "f/mask/1.png": NOISE, "f/bare/1.png": NOISE})
    data = load_data("r")
    assert (data.ids, data.labels.kind, data.warnings) == (["images/1.jpg"], "masks", [])
    assert load_data("f").labels == ["bare", "mask"]


@pytest.mark.parametrize(("kind", "labels"), [("coco", "annotations.json"), ("yolo", "labels")])
def test_exports_read_back(kind, labels):
    boxes = np.array([[1.5, 2, 30, 19.25]], np.float32)
    images = [Exported(Pick(id, id), 40, 20, boxes, np.ones(1), np.array([13])) for id in ("a.1.jpg", "x/a.1.jpg")]
    write({f"p/{image.pick.file}": NOISE for image in images} | export_boxes(kind, images, COCO_91))
    for path in filter(Path.exists, map(Path, ("annotations.json", "labels/picks.csv"))):
        path.write_text(path.read_text().replace("answers", "checked"))
    for objects in box_labels(load_data("p", Path(labels)), COCO_80, 0)[0].values:
        np.testing.assert_allclose(objects.in_pixels(40, 20), boxes, atol=1e-3)
        assert objects.classes.tolist() == [11]


def test_real_voc_photos_have_the_same_boxes_in_every_format(shared):
    root = shared / "data/voc"
    expected = box_labels(load_data(root), COCO_80, 0)[0].values
    for source in (
        "coco_format_v1/instances_default.json",
        "yolo_format/obj_train_data",
        "yolo_format",
        "cvat_format/annotations.xml",
        "cvat_format",
    ):
        data = load_data(root, root / "same_boxes" / source)
        assert (len(data), data.missing) == (100, [])
        for ours, theirs in zip(box_labels(data, COCO_80, 0)[0].values, expected, strict=True):
            rows = [np.c_[one.classes, one.in_pixels(*theirs.size)].round(1).tolist() for one in (ours, theirs)]
            assert sorted(rows[0]) == sorted(rows[1])
        assert not box_labels(data, COCO_80, 0)[0].unmatched


def test_real_coco_root(shared):
    root = shared / "data/coco"
    assert (len(load_data(root)), load_data(root).labels) == (153, None)
    assert len(box_labels(load_data(root / "instances.json", sample=9), COCO_80, 0)[0].values) == 9
    masks = mask_labels(load_data(root, root / "masks_person"), 2, 0).values
    assert max(mask.read().max() for mask in masks) == 1


def test_class_folders_named_like_images_and_masks_stay_classes():
    write({f"f/{name}/1.png": NOISE for name in ("image", "mask", "real")})
    assert load_data("f").labels == ["image", "mask", "real"]


def test_a_photo_named_like_a_split_keeps_its_boxes():
    write({"p/train.jpg": NOISE, "l/train.txt": "6 .5 .5 .2 .2", "l/val.txt": "p/train.jpg"})
    labels, names = box_labels(load_data("p", Path("l")), [], 1)
    assert (labels.values[0].classes.tolist(), names) == ([7], [])


@pytest.mark.parametrize(("mask", "remedy"), [(halves(0, 1).T, "turned"), (halves(0, 1)[:, :34], "without a crop")])
def test_one_mask_of_other_proportions_among_many_is_refused(mask, remedy):
    write({f"p/{number:03}.png": NOISE for number in range(300)})
    write({f"m/{number:03}.png": halves(0, 1)[::2, ::2] for number in range(300)})
    assert load_data("p", Path("m")).warnings == []
    write({"m/001.png": mask})
    with pytest.raises(DataError, match=rf"The mask .*m.001\.png .* other proportions: 40 x 20.*{remedy}"):
        load_data("p", Path("m"))


@pytest.mark.parametrize(("width", "height"), [(40, 20), (20, 40), (107, 213)])
def test_boxes_must_have_the_proportions_of_the_upright_photo(width, height):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(NOISE).save("a.jpg", exif=exif)
    write({"c.json": coco().replace('"a.jpg"', f'"a.jpg", "width": {width}, "height": {height}')})
    if width < height:
        assert load_data("c.json").labels.objects[0].size == (width, height)
    else:
        with pytest.raises(DataError, match=r"c\.json is for an image of 40 x 20 pixels, but a\.jpg .* EXIF"):
            load_data("c.json")


def test_black_and_white_masks_do_not_say_which_of_many_classes_is_white():
    write({"p/a.jpg": NOISE, "m/a.png": halves(0, 255)})
    with pytest.raises(DataError, match="unknown which of them 255 marks"):
        mask_labels(load_data("p", Path("m")), 21, 0)


def voc_folder(lists):
    for name in "abcd":
        write({f"v/JPEGImages/{name}.jpg": NOISE, f"v/SegmentationClass/{name}.png": halves(0, 1)})
        write({f"v/Annotations/{name}.xml": f"<annotation><object><name>x</name>{BNDBOX}</object></annotation>"})
    write({f"v/ImageSets/{name}.txt": text for name, text in lists.items()})


@pytest.mark.parametrize(
    ("lists", "boxes", "masks"),
    [
        ({"Main/train": "a\nb", "Main/val": "c\r\n\r\n", "Main/test": "d"}, "c", "c"),
        ({"Main/trainval": "a\nb", "Main/val": "", "Main/test": "d\nc"}, "cd", "cd"),
        ({"Segmentation/val": "b"}, "b", "b"),
        ({"Main/val": "b\nc", "Segmentation/val": "c\nd"}, "bc", "cd"),
        ({"Main/default": "a\nb\nc\nd"}, "abcd", "abcd"),
    ],
)
def test_a_voc_folder_gives_its_split(lists, boxes, masks):
    voc_folder(lists)
    data = load_data("v")
    assert data.ids == load_data("v", unlabelled=True).ids == [f"{name}.jpg" for name in sorted({*boxes, *masks})]
    for labels, wanted in ((data.labels.objects, boxes), (data.labels.masks, masks)):
        assert "".join(id[0] for id, label in zip(data.ids, labels, strict=True) if label) == wanted
    assert (data.missing, data.warnings) == ([], [])


def test_a_voc_split_reports_what_it_lacks():
    voc_folder({"Main/val": "a\ngone"})
    assert load_data("v").missing == ["gone"]


@pytest.mark.parametrize("place", ["set", "datasets/set", "elsewhere/set"])
def test_a_yolo_path_is_found_as_ultralytics_finds_it(place, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", "config")
    if place.startswith("elsewhere"):
        write({"config/Ultralytics/settings.json": json.dumps({"datasets_dir": str(Path("elsewhere").absolute())})})
    write({f"{place}/images/right.jpg": NOISE, "cfg/deep/set/images/wrong.jpg": NOISE})
    write({"cfg/deep/data.yaml": "path: set\nval: images"})
    assert load_data("cfg/deep/data.yaml", unlabelled=True).ids == ["right.jpg"]


def test_a_yolo_path_that_leads_nowhere_is_refused():
    write({"images/a.jpg": NOISE, "data.yaml": "path: gone\nval: images"})
    with pytest.raises(DataError, match=r"data\.yaml has the val split images, which does not exist.*delete that line"):
        load_data("data.yaml")


def test_a_repeated_yolo_row_counts_once():
    write({"p/a.jpg": NOISE, "l/a.txt": "0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n0 0.5 0.50 0.2 0.2"})
    assert load_data("p", Path("l")).labels.objects[0].classes.tolist() == [0, 1]


def test_images_that_mostly_lack_a_yolo_file_are_not_taken_to_be_empty():
    write({f"images/{name}.jpg": NOISE for name in "abc"} | {"labels/a.txt": "0 .5 .5 .2 .2", "d.yaml": "val: images"})
    with pytest.raises(DataError, match=r"2 of 3 images have no text file in labels.*Add an empty file"):
        load_data("images", Path("labels"))
    assert [len(each.boxes) for each in load_data("d.yaml").labels.objects] == [1, 0, 0]


def test_an_empty_voc_split_does_not_bring_in_the_training_images():
    voc_folder({"Main/train": "a\nb", "Main/val": "\n"})
    with pytest.raises(DataError, match=r"val\.txt is empty"):
        load_data("v")


def test_coco_numbers_may_be_spelt_otherwise():
    write({"a.jpg": NOISE, "c.json": coco(image_id=1.0, category_id="10", bbox=[1, "2", "3.5", 4.0])})
    (objects,) = load_data("c.json").labels.objects
    assert (objects.boxes.tolist(), objects.classes.tolist()) == ([[1, 2, 4.5, 6]], [1])
