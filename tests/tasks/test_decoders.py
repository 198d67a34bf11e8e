import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from dfonnx.errors import ModelError, SettingsError, is_users
from dfonnx.graph.model import load_model
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.describing import describe
from dfonnx.tasks.decoders.candidates import detect
from dfonnx.tasks.decoders.choosing import chosen, fitting, looks_like_a_detector
from tests import graphs, heads

HEADS = [
    ("yolo", heads.yolo),
    ("yolo", partial(heads.yolo, transposed=False)),
    ("yolo", partial(heads.yolo, masks=True)),
    ("yolov5", heads.yolov5),
    ("yolov5", partial(heads.yolov5, masks=True)),
    ("yolox", heads.yolox),
    ("nanodet", heads.nanodet),
    ("detr", heads.detr),
    ("rows", heads.rows6),
    ("rows", heads.rows7),
    ("boxes-scores", heads.boxes_scores),
    ("boxes-scores", partial(heads.boxes_scores, softmax=False)),
    ("nms", heads.nms),
    ("nms", heads.ssd),
    ("nms", heads.torchvision),
]
NAMES = {"names": "{0: 'cat', 1: 'dog', 2: \"hen's egg\"}"}


def assert_planted(decoder, outputs):
    boxes, scores, classes = detect(decoder, outputs, 0.01, 0.65)
    assert (boxes.dtype, scores.dtype, classes.dtype) == ("f8", "f8", "i8")
    np.testing.assert_allclose(boxes[:, :4], heads.BOXES, atol=1e-3)
    np.testing.assert_allclose(scores, heads.SCORES, atol=1e-3)
    np.testing.assert_array_equal(classes, heads.CLASSES)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("probes_find", [False, True])
@pytest.mark.parametrize(("name", "build"), HEADS)
def test_each_head_gives_its_planted_boxes(name, build, probes_find, named):
    ragged = build in (heads.rows7, heads.torchvision)
    decoder = chosen(heads.clues(build(probes_find), ragged, decoder=name if named else None))
    assert decoder.name == name
    assert decoder.class_count == (0 if name in ("rows", "nms") else heads.CLASS_COUNT)
    assert decoder.counts_gaps == (build in (heads.ssd, heads.torchvision))
    assert_planted(pickle.loads(pickle.dumps(decoder)), build())
    assert detect(decoder, build(False), 0.01, 0.65)[0][:, :4].shape == (0, 4)


def test_a_few_anchors_on_no_grid_are_enough():
    rows = [*range(8), *heads.PLANTED]
    for outputs in ({"y": heads.yolo()["output0"][:, rows]}, {"y": heads.yolov5()["output0"][rows]}):
        assert_planted(chosen(heads.clues(outputs)), outputs)


def test_finished_rows_are_not_read_sideways():
    outputs = heads.rows6()
    outputs["output0"][2:4] = outputs["output0"][:2]
    assert [decoder.name for decoder in fitting(heads.clues(outputs))] == ["rows"]


def test_boxes_come_best_first_and_ties_keep_their_order():
    outputs = heads.rows6()
    scores = np.random.default_rng(0).integers(1, 9, 300) / 8
    outputs["output0"][:] = [(0, 0, 50, 50, score, row) for row, score in enumerate(scores)]
    classes = detect(chosen(heads.clues(outputs)), outputs, 0.01, 0.65)[2]
    np.testing.assert_array_equal(classes, np.argsort(-scores, kind="stable")[:100])


def test_where_two_fit_the_user_or_the_names_decide():
    outputs = heads.yolov5(per_cell=1)
    with pytest.raises(SettingsError, match="--decoder yolo or --decoder yolov5"):
        chosen(heads.clues(outputs))
    assert_planted(chosen(heads.clues(outputs, decoder="yolov5")), outputs)
    decoder = chosen(heads.clues(outputs, metadata=NAMES))
    assert (decoder.name, decoder.names) == ("yolov5", ("cat", "dog", "hen's egg"))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("extra", [np.full((6, len(heads.CELLS)), 30), np.full((1, len(heads.CELLS)), 0.4)])
def test_keypoints_and_angles_are_not_classes(extra, transposed):
    table = np.vstack([heads.yolo()["output0"], extra]).astype("f4")
    clues = heads.clues({"output0": table if transposed else table.T})
    assert not fitting(clues) and looks_like_a_detector(clues)


def test_a_name_cannot_force_the_wrong_shape():
    with pytest.raises(SettingsError, match="Use --decoder yolo,"):
        chosen(heads.clues(heads.yolo(), decoder="nanodet"))


@pytest.mark.parametrize("shapes", [[(7, 126)], [(126, 8)], [(300, 6)], [(50, 4), (50, 3)], [(10, 4), (10,), (10,)]])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
@pytest.mark.parametrize("scale", [1, 50, np.nan])
def test_arbitrary_tensors_fit_nothing(shapes, draw, scale):
    make = getattr(np.random.default_rng(0), draw)
    assert not fitting(heads.clues({f"y{number}": make(shape) * scale for number, shape in enumerate(shapes)}))


