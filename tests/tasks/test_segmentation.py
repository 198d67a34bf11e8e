import json

import numpy as np
import pytest
from scipy import ndimage

import dfonnx
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.geometry import Fitted, Transform
from dfonnx.measures.tally import agreement_of, metric_of
from dfonnx.options.shared import ModelSettings
from dfonnx.tasks.abilities import Mutated, counts_of, finds_nothing
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.predictions import as_rows
from dfonnx.tasks.segmentation.masks import Mask
from dfonnx.tasks.segmentation.task import Segmentation
from dfonnx.tasks.task import changed
from tests.scenes import NAMES, scenes, segmenter, write

SIDE = 40
WHOLE = Transform.identity(SIDE, SIDE)
CHANCE = np.random.default_rng(0)


def clues_of(*arrays, operator="Conv", name="out", **options):
    outputs = [
        Output(f"{name}{number}", "", each.shape, each.dtype.kind == "f", operator)
        for number, each in enumerate(arrays)
    ]
    samples = {output.name: [each] for output, each in zip(outputs, arrays, strict=True)}
    return Clues(outputs, samples, ModelSettings(**options), (SIDE, SIDE))


def predict(scores, frame=WHOLE, **options):
    task = Segmentation.build(clues_of(scores, **options))
    return task, task.decode({"out0": scores[None]}, lambda row: frame)


def patch(top, left, height, width, number=1):
    classes = np.zeros((SIDE, SIDE), np.int16)
    classes[top : top + height, left : left + width] = number
    return classes


def logits(classes, lead=5):
    return lead * np.eye(3, dtype=np.float32)[classes]


def label(classes):
    return as_rows([Mask(classes.astype(np.int16), classes.size)])


def shifted(right, covered=None):
    return Transform(np.array([[1.0, 0, right], [0, 1, 0], [0, 0, 1]]), WHOLE.source, WHOLE.target, True, covered)


def test_scores_are_resized_to_the_photo_without_the_padding_and_then_decided():
    scores = CHANCE.normal(size=(5, 10, 10)).astype(np.float32)
    letterbox = Fitted(np.zeros((1, SIDE, SIDE, 3)), np.array([[100, 50, 0.4, 0.4, 0, 10]])).transform(0)
    truth = CHANCE.integers(-1, 4, (50, 100))
    y, x = np.mgrid[:50, :100] + 0.5
    places = [(y * 0.4 + 10) / 4 - 0.5, x * 0.4 / 4 - 0.5]
    found = np.argmax([ndimage.map_coordinates(each, places, order=1, mode="nearest") for each in scores], axis=0)
    pairs = [((found == number) & (truth >= 0), truth == number) for number in range(5)]
    expected = [(mine & theirs).sum() / (mine | theirs).sum() for mine, theirs in pairs]
    task, seen = predict(scores, letterbox)
    metric = metric_of(task, "miou")
    rows = metric.update(seen, label(truth))
    assert list(metric.by_class(rows).values()) == pytest.approx(expected)
    assert metric.compute(metric.merge(np.concatenate([rows, rows]))) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(
    ("form", "layout", "options"),
    [
        ("softmax", {}, {}),
        ("softmax", {"channels_last": True}, {}),
        ("softmax", {"stride": 2}, {}),
        ("logits", {"auxiliary": True}, {"classes": NAMES}),
        ("classes", {}, {"classes": NAMES}),
        ("sigmoid", {}, {"classes": ["red"]}),
        ("logit", {"channels_last": True}, {"threshold": 0.5}),
    ],
)
@pytest.mark.slow
def test_each_layout_is_recognised_and_finds_the_patches(tmp_path, form, layout, options):
    pixels, masks = scenes(20, height=64, width=96)
    images, labels = write(tmp_path, pixels, masks * (masks == 1) if form in ("sigmoid", "logit") else masks)
    result = dfonnx.gate(segmenter(form, **layout), images, labels=labels, min_miou=0.5, **options)
    assert result.task == "segmentation"
    assert 0.9 < result.metrics["miou"] < 1


