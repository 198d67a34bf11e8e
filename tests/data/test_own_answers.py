"""A model's answers never serve as its labels."""

import json
import shutil
from pathlib import Path

import pytest

import dfonnx
from dfonnx.data.loading import load_data
from tests import scenes

OPTIONS = {"decoder": "boxes-scores", "classes": scenes.NAMES[1:], "scale": 1 / 255}
FILES = {"coco": "annotations.json", "yolo": "labels", "label-studio": "tasks.json", None: "selected.csv"}


def export(form):
    scenes.write(Path(), *scenes.scenes(6))
    dfonnx.select(scenes.detector(), "images", budget=4, export=form, out="run", **OPTIONS)
    return Path("run", FILES[form])


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def boxes(labels):
    return sum(len(each.boxes) for each in load_data("images", labels).labels.objects if each)


@pytest.mark.parametrize("form", FILES)
def test_untouched_answers_are_refused_wherever_they_lie(form):
    path = export(form)
    Path("away").mkdir()
    copy = (shutil.copytree if path.is_dir() else shutil.copy)(path, Path("away", f"mine{path.suffix}"))
    for labels in (path, copy, *([] if form is None else [shutil.make_archive("packed", "zip", "away")])):
        with pytest.raises(dfonnx.DataError, match="the model's own answers"):
            load_data("images", Path(labels))


def test_untouched_answers_are_refused_behind_a_yolo_yaml():
    shutil.copytree(export("yolo"), "labels")
    Path("data.yaml").write_text("val: images")
    with pytest.raises(dfonnx.DataError, match="the model's own answers"):
        load_data("data.yaml")


@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda content: content["annotations"].pop(), 7),
        (lambda content: content["annotations"][0].update(bbox=[1, 2, 3, 4]), 8),
        (lambda content: [each.pop("score") for each in content["annotations"]], 8),
    ],
)
def test_a_corrected_coco_export_is_read(change, count):
    path = export("coco")
    edit(path, change)
    assert boxes(path) == count


@pytest.mark.parametrize(("change", "count"), [(Path.unlink, 6), (lambda path: path.write_text("1 .5 .5 .1 .1"), 7)])
def test_a_corrected_yolo_export_is_read(change, count):
    folder = export("yolo")
    change(next(folder.glob("0*.txt")))
    assert boxes(folder) == count


def test_annotations_that_nobody_opened_are_refused():
    path = export("label-studio")

    def accept(seconds):
        copied = {"parent_prediction": 1, "lead_time": seconds}
        edit(path, lambda tasks: [task.update(annotations=[task["predictions"][0] | copied]) for task in tasks])

    accept(None)
    with pytest.raises(dfonnx.DataError, match="the model's own answers"):
        boxes(path)
    accept(2.5)
    assert boxes(path) == 8


def test_the_coco_export_has_the_keys_that_cvat_reads():
    for entry in json.loads(export("coco").read_text())["annotations"]:
        assert (entry["segmentation"], entry["iscrowd"]) == ([], 0)


def test_predictions_of_any_origin_are_refused():
    pixels, masks = scenes.scenes(2)
    scenes.write(Path(), pixels, masks)
    path = scenes.coco(Path(), masks)
    edit(path, lambda content: [each.update(score=1) for each in content["annotations"]])
    assert boxes(path) == 4
    edit(path, lambda content: content["annotations"][0].update(score=0.7))
    Path("fiftyone.json").write_text(json.dumps({"labels": {"000": {"label": "red", "confidence": 0.7}}}))
    shape = {"label": "red", "points": [[1, 2], [3, 4]], "shape_type": "rectangle", "score": 0.7}
    Path("000.json").write_text(json.dumps({"shapes": [shape]}))
    for labels in (path, "fiftyone.json", "000.json"):
        with pytest.raises(dfonnx.DataError, match="has a score, so these are a model's predictions"):
            load_data("images", Path(labels))
    Path("t.csv").write_text("file,predicted\n000.png,1")
    with pytest.raises(dfonnx.DataError, match="'predicted' holds a model's own answers"):
        load_data("images", Path("t.csv"))


def test_labels_are_refused_where_their_audit_cannot_be_told():
    export(None).write_text("rank,file,audit")
    Path("run/mine.csv").write_text("file,label\n000.png,1")
    with pytest.raises(dfonnx.DataError, match=r"selected\.csv says which of these labels are the audit's"):
        load_data("images", Path("run/mine.csv"))