def test_scores_that_a_quantizer_rounded_up_count_as_one():
    outputs = {"output0": np.rint(heads.yolo()["output0"] / 1.43) * 1.43}
    _, scores, classes = detect(chosen(heads.clues(outputs)), outputs, 0.001, 0.65)
    assert (scores.tolist(), classes.tolist()) == ([1], [2])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda rows: rows[:, [0, 1, 2, 3, 4, 6, 5]], "whole numbers"),
        (lambda rows: rows[:, [0, 3, 4, 1, 2, 5, 6]], "end before they start"),
        (lambda rows: rows * [1, 1, 1, 1, 1, 1, 100], "scores run from"),
        (lambda rows: rows / [1, 96, 64, 96, 64, 1, 1], "pixels were expected"),
    ],
)
def test_what_empty_probes_hid_is_refused_later(change, problem):
    decoder = chosen(heads.clues(heads.rows7(False), ragged=True))
    with pytest.raises(ModelError, match=f"{problem}.*--decoder.*--task tensor"):
        detect(decoder, {"detections": change(heads.rows7()["detections"])}, 0.01, 0.65)


def test_only_a_head_that_needs_nms_loses_its_duplicates():
    dense, final = heads.yolo(), heads.rows6()
    dense["output0"][:, 0] = dense["output0"][:, heads.PLANTED[0]]
    final["output0"][2:] = final["output0"][0]
    assert_planted(chosen(heads.clues(dense)), dense)
    assert len(detect(chosen(heads.clues(final)), final, 0.01, 0.65)[0]) == 100


def test_a_function_in_a_file_reaches_another_process():
    Path("mine.py").write_text(
        "def read(outputs, size):\n"
        "    assert size == (64, 96)\n"
        "    rows = outputs['output0'][0, [1, 0, 0]]\n"
        "    return rows[:, :4], rows[:, 4], rows[:, 5]\n"
    )
    decoder = chosen(heads.clues(heads.rows6(), decoder="mine.py:read"))
    assert decoder.name == "mine.py:read"
    assert_planted(decoder, heads.rows6())
    code = "import pickle, sys; d, o = pickle.load(sys.stdin.buffer); print(len(d.candidates(o, 0.1)[0]))"
    worker = subprocess.run([sys.executable, "-c", code], input=pickle.dumps((decoder, heads.rows6())), stdout=-1)
    assert worker.stdout.strip() == b"3"
    for given, problem in (("mine.py:reed", "Did you mean 'read'"), ("absent.py:read", "cannot read")):
        with pytest.raises(SettingsError, match=problem):
            chosen(heads.clues(heads.rows6(), decoder=given))


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (None, "not three arrays"),
        ((heads.BOXES, [0.5], [0]), "the shapes"),
        ((heads.BOXES * np.nan, heads.SCORES, heads.CLASSES), "NaN"),
        ((heads.BOXES, heads.SCORES, [0, -1]), "negative class"),
    ],
)
def test_a_functions_result_is_checked(result, problem):
    decoder = chosen(heads.clues(heads.rows6(), decoder=lambda outputs, size: result))
    with pytest.raises(SettingsError, match=problem):
        detect(decoder, heads.rows6(), 0.01, 0.65)


def test_a_functions_exception_stays_the_users():
    decoder = chosen(heads.clues(heads.rows6(), decoder=lambda outputs, size: outputs["absent"]))
    with pytest.raises(KeyError) as caught:
        detect(decoder, heads.rows6(), 0.01, 0.65)
    assert is_users(caught.value)


@pytest.mark.parametrize(
    ("task", "options", "frame"),
    [
        ("detect", {"size": (64, 64), "bgr": True}, (64, 64, "letterbox", 114)),
        ("segment", {}, (32, 64, "letterbox", 114)),
        ("detect", {"fit": "stretch"}, (32, 64, "stretch", 0)),
        ("classify", {}, (32, 64, "crop", 0)),
    ],
)
def test_ultralytics_metadata_sets_the_size_and_the_fit_unless_they_are_given(task, options, frame):
    model = graphs.classifier(("N", 3, "H", "W"))
    helper.set_model_props(model, NAMES | {"task": task, "imgsz": "[32, 64]"})
    subject = describe(load_model(model), ModelSettings(task="tensor", **options))
    used = subject.feed.frame
    assert (used.height, used.width, used.fit, used.pad_value) == frame


REAL = {
    "yolov8n": "yolo",
    "yolov5n": "yolov5",
    "yolox_nano.": "yolox",
    "yolox_nano_nms4": "nms",
    "yolox_nano_rows7": "rows",
    "nanodet": "nanodet",
    "ssd": "nms",
    "ultraface": "boxes-scores",
}


def test_which_decoder_each_real_model_gets(shared):
    others = ("wild/blazeface*", "wild/ppocr*", "wild/super*", "wild/dronet*", "more/*", "subjects/*", "exports/label*")
    paths = [path for pattern in ("detection/*", *others) for path in (shared / "models").glob(f"{pattern}.onnx")]
    assert len(paths) > 20
    for path in paths:
        clues = describe(load_model(path), ModelSettings(task="tensor")).clues
        expected = [name for start, name in REAL.items() if path.name.startswith(start)]
        assert [decoder.name for decoder in fitting(clues)] == expected, path.name
        assert looks_like_a_detector(clues) == bool(expected or "blazeface" in path.name), path.name
