"""Labels that lie in the folder of the photos."""

import json
from pathlib import Path

import pytest

from dfonnx.data.labels.boxes import box_labels
from dfonnx.data.labels.matching import class_labels
from dfonnx.data.loading import load_data
from dfonnx.errors import DataError


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def shape(label, kind, points, group=None):
    return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}}


def labelme(*shapes, **flags):
    return {"flags": flags, "shapes": shapes, "imagePath": "..\\old.jpg", "imageWidth": 28, "imageHeight": 28}


@pytest.mark.parametrize("labels", [None, Path("photos"), Path("photos/_annotations.coco.json")])
def test_a_roboflow_folder_is_read_without_its_placeholder(photos, labels):
    photos(["a_jpg.rf.1f.jpg", "b_jpg.rf.2e.jpg"])
    groups = [("cat", "none"), ("cat", "cat"), ("dog", "cat")]
    content = {
        "categories": [{"id": id, "name": name, "supercategory": group} for id, (name, group) in enumerate(groups)],
        "images": [{"id": 0, "file_name": "a_jpg.rf.1f.jpg"}, {"id": 1, "file_name": "b_jpg.rf.2e.jpg"}],
        "annotations": [{"id": 0, "image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4]}],
    }
    write("photos/_annotations.coco.json", content)
    data = load_data("photos", labels)
    assert (data.labels.names, data.warnings) == (["cat", "dog"], [])
    assert [each.classes.tolist() for each in data.labels.objects] == [[], [1]]


@pytest.mark.parametrize(("folder", "labels"), [("photos", None), ("photos", Path("photos")), ("notes", Path("notes"))])
def test_labelme_shapes_become_boxes(photos, folder, labels):
    photos(["a.1.png", "b.png", "c.png"])
    shapes = [
        shape("dog", "rectangle", [[9, 8], [1, 2]]),
        shape("cat", "circle", [[10, 10], [13, 14]]),
        shape("cat", "polygon", [[1, 1], [4, 1], [2, 3]], group=0),
        shape("cat", "polygon", [[20, 20], [24, 21], [22, 26]], group=0),
    ]
    write(f"{folder}/a.1.json", labelme(*shapes))
    write(f"{folder}/b.json", labelme())
    write(f"{folder}/settings.json", {})
    data = load_data("photos", labels)
    found, _ = box_labels(data, ["dog", "cat"], 0)
    assert found.values[0].boxes.tolist() == [[1, 2, 9, 8], [5, 5, 15, 15], [1, 1, 24, 26]]
    assert (found.values[0].classes.tolist(), found.known.tolist()) == ([0, 1, 1], [True, True, False])
    assert data.missing == []


def test_labelme_flags_are_classes(photos):
    photos(["a.png", "b.png"])
    write("photos/a.json", labelme(cat=False, dog=True))
    write("photos/b.json", labelme(cat=True, dog=False))
    assert load_data("photos").labels == ["dog", "cat"]


def test_class_folders_with_labelme_files_serve_both_kinds_of_model(photos):
    photos(["cat/a.png", "dog/a.png"])
    write("photos/dog/a.json", labelme(shape("ear", "rectangle", [[1, 2], [3, 4]])))
    data = load_data("photos")
    assert class_labels(data, 2, ["dog", "cat"], 0, several=False)[0].values.tolist() == [1, 0]
    assert box_labels(data, ["ear"], 0)[0].known.tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"shapes": [', "line 1 is not valid JSON"), (labelme({"label": "cat"}), "lacks 'points'")],
)
def test_a_broken_labelme_file_is_named(photos, content, cause):
    photos(["a.png"])
    write("photos/a.json", content)
    with pytest.raises(DataError, match=rf"a\.json.*{cause}.*--unlabelled"):
        load_data("photos")


@pytest.mark.parametrize("inside", ["", "images/"])
@pytest.mark.parametrize("name", ["labels.csv", "metadata.csv"])
def test_a_table_in_the_folder_is_read(photos, name, inside):
    photos([f"{inside}a.png", f"{inside}b.png"])
    write(f"photos/{name}", "file,label\na.png,3\nb.png,4")
    data = load_data("photos")
    assert (data.labels, data.warnings) == (["3", "4"], [])
    assert load_data("photos", unlabelled=True).labels is None


def test_files_that_hold_no_labels_are_passed_over(photos):
    photos(["cat/a.png", "dog/b.png"])
    write("photos/metadata.csv", "file,text,tags\ncat/a.png,A cat on a mat,indoors")
    write("photos/cat/a.json", {"camera": "left"})
    data = load_data("photos")
    assert (data.labels, data.warnings) == (["cat", "dog"], [])


def test_class_folders_and_a_table_must_agree(photos):
    photos(["cat/a.png", "cat/b.png", "dog/c.png"])
    write("photos/labels.csv", "file,label\na.png,Cat\nb.png,Cat\nc.png,Dog")
    assert load_data("photos").labels == ["cat", "cat", "dog"]
    write("photos/labels.csv", "file,label\na.png,cat\nb.png,dog\nc.png,dog")
    with pytest.raises(DataError, match=r"either could be meant.*--labels photos.labels\.csv"):
        load_data("photos")


def test_one_set_of_labels_beside_the_images_is_read_and_two_are_not(photos):
    photos(["images/a.png"])
    write("photos/labels/a.txt", "2 .5 .5 .1 .1")
    write("photos/config.json", {})
    data = load_data("photos")
    assert (data.labels.objects[0].classes.tolist(), data.warnings) == ([2], [])
    write("photos/annotations/a.xml", "<annotation/>")
    data = load_data("photos")
    assert (data.labels, "several sets of labels, so none is read" in data.warnings[0]) == (None, True)
