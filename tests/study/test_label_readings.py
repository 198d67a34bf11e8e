"""Labels mean what the user meant: an order that dfonnx made up is confirmed by the answers, or refused."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import dfonnx
from dfonnx.tasks.misfit import fitting_order
from tests import graphs, reference, scenes
from tests.variations import in_folders, then

NAMES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
SORTED = list("abcdefghij")


def accuracy(model, data):
    return np.mean(reference.run(model, data[0]).argmax(axis=1) == data[1])


def test_a_sorted_order_that_fits_is_used_without_a_word(model, data):
    result = dfonnx.scan(model, in_folders(*data, names=SORTED))
    assert (result.clean_accuracy, result.class_names, result.warnings) == (accuracy(model, data), SORTED, [])


@pytest.mark.parametrize("names", [NAMES, list("abcdefghji")], ids=["all", "two"])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.slow
def test_another_order_is_refused_with_the_one_that_fits(model, bare_model, data, run, names, declared):
    words = [model if declared else bare_model, in_folders(*data, names=names)]
    for command in (["scan"], ["gate", "--min-accuracy", 0.5]):
        done = run(*command, *words)
        assert (done.returncode, tomllib.loads(done.stderr.splitlines()[-1])) == (2, {"classes": names})
    assert run("init", *words).returncode == 0
    assert json.loads(run("scan", *words, "--json").stdout)["clean_accuracy"] == accuracy(model, data)


def test_the_baseline_confirms_the_order_and_a_swapped_candidate_fails(model, data):
    swapped = then(model, "Gather", [0, 8, 2, 3, 4, 5, 6, 7, 1, 9], axis=1)
    result = dfonnx.gate(swapped, in_folders(*data, names=SORTED), baseline=model, max_accuracy_drop=0.02)
    assert (result.passed, "class_order" in result.reason) == (False, True)


def test_dead_classes_are_a_fault_of_the_model_and_not_of_the_order(model, data):
    half_dead = then(model, "Add", np.float32([0] * 5 + [-99] * 5))
    assert not dfonnx.gate(half_dead, in_folders(*data, names=SORTED), min_accuracy=0.8).passed


def test_many_classes_with_one_image_each_are_not_reordered_by_their_mistakes():
    chance, labels = np.random.default_rng(0), np.arange(1000)
    answers = np.where(chance.random(1000) < 0.6, labels, chance.integers(0, 1000, 1000))
    assert fitting_order(np.column_stack([labels, answers]), 1000) is None


def test_labels_that_fit_only_when_shifted_are_refused(model, data):
    net = graphs.Net.extending(model)
    with_background = net.model(net.op("Pad", net.end, [0, 1, 0, 0], np.float32(-9)))
    with pytest.raises(dfonnx.DataError, match=r"\n  --label-offset 1$"):
        dfonnx.gate(with_background, data, min_accuracy=0.5)
    assert dfonnx.gate(with_background, data, min_accuracy=0.5, label_offset=1).clean_accuracy == accuracy(model, data)


def test_a_detectors_sorted_names_are_confirmed_too(tmp_path):
    pixels, masks = scenes.scenes(12)
    scenes.write(tmp_path, pixels, masks)
    Path("xml").mkdir()
    for number, mask in enumerate(masks):
        objects = ""
        for colour in (1, 2):
            sides = zip(("xmin", "ymin", "xmax", "ymax"), scenes.box_of(mask == colour), strict=True)
            box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
            objects += f"<object><name>{scenes.NAMES[colour]}</name><bndbox>{box}</bndbox></object>"
        Path(f"xml/{number:03d}.xml").write_text(f"<annotation>{objects}</annotation>")
    options = {"labels": "xml", "decoder": "boxes-scores"}
    with pytest.raises(dfonnx.DataError, match=r'classes = \["red", "green"\]'):
        dfonnx.scan(scenes.detector(), "images", **options)
    assert dfonnx.scan(scenes.detector(), "images", classes=["red", "green"], **options).metrics["ap"] == 1


def test_sigmoids_with_one_label_an_image_go_by_the_highest_score(model, data):
    result = dfonnx.gate(then(model, "Sigmoid"), data, min_accuracy=0.8)
    assert (result.task, result.clean_accuracy) == ("classification", accuracy(model, data))
    several = np.eye(10)[data[1]]
    several[::3, 0] = 1
    assert dfonnx.scan(then(model, "Sigmoid"), (data[0], several)).task == "multilabel"


def test_recall_of_named_classes_is_the_worse_ones_unless_one_is_named(model, fashion):
    """Shirts are the defect, and the one score says that an image is fine."""
    rows = np.flatnonzero(np.isin(fashion[1], (0, 6)))
    pixels, is_ok = fashion[0][rows], (fashion[1][rows] == 0).astype(int)
    lenient = then(then(then(model, "MatMul", (np.eye(10)[0] - np.eye(10)[6])[:, None]), "Add", 2.0), "Sigmoid")
    says_ok = reference.run(lenient, pixels)[:, 0] >= 0.5
    recalls = {"defect": np.mean(~says_ok[is_ok == 0]), "ok": np.mean(says_ok[is_ok == 1])}
    folder = in_folders(pixels, is_ok, names=["defect", "ok"])
    result = dfonnx.gate(lenient, folder, min_recall=0.9)
    assert (result.passed, result.checks[0].value, result.checks[0].detail) == (
        False,
        recalls["defect"],
        "class defect",
    )
    named = dfonnx.gate(lenient, folder, min_recall={"ok": 0.9})
    assert (named.passed, named.checks[0].name, named.checks[0].value) == (True, "min_recall[ok]", recalls["ok"])
    with pytest.raises(dfonnx.SettingsError, match=r"no class 'defects'.*Did you mean 'defect'"):
        dfonnx.gate(lenient, folder, min_recall="defects=0.9")


def test_names_that_differ_only_in_case_stay_two_classes(model, data):
    names = list("aAbBcCdDeE")
    result = dfonnx.scan(model, (data[0], [names[label] for label in data[1]]), classes=names)
    assert result.clean_accuracy == accuracy(model, data)


def crowd(count, tmp_path):
    """A detector that gives the same grid of sure boxes on any image, and those boxes as labels."""
    corners = np.array([[x, y, x + 3, y + 3] for y in range(0, 64, 4) for x in range(0, 64, 4)][:count], float)
    net = graphs.Net(("N", 3, 64, 64))
    nothing = net.op("Mul", net.op("ReduceMean", "x", axes=[1, 2, 3]), np.float32(1e-3))
    nothing = net.op("Reshape", nothing, [-1, 1, 1])
    boxes, scores = net.op("Add", nothing, corners), net.op("Add", nothing, np.linspace(0.9, 0.5, count)[:, None])
    scenes.write(tmp_path, *scenes.scenes(1, 64, 64))
    Path("labels").mkdir()
    rows = (f"0 {(x + 1.5) / 64} {(y + 1.5) / 64} {3 / 64} {3 / 64}\n" for x, y, _, _ in corners)
    Path("labels/000.txt").write_text("".join(rows))
    return net.model(boxes, scores)


@pytest.mark.parametrize(("count", "cap"), [(90, 100), (140, 300), (250, 500)])
def test_ap_is_not_cut_where_the_labels_hold_a_crowd(tmp_path, run, count, cap):
    onnx.save(crowd(count, tmp_path), "crowd.onnx")
    done = run("select", "crowd.onnx", "images", "--labels", "labels", "--decoder", "boxes-scores")
    assert f"AP 100.0%, AP50 100.0%, with up to {cap} boxes an image" in done.stdout


def test_an_export_with_nms_says_that_its_floor_lowers_ap(tmp_path):
    proto = crowd(20, tmp_path)
    proto.metadata_props.add(key="args", value="{'nms': True}")
    (warning,) = dfonnx.select(proto, "images", labels="labels", decoder="boxes-scores").warnings
    assert "score floor" in warning
