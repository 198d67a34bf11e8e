"""From select to a labelling tool and back."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.special import softmax

import dfonnx
from dfonnx.data.loading import load_data
from tests import graphs, reference, scenes

BOXES = {"decoder": "boxes-scores", "classes": scenes.NAMES[1:]}


def accept(run):
    """What Label Studio exports after a person has accepted every prediction."""
    tasks = json.loads(Path(run, "tasks.json").read_text())
    config = ElementTree.parse(Path(run, "label_config.xml")).getroot()
    for task in tasks:
        task["annotations"] = [{"result": task["predictions"][0]["result"]}]
        for result in task["annotations"][0]["result"]:
            control = config.find(f"*[@name='{result['from_name']}']")
            assert control.tag.lower() == result["type"]
            assert len(control) == 0 or set(result["value"][result["type"]]) <= {each.get("value") for each in control}
    Path("export.json").write_text(json.dumps(tasks))
    return tasks


@pytest.fixture
def masks():
    pixels, masks = scenes.scenes(8, 48, 64)
    scenes.write(Path(), pixels, masks)
    return masks


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        (3, {"task": "classification", "classes": ["a & b", "twin", "twin"]}),
        (1, {"task": "binary"}),
        (3, {"task": "multilabel", "classes": ["a, b", "none", "c"]}),
        (2, {"task": "regression", "tolerance": 0.001}),
    ],
)
def test_accepted_answers_come_back_as_the_models_own(outputs, options):
    model, pixels = graphs.classifier(outputs=outputs), graphs.images(20)
    first = dfonnx.select(model, pixels, budget=8, audit=3, export="label-studio", copy_to="c", out="one", **options)
    assert all(Path(unquote(task["data"]["image"].partition("?d=")[2])).is_file() for task in accept("one"))
    for data in (pixels, "c"):
        second = dfonnx.select(model, data, labels="export.json", **options)
        assert (second.data.labelled, second.pool_accuracy.count, second.ranked_accuracy.count) == (8, 3, 5)
        assert second.pool_accuracy.value == second.ranked_accuracy.value == 1
    audit = load_data(pixels, Path("export.json")).audit
    assert np.flatnonzero(audit).tolist() == sorted(each.index for each in first.selected if each.audit)


@pytest.mark.parametrize("form", ["label-studio", "coco", "yolo"])
def test_the_audit_survives_every_format_of_boxes(masks, form):
    first = dfonnx.select(scenes.detector(), "images", budget=5, audit=2, export=form, out="one", **BOXES)
    if form == "label-studio":
        for task in accept("one"):
            value = next(each["value"] for each in task["annotations"][0]["result"] if "red" in str(each))
            corners = np.array([value["x"], value["y"], value["x"] + value["width"], value["y"] + value["height"]])
            wanted = scenes.box_of(masks[int(task["data"]["dfonnx_file"][:3])] == 1)
            np.testing.assert_allclose(corners * [0.64, 0.48, 0.64, 0.48], wanted, atol=2.5)
    elif form == "coco":
        content = json.loads(Path("one/annotations.json").read_text())
        content["annotations"].pop()
        Path("one/annotations.json").write_text(json.dumps(content))
    else:
        next(Path("one/labels").glob("0*.txt")).write_text("")
    labels = {"label-studio": "export.json", "coco": "one/annotations.json", "yolo": "one/labels"}[form]
    data = load_data("images", Path(shutil.move(labels, "away" + Path(labels).suffix)))
    assert [each is not None for each in data.labels.objects].count(True) == 5
    assert np.flatnonzero(data.audit).tolist() == sorted(each.index for each in first.selected if each.audit)


def test_masks_go_out_and_come_back_as_brush_regions(masks):
    options = {"classes": scenes.NAMES}
    dfonnx.select(scenes.segmenter(), "images", budget=3, export="label-studio", copy_to="c", out="one", **options)
    tasks = accept("one")
    assert dfonnx.gate(scenes.segmenter(), "c", labels="export.json", min_miou=1, **options).checks[0].value == 1
    tasks[0]["annotations"][0]["result"] = []
    Path("export.json").write_text(json.dumps(tasks))
    suspects = dfonnx.select(scenes.segmenter(), "c", labels="export.json", **options).suspects
    assert [each.id for each in suspects] == [tasks[0]["data"]["dfonnx_file"]]


def test_rates_keep_the_audit_apart_after_a_tool_has_dropped_its_marks(model, data):
    right, options = reference.run(model, data[0]).argmax(axis=1) == data[1], {"method": "gini"}
    first = dfonnx.select(model, data, budget=40, audit=20, out="one", **options)
    audit, ranked = ([each.index for each in first.selected if each.audit == flag] for flag in (True, False))
    assert first.evaluation.fault_detection_rate == (~right[ranked]).mean() != (~right[audit + ranked]).mean()

    Path("back.csv").write_text("file,label\n" + "".join(f"{row},{data[1][row]}\n" for row in audit + ranked))
    second = dfonnx.select(model, data[0], labels="back.csv", exclude="one", **options)
    assert second.clean_accuracy == second.pool_accuracy.value == right[audit].mean()
    assert second.ranked_accuracy.value == right[ranked].mean()

    gate = dfonnx.gate(model, data[0], labels=shutil.copy("back.csv", "one"), min_accuracy=0.5)
    assert (gate.checks[0].value, gate.data.count) == (right[audit].mean(), 20)
    assert "only the 20 random picks" in gate.reason
    assert dfonnx.scan(model, data[0], labels="one/back.csv", sample=200).clean_accuracy == right[audit].mean()


def test_suspects_are_the_labels_that_the_model_finds_least_likely(model, data):
    labels = data[1].astype(int)
    labels[:5] = (labels[:5] + 5) % 10
    shares = softmax(reference.run(model, data[0]).astype(float), axis=1)
    order = np.argsort(shares[np.arange(200), labels])
    result = dfonnx.select(model, (data[0], labels), method="gini", out="run")
    assert [each.index for each in result.suspects] == [row for row in order if shares[row].argmax() != labels[row]]
    assert {each.index for each in result.suspects[:8]} >= set(range(5))
    assert "Labels to check" in Path("run/report.html").read_text(encoding="utf-8")


def test_a_missing_box_and_a_wrong_class_are_suspects(masks):
    path = scenes.coco(Path(), masks)
    content = json.loads(path.read_text())
    content["annotations"][2]["category_id"] = 2
    del content["annotations"][7]
    path.write_text(json.dumps(content))
    reasons = {each.index: each.reason for each in dfonnx.select(scenes.detector(), path, **BOXES).suspects}
    assert reasons.keys() == {1, 3}
    assert "another class" in reasons[1]
    assert "green" in reasons[3]


@pytest.mark.parametrize("name", ["tasks.json", "label_config.xml"])
def test_an_edited_file_stays(model, data, name):
    options = {"limit": 10, "method": "gini", "out": "run"}
    dfonnx.select(model, data, export="label-studio", copy_to="c", **options)
    Path("run", name).write_text("mine")
    with pytest.raises(dfonnx.SettingsError, match="has been edited"):
        dfonnx.select(model, data, **options)
    assert Path("run", name).read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"export": "coco"}, "needs boxes"),
        ({"export": "label-studio"}, "Add --copy-to"),
        ({"export": "label-studio", "task": "tensor"}, "cannot hold"),
        ({"export": "label-studio", "label_offset": -1}, "--classes"),
    ],
)
def test_an_export_that_could_not_work_is_refused(options, words):
    with pytest.raises(dfonnx.SettingsError, match=words):
        dfonnx.select(graphs.classifier(), graphs.images(4), **options)
