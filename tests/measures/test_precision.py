import pickle

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dfonnx.measures.metric import Measurement
from dfonnx.measures.precision import AveragePrecision, Ranking, ap, ap50
from tests.tasks.scenes import found, objects, random_answer, random_boxes, random_objects, rows_of

BOX = [10, 10, 30, 30]

AP, AP50 = ap(None), ap50(None)


def as_coco(images):
    """Each image is a list of (box, class, other fields)."""
    notes = []
    for image, entries in enumerate(images):
        for (left, top, right, bottom), label, fields in entries:
            box = [left, top, right - left, bottom - top]
            notes.append({"id": len(notes) + 1, "image_id": image, "category_id": label, "bbox": box, **fields})
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": label} for label in range(5)],
        "annotations": notes,
    }
    coco.createIndex()
    return coco


def pycocotools(answers, labels):
    truth, boxes = [], []
    for answer, label in zip(answers, labels, strict=True):
        # COCO has no "difficult", but it ignores an object whose area is out of range.
        flags = zip(label.crowd, label.difficult, strict=True)
        fields = [{"iscrowd": int(crowd), "area": -1 if difficult else 1} for crowd, difficult in flags]
        truth.append(zip(label.boxes.tolist(), label.classes.tolist(), fields, strict=True))
        fields = [{"score": score, "area": 1} for score in answer.scores]
        boxes.append(zip(answer.boxes.tolist(), answer.classes.tolist(), fields, strict=True))
    evaluation = COCOeval(as_coco(truth), as_coco(boxes), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize("seed", range(24))
def test_ap_equals_pycocotools(seed):
    chance = np.random.default_rng(seed)
    labels = [random_objects(chance, crowd=0.15, difficult=0.2 * (seed % 3 == 0)) for _ in range(30)]
    answers = [random_answer(chance, each, tied=seed % 2 == 0) for each in labels]
    labels += [objects([]), objects([BOX])]
    answers += [found([BOX, BOX], [0, 4], 0.5), found([])]
    oracle = pycocotools(answers, labels)

    rows = rows_of(AP, answers, labels)
    assert AP.compute(rows) == pytest.approx(oracle.stats[0], abs=1e-9)
    assert AP50.compute(rows_of(AP50, answers, labels)) == pytest.approx(oracle.stats[1], abs=1e-9)
    by_class = oracle.eval["precision"][:, :, :4, 0, -1].mean(axis=(0, 1))
    assert AP.by_class(rows) == pytest.approx(dict(enumerate(by_class)), abs=1e-9)


def test_a_recall_exactly_on_a_level_is_rounded_as_in_pycocotools():
    labels = [objects([BOX])] * 100
    answers = [found([BOX])] * 35 + [found([])] * 65
    assert AP.compute(rows_of(AP, answers, labels)) == pytest.approx(pycocotools(answers, labels).stats[0], abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_weights_equal_repeating_the_images(seed):
    chance = np.random.default_rng(seed)
    labels = [random_objects(chance, classes=12, crowd=0.15) for _ in range(15)]
    rows = rows_of(AP, [random_answer(chance, each) for each in labels], labels)
    weights = chance.integers(0, 4, len(rows))
    weighted = Ranking(rows, len(AP.overlaps)).mean(weights)
    assert weighted == pytest.approx(AP.compute(np.repeat(rows, weights)), abs=1e-12)


def test_batches_add_up_even_when_one_is_empty():
    batches = [([found([BOX])], [objects([BOX])]), ([], []), ([found([BOX], scores=0.95)], [None])]
    first, empty, last = (Measurement.of(AP, rows_of(AP, *batch)) for batch in batches)
    assert (first.value, empty.value, last.value) == (pytest.approx(1), None, None)
    assert (first + empty + last).value == pytest.approx(0.5)
    assert AP.by_class(empty.rows) == {}
    assert AP.estimate(empty.rows, np.arange(0)) is None


def test_a_model_without_boxes_scores_zero():
    assert AP.compute(rows_of(AP, [found([])], [objects([BOX])])) == 0


def test_a_full_row_is_small():
    chance = np.random.default_rng(0)
    rows = rows_of(AP, [found(random_boxes(chance, 100))], [random_objects(chance)])
    assert len(pickle.dumps(rows[0])) < 1200


def test_more_thresholds_than_a_row_holds_are_refused():
    with pytest.raises(ValueError, match="1 to 16 IoU thresholds"):
        rows_of(AveragePrecision((0.5,) * 17), [found([BOX])], [None])