@pytest.mark.parametrize(
    "clues",
    [
        clues_of(CHANCE.normal(0, 3, (3, SIDE, SIDE))),
        clues_of(CHANCE.normal(0, 3, (1, SIDE, SIDE))),
        clues_of(CHANCE.random((1, SIDE, SIDE)), operator="Sigmoid"),
        clues_of(CHANCE.integers(0, 255, (SIDE, SIDE))),
        clues_of(CHANCE.normal(0, 3, (17, 10, 10))),
        clues_of(CHANCE.normal(0, 3, (18, SIDE, SIDE)), CHANCE.normal(0, 3, (18, 20, 20))),
        clues_of(CHANCE.normal(0, 3, (21, SIDE, SIDE)), tolerance=0.1),
    ],
    ids=["picture", "depth", "disparity", "grey levels", "keypoints", "heads", "tolerance"],
)
def test_what_may_be_something_else_is_not_claimed(clues):
    assert Segmentation.guess(clues) is None


def test_a_guess_from_the_shape_says_so():
    assert "shape alone" in Segmentation.guess(clues_of(CHANCE.normal(0, 3, (21, SIDE, SIDE))))


def test_what_cannot_be_read_is_refused():
    with pytest.raises(SettingsError, match="can be told from its classes"):
        predict(np.zeros((SIDE, SIDE, SIDE)))
    with pytest.raises(SettingsError, match="several sigmoids"):
        predict(np.zeros((3, SIDE, SIDE)), operator="Sigmoid")
    with pytest.raises(ModelError, match="classes are 0 to 2"):
        predict(patch(0, 0, 5, 5, 3), classes=NAMES)


@pytest.mark.parametrize(("value", "operator"), [(0.7, "Sigmoid"), (0.85, "Conv")])
def test_the_threshold_is_a_probability(value, operator):
    scores = np.full((SIDE, SIDE), value)
    found = [predict(scores, operator=operator, threshold=each)[1].rows[0].seen.shares() for each in (0.69, 0.71)]
    assert found == [{1: 1}, {0: 1}]


@pytest.mark.parametrize(
    ("before", "after", "differs"),
    [
        (patch(0, 0, 4, 4), patch(0, 0, 0, 0), True),  # exactly 1%
        (patch(0, 0, 3, 5), patch(0, 0, 0, 0), False),
        (patch(0, 0, 0, 0), patch(0, 0, 4, 4), True),
        (patch(0, 0, 3, 5), patch(0, 0, 4, 5), False),  # it only crosses the line
        (patch(0, 0, 10, 10), patch(0, 0, 10, 5), False),  # exactly one half
        (patch(0, 0, 10, 10), patch(0, 0, 7, 7), True),
    ],
)
def test_a_change_is_a_large_class_that_overlaps_by_under_half(before, after, differs):
    task, seen = predict(logits(after))
    assert changed(task, seen, predict(logits(before))[1]).tolist() == [differs]
    assert task.errors(seen, label(before)).tolist() == [differs]


def test_a_less_sure_model_has_less_margin_and_more_doubt():
    mask = patch(5, 5, 10, 10)
    (task, sure), (_, unsure) = predict(logits(mask)), predict(logits(mask, 1))
    assert 0 < task.margin(unsure, label(mask)) < task.margin(sure, label(mask))
    assert task.doubt(sure, [sure]) < task.doubt(unsure, [unsure])
    assert task.doubt(sure, [sure]) < task.doubt(sure, [predict(logits(patch(5, 5, 10, 8)))[1]])


def test_masks_move_with_the_image_and_what_is_out_of_view_is_not_judged():
    truth = patch(5, 5, 10, 10) + patch(25, 32, 10, 8, 2)
    task, clean = predict(logits(truth))
    # The green patch has left the frame, something shows in the uncovered strip, and half the red patch is covered.
    covered = patch(5, 15, 10, 5) > 0
    _, moved = predict(logits(patch(5, 20, 10, 5) + patch(0, 0, 30, 10, 2)), shifted(10, covered))
    metric = metric_of(task, "miou")
    assert metric.by_class(metric.update(moved, label(truth))) == {0: 1, 1: 1}
    assert not changed(task, moved, clean)
    assert changed(task, predict(logits(truth), shifted(10))[1], clean)


