"""Every command on a tiny detector whose boxes follow the patches of its images."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from pycocotools.coco import COCO

import dfonnx
from tests import graphs, scenes

OPTIONS = {"decoder": "boxes-scores", "classes": scenes.NAMES[1:]}
PAGE = (Path(__file__).parents[2] / "docs/detectors.md").read_text(encoding="utf-8")
FRAIL = 0.56  # it only just sees the patches


@pytest.fixture
def masks():
    pixels, masks = scenes.scenes(24, 48, 64)
    scenes.write(Path(), pixels, masks)
    scenes.coco(Path(), masks)
    return masks


def plain_run(model, path):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    boxes, scores = session.run(None, {"x": np.float32(Image.open(path)).transpose(2, 0, 1)[None] / 255})
    return boxes[0], scores[0].diagonal()


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "letterbox-corner"])
def test_boxes_come_back_to_the_photo_and_move_with_a_mutation(masks, fit):
    result = dfonnx.scan(scenes.detector(), "instances.json", fit=fit, operators=["shift", "scale"], **OPTIONS)
    assert (result.task, result.metrics["ap50"], result.flip_rate) == ("detection", 1, 0)
    assert result.mutated_metrics["ap50"] > 0.9


def test_a_loss_is_broken_down_by_type_and_class(masks):
    shifted, healthy = scenes.detector(shift=5), scenes.detector()
    result = dfonnx.gate(shifted, "images", baseline=healthy, min_agreement=0.9, **OPTIONS)
    assert (result.passed, result.checks[0].value, "misplaced" in result.reason) == (False, 0, True)
    result = dfonnx.compare(healthy, shifted, "instances.json", out="run", **OPTIONS)
    assert (result.breakdown.errors[0].type, len(result.breakdown.classes)) == ("misplaced", 2)


def test_a_baseline_whose_classes_are_in_another_order_is_refused(masks):
    models = scenes.detector(), scenes.detector()
    for model, names in zip(models, ("{0: 'red', 1: 'green'}", "{0: 'green', 1: 'red'}"), strict=True):
        onnx.helper.set_model_props(model, {"names": names})
    with pytest.raises(dfonnx.ModelError, match="another order"):
        dfonnx.gate(models[1], "images", baseline=models[0], min_agreement=0.9)


@pytest.mark.slow
def test_a_failure_is_a_real_loss_and_replays(masks):
    frail = scenes.detector(FRAIL)
    result = dfonnx.fuzz(frail, "images", out="run", **OPTIONS)
    assert len(result.failures) > 4
    for failure in result.failures:
        clean, mutant = (plain_run(frail, Path("run", each))[1] for each in (failure.source, failure.image))
        assert failure.kind == "lost"
        assert clean[failure.class_index] >= 0.5
        assert mutant[failure.class_index] < 0.25
    assert [dfonnx.replay(each, "run", **OPTIONS).still_failing for each in (frail, scenes.detector())] == [
        len(result.failures),
        0,
    ]
    assert not dfonnx.gate(frail, "images", regressions="run", **OPTIONS).passed


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_exported_boxes_are_in_the_photos_pixels(masks, form):
    dfonnx.select(scenes.detector(), "images", budget=4, export=form, fit="letterbox", out="run", **OPTIONS)
    if form == "yolo":
        found = [
            (int(path.stem), int(number) + 1, np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * [64, 48, 64, 48])
            for path in Path("run").rglob("[0-9]*.txt")
            for number, x, y, w, h in np.loadtxt(path)
        ]
    else:
        coco = COCO("run/annotations.json")
        found = [
            (
                int(Path(coco.imgs[each["image_id"]]["file_name"]).stem),
                scenes.NAMES.index(coco.cats[each["category_id"]]["name"]),
                np.add(each["bbox"], [0, 0, *each["bbox"][:2]]),
            )
            for each in coco.anns.values()
        ]
    assert len(found) == 8
    for image, colour, box in found:
        assert box == pytest.approx(scenes.box_of(masks[image] == colour), abs=2.1)


def test_init_finds_the_channel_order_by_ap(masks):
    net = graphs.Net(("N", 3, scenes.SIDE, scenes.SIDE))
    model = net.model(*scenes.box_head(net, scenes.logits(net)), declares=False)
    wants_bgr = graphs.with_weight(model, "Conv", 0, lambda weights: np.copyto(weights, weights[:, ::-1].copy()))
    dfonnx.init(wants_bgr, "instances.json", to="dfonnx.toml", **OPTIONS)
    assert "bgr = true" in Path("dfonnx.toml").read_text()


@pytest.mark.parametrize(
    "words", [["repair", "-o", "new.onnx"], ["select", "--method", "gini"], ["gate", "--min-accuracy", "0.5"]]
)
def test_what_cannot_serve_a_detector_says_so(run, masks, words):
    onnx.save(scenes.detector(), "model.onnx")
    done = run(words[0], "model.onnx", "instances.json", "--decoder", "boxes-scores", *words[1:])
    assert (done.returncode, "detection" in done.stderr) == (2, True), done.stderr


def test_the_manuals_decoder_loads_only_from_the_command_line(run, masks):
    onnx.save(scenes.detector(), "model.onnx")
    Path("own.py").write_text(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0] + "open('loaded', 'w').close()")
    words = ["gate", "model.onnx", "instances.json", "--min-ap50", 0.9, "--json"]
    Path("dfonnx.toml").write_text('decoder = "own.py:decode"')
    assert (run(*words).returncode, Path("loaded").exists()) == (2, False)
    Path("dfonnx.toml").unlink()
    done = run(*words, "--decoder", "own.py:decode")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["checks"][0]["value"] == 1


@pytest.mark.slow
def test_the_walk_from_an_export_to_its_gate(run, masks):
    for name, contrast in (("yolo", scenes.CONTRAST), ("int8", scenes.CONTRAST + 0.001)):
        onnx.save(scenes.detector(contrast), f"{name}.onnx")
    Path("labels").mkdir()
    for number, mask in enumerate(masks):
        boxes = np.array([scenes.box_of(mask == colour) for colour in (1, 2)]) / [64, 48, 64, 48]
        rows = np.column_stack([[0, 1], (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        np.savetxt(f"labels/{number:03d}.txt", rows, "%g")
    Path("data.yaml").write_text("val: images\nnames: [red, green]\n")
    Path("photos").mkdir()
    for path in Path("images").iterdir():
        Path("photos", path.name).write_bytes(path.read_bytes())
    lines = re.findall(r"^ +dfonnx (.*)", PAGE, re.MULTILINE)
    assert len(lines) == 7
    for line in lines:
        done = run(*shlex.split(line))
        assert done.returncode == 0, (line, done.stdout, done.stderr)
