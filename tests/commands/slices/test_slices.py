"""slices, and what a gate, drift, select and repair take from it, against planted faults and plain ONNX Runtime."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

import dfonnx
from tests import planted
from tests.planted import SHIRT, rows

CAMERA = np.random.default_rng(0).random(1000) < 0.12


@pytest.fixture(scope="module")
def cameras(fashion):
    return planted.banded(fashion[0], CAMERA), fashion[1]


@pytest.fixture(scope="module")
def shortcut(model, fashion):
    return planted.with_shortcut(model), (planted.marked(fashion[0], fashion[1] == SHIRT), fashion[1])


@pytest.fixture(scope="module")
def robust(model):
    """Another model, which takes the bands away first. None of its weights are the demo's."""
    proto, chance = onnx.load(model), np.random.default_rng(0)
    graph, image = proto.graph, proto.graph.input[0].name
    for each in graph.initializer:
        if len(each.dims) > 1:
            values = numpy_helper.to_array(each)
            each.CopyFrom(
                numpy_helper.from_array((values * chance.normal(1, 0.03, values.shape)).astype("f4"), each.name)
            )
    graph.node[0].input[0] = "plain"
    first = [
        helper.make_node("ReduceMin", [image], ["floor"], axes=[2]),
        helper.make_node("Sub", [image, "floor"], ["plain"]),
    ]
    nodes = [*first, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    return proto


def test_a_camera_is_found_described_and_measured(model, cameras):
    result, right = dfonnx.slices(model, cameras, out="run"), planted.hits(model, *cameras)
    first = result.slices[0]
    assert CAMERA[rows(first.ids)].mean() > 0.9 and len(first.ids) > CAMERA.sum() / 2
    assert (first.value, first.rest) == pytest.approx(
        (right[rows(first.ids)].mean(), np.delete(right, rows(first.ids)).mean())
    )
    assert "striped from side to side" in first.description and result.shortcuts == []
    pictured = {(each.layer_index, each.channel) for each in result.patches if Path("run", each.picture).exists()}
    assert {(each.layer_index, each.channel) for each in first.maps} <= pictured
    assert {each.id for each in result.mistakes if 1 in each.slices} == {
        each for each in first.ids if not right[int(each)]
    }


def test_where_there_is_nothing_it_says_so(run, model, fashion):
    labels = np.where(np.arange(1000) % 5, fashion[1], np.roll(fashion[1], 1))  # mistakes with no common cause
    np.savez("data.npz", images=fashion[0], labels=labels)
    said = run("slices", model, "data.npz").stdout
    assert said.startswith("No kind of image was found on which the model does much worse. No shortcut was found.")


def test_too_few_images_are_no_clean_bill(run, model, fashion):
    np.savez("data.npz", images=fashion[0][:40], labels=fashion[1][:40])
    assert run("slices", model, "data.npz").stdout.startswith("There are too few images")


def test_copies_of_one_hard_image_make_no_slice(model, fashion):
    hard = np.flatnonzero(~planted.hits(model, *fashion))[0]
    chosen = np.append(np.arange(1000), [hard] * 80)
    assert dfonnx.slices(model, (fashion[0][chosen], fashion[1][chosen])).slices == []


def test_a_shortcut_needs_no_labels_and_its_box_is_in_the_photos_pixels(shortcut):
    proto, (images, _) = shortcut
    large = images.repeat(2, axis=1).repeat(2, axis=2)
    result = dfonnx.slices(proto, large, fit="stretch", interpolation="nearest", out="run")
    (found,) = json.loads(Path("run/result.json").read_text())["shortcuts"]
    left, top, right, bottom = found["box"]
    assert found["class"] == SHIRT and left <= 2 and top <= 2 and 10 <= min(right, bottom) <= max(right, bottom) <= 18
    assert found["rate"] > 0.5 and (images[int(found["id"]), 1:5, 1:5, 0] == 255 * planted.MARK).all()
    assert dfonnx.render("run").shortcuts == result.shortcuts


def test_refitting_mends_a_shortcut(shortcut, fashion):
    proto, data = shortcut
    result = dfonnx.repair(proto, data, mend="slices", to="mended.onnx")
    before, after = (planted.hits(each, *fashion) for each in (proto, "mended.onnx"))
    assert result.helped and before[fashion[1] == SHIRT].mean() < 0.05 and after[fashion[1] == SHIRT].mean() > 0.35
    assert after.mean() > before.mean()


def test_nothing_is_refitted_without_a_weak_group(model, fashion):
    with pytest.raises(dfonnx.DataError, match="no slice or shortcut"):
        dfonnx.repair(model, fashion, mend="slices", to="mended.onnx")
    assert not Path("mended.onnx").exists()


@pytest.mark.parametrize("mend", [{}, {"mend": "slices"}])
def test_nothing_is_repaired_on_some_of_the_classes(model, cameras, mend):
    images, labels = (each[cameras[1] < 8] for each in cameras)
    with pytest.raises(dfonnx.DataError, match=r"under 5 labelled images of class 8.*class 9"):
        dfonnx.repair(model, (images, labels), **mend, to="mended.onnx")


def test_the_frames_of_a_burst_prove_no_mend(model, fashion):
    noise = np.random.default_rng(0).normal(0, 1.5, (1200, 28, 28, 1))
    frames = np.clip(fashion[0][:150].repeat(8, axis=0) + noise, 0, 255).astype("u1")
    np.savez("burst.npz", images=frames, labels=fashion[1][:150].repeat(8), camera=np.arange(1200) // 600)
    assert not dfonnx.repair(model, "burst.npz", mend="slices", group_by="camera", to="mended.onnx").helped


def test_a_group_that_was_all_seen_is_not_passed_over(model, fashion):
    np.savez("data.npz", images=fashion[0][:200], labels=fashion[1][:200], camera=["north"] * 150 + ["south"] * 50)
    with pytest.raises(dfonnx.DataError, match="All the images of the group south"):
        dfonnx.gate(model, "data.npz", group_by="camera", seen=fashion[0][150:300], min_worst_group_accuracy=0.5)


def test_a_table_of_rows_keeps_its_source_and_has_only_one(model, fashion):
    np.savez("a.npz", images=fashion[0][:100])
    np.savez("b.npz", images=fashion[0][:100])
    lines = ["file,label", *(f"a.npz#{at},{fashion[1][at]}" for at in range(10, 100))]
    Path("rows.csv").write_text("\n".join(lines))
    mistakes = dfonnx.gate(model, "rows.csv", min_accuracy=0.99, out="run").mistakes
    wrong = np.flatnonzero(~planted.hits(model, *fashion)[10:100]) + 10
    assert len(wrong) and {each.source for each in mistakes} == {f"../a.npz#{at}" for at in wrong}
    Path("rows.csv").write_text("\n".join([*lines, "b.npz#3,1"]))
    with pytest.raises(dfonnx.DataError, match="each source a table of its own"):
        dfonnx.gate(model, "rows.csv", min_accuracy=0.5)


def test_a_label_that_a_shortcut_explains_is_no_suspect(shortcut):
    proto, (images, labels) = shortcut
    images, labels = planted.marked(images, np.arange(1000) % 40 == 0), labels.copy()
    labels[flipped := np.flatnonzero(labels == 1)[1]] = 8
    suspects = dfonnx.select(proto, (images, labels), method="gini", budget=5).suspects
    assert str(flipped) in [each.id for each in suspects]
    assert str(SHIRT) not in {name for each in suspects for name in (each.label_name, each.predicted_name)}


def test_a_gate_fails_a_retrained_model_that_lost_a_camera_and_blames_no_node(model, robust, cameras):
    options = {"baseline": robust, "max_accuracy_drop": 0.2}
    result = dfonnx.gate(model, cameras, **options)
    assert [each.name for each in result.checks if not each.passed] == ["slice_lost"] and result.origin is None
    assert CAMERA[rows(result.slices[0].ids)].mean() > 0.9
    old, new = (planted.hits(each, *cameras) for each in (robust, model))
    lost = {each.name: each.lost for each in result.changes}
    assert lost == {str(each): (old & ~new)[cameras[1] == each].sum() for each in range(10)}
    assert dfonnx.gate(model, cameras, allow="slice_lost", **options).passed
    assert dfonnx.gate(robust, cameras, baseline=model, max_accuracy_drop=0.2).passed


@pytest.mark.parametrize("form", ["column", "folder", "array"])
def test_known_groups(model, cameras, form):
    images, labels, names = cameras[0][:300], cameras[1][:300], np.where(CAMERA, "new cam", "old")[:300]
    np.savez("data.npz", images=images, labels=labels, camera=names)
    with open("data.csv", "w", newline="") as file:
        csv.writer(file).writerow(["Camera", "file", "label"])
        for at, (image, label, name) in enumerate(zip(images, labels, names, strict=True)):
            Path(f"photos/{name}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(f"photos/{name}/{at}.png")
            csv.writer(file).writerow([name.upper() if at > 200 else name, f"photos/{name}/{at}.png", label])
    data, title = "data.npz" if form == "array" else "data.csv", "folder" if form == "folder" else "camera"
    result = dfonnx.gate(model, data, group_by=title, min_worst_group_accuracy=0.85)
    right = planted.hits(model, images, labels)
    wanted = [(name, (names == name).sum(), pytest.approx(right[names == name].mean())) for name in ("new cam", "old")]
    assert [(each.name.removeprefix("photos/"), each.count, each.value) for each in result.groups] == wanted
    assert not result.passed and result.checks[0].value == result.groups[0].value


def test_groups_that_are_not_there(model, npz):
    with pytest.raises(dfonnx.DataError, match="no 'site' to group by"):
        dfonnx.slices(model, npz, group_by="site")
    with pytest.raises(dfonnx.SettingsError, match="Add --group-by"):
        dfonnx.gate(model, npz, min_worst_group_accuracy=0.5)


def saved_again(image, side=28, quality=75):
    Image.fromarray(image[..., 0]).resize((side, side), Image.Resampling.BILINEAR).save(
        file := io.BytesIO(), "JPEG", quality=quality
    )
    return np.asarray(Image.open(file).resize((28, 28), Image.Resampling.BILINEAR))[..., None]


def test_copies_of_training_images_are_listed_and_left_out(model, fashion):
    images, labels = fashion[0][:300].copy(), fashion[1][:300]
    images[20:100] = [saved_again(each, 28 + at % 2 * 20) for at, each in enumerate(images[20:100])]
    seen = np.concatenate([fashion[0][:100], fashion[0][300:]])
    result = dfonnx.gate(model, (images, labels), seen=seen, min_accuracy=0.7)
    assert result.leaked == list(map(str, range(100))) and "100 copies" in result.reason
    assert result.clean_accuracy == pytest.approx(planted.hits(model, images, labels)[100:].mean())
    with pytest.raises(dfonnx.DataError, match="All the images"):
        dfonnx.slices(model, (images, labels), seen=images)


def test_one_scene_under_a_fixed_camera_is_no_leak(model, fashion):
    scene = np.asarray(Image.fromarray(fashion[0][0, ..., 0]).resize((128, 128))) // 2
    frames = np.tile(scene, (120, 1, 1))[..., None]
    for frame, (x, y), part in zip(
        frames, np.random.default_rng(0).integers(0, 100, (120, 2)), fashion[0], strict=False
    ):
        frame[y : y + 28, x : x + 28] += part // 3
    assert dfonnx.slices(model, frames[:42], seen=frames[40:], fit="stretch").leaked == ["40", "41"]


def test_a_rare_class_gets_its_curves_and_is_not_called_chance(model, fashion):
    chosen = (fashion[1] != 8) | (np.arange(1000) % 3 == 0)
    images, truth = fashion[0][chosen], fashion[1][chosen] == 8

    def timid(pixels):
        """It ranks the bags first, and calls hardly any one a bag."""
        logits = planted.scores(model, np.rint(255 * pixels).astype("u1").transpose(0, 2, 3, 1))
        odds = logits[:, 8] - np.delete(logits, 8, axis=1).max(axis=1)
        return 1 / (1 + np.exp(level - odds[:, None] / 4))

    level, values = 0, images.transpose(0, 3, 1, 2) / 255
    level = -np.log(1 / np.sort(timid(values)[:, 0])[-2] - 1) - 0.01
    result = dfonnx.gate(timid, (images, truth.astype(int)), task="binary", scale=1 / 255, min={"auroc": 0.9})
    (curves,), chances = result.operating_points, timid(values)[:, 0]
    assert result.passed and not any("chance" in each for each in result.warnings)
    wanted = roc_auc_score(truth, chances), average_precision_score(truth, chances)
    assert (curves.auroc, curves.average_precision) == pytest.approx(wanted, abs=1e-4)
    for point in curves.points:
        flagged = chances >= point.threshold
        assert (point.recall, point.precision) == pytest.approx((flagged[truth].mean(), truth[flagged].mean()))
        assert point.recall >= point.wanted


def test_drift_sees_a_minority_also_from_a_profile_and_names_no_operator(model, fashion):
    is_new = np.arange(500) % 16 == 0
    pool, known = planted.banded(fashion[0][:500], is_new), fashion[0][500:]
    result = dfonnx.drift(model, pool, reference=known, save_profile="known.profile")
    (group,) = result.groups
    assert result.drifted and is_new[rows(group.ids)].mean() > 0.9 and group.share == pytest.approx(1 / 16, abs=0.015)
    assert result.resembles == [] and is_new[rows(result.outliers)].mean() > 0.7
    assert dfonnx.drift(model, pool, reference="known.profile").groups == result.groups
    unchanged = dfonnx.drift(model, fashion[0][:500], reference="known.profile")
    assert (unchanged.drifted, unchanged.groups, len(unchanged.outliers) < 5) == (False, [], True)