def test_a_mask_of_another_size_is_scaled_unless_its_proportions_differ():
    mask = patch(4, 8, 10, 10)
    task, seen = predict(logits(mask))
    assert agreement_of(task).compute(agreement_of(task).update(seen, label(mask[::2, ::2]))) == 1
    with pytest.raises(DataError, match="40x20 and its photo 40x40"):
        agreement_of(task).update(seen, label(mask[::2]))


def test_nan_is_all_wrong():
    mask = patch(0, 0, 10, 16)
    task, seen = predict(logits(mask) * np.nan)
    assert task.margin(seen, label(mask)) == -np.inf
    assert agreement_of(task).compute(agreement_of(task).update(seen, label(mask))) == 0
    assert task.error_counts(seen, label(mask)) == {(0, "missed"): 900, (1, "missed"): 100}
    assert not task.correct(predict(logits(mask))[1], task.answers(seen))


def test_a_saved_failure_is_judged_again_from_the_mutant_alone():
    task, clean = predict(logits(patch(5, 5, 10, 16)))
    scores = logits(patch(5, 15, 10, 16, 2)[::-1] + patch(5, 15, 10, 4))
    pixels = np.zeros((SIDE, SIDE, 1), np.uint8)
    mutated = Mutated(pixels, pixels, predict(scores, shifted(10))[1], clean.rows[0], clean.rows[0])
    found = task.breakage(mutated, NAMES)
    assert (found.kind, found.class_index, found.size, found.fault_type) == ("region", 1, "large", "lost red")
    assert task.name(found.predicted, NAMES).startswith("green 10%, red")
    assert [np.argwhere(each.any(axis=2))[0].tolist() for each in found.pictures] == [[5, 5], [5, 15]]
    expected = task.revive([json.loads(json.dumps(found.expected))])
    assert task.margin(predict(scores)[1], expected) == task.margin(mutated.predictions, clean.rows) < 0
    assert task.correct(predict(logits(patch(5, 15, 10, 16)))[1], expected)


def test_finding_nothing_is_barren_but_not_flat():
    task, empty = predict(np.zeros((SIDE, SIDE)), operator="Sigmoid")
    assert not task.is_flat(type(empty).join([empty] * 8))
    assert finds_nothing(task, counts_of(task, empty))
    task, fixed = predict(logits(patch(0, 0, 9, 9)))
    assert task.is_flat(type(fixed).join([fixed] * 8))
    assert not task.is_flat(type(fixed).join([fixed, predict(logits(patch(0, 0, 9, 9), 4))[1]]))
    assert not finds_nothing(task, counts_of(task, fixed))


def test_agreement_and_gaps_survive_another_size(tmp_path):
    images, _ = write(tmp_path, *scenes(20, height=64, width=64))
    baseline = segmenter(side=64)
    assert dfonnx.gate(segmenter(), images, baseline=baseline, min_agreement=0.8).passed
    assert not dfonnx.gate(segmenter(contrast=0.7), images, baseline=baseline, min_agreement=0.8).passed
    task, large = predict(logits(patch(0, 0, 10, 10)))
    other, small = predict(logits(patch(0, 0, 10, 8))[::2, ::2])
    assert other.gaps(small, task, large)[:, 0] == pytest.approx([1600, 40], abs=2)


def test_a_baseline_of_another_size_can_be_fuzzed_against():
    found = dfonnx.fuzz(segmenter(contrast=0.58), scenes()[0], baseline=segmenter(side=64), operators=["contrast"])
    assert found.failures


def test_failures_replay_and_a_better_model_mends_them(tmp_path):
    pixels, fragile = scenes()[0], segmenter(contrast=0.58)
    found = dfonnx.fuzz(fragile, pixels, operators=["contrast"], out=tmp_path / "run")
    assert dfonnx.replay(fragile, tmp_path / "run").still_failing == len(found.failures) > 0
    assert dfonnx.replay(segmenter(), tmp_path / "run").still_failing == 0
