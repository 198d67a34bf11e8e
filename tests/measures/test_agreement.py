from dataclasses import replace

import numpy as np
import pytest

from dfonnx.geometry import Transform
from dfonnx.measures.precision import BoxAgreement
from dfonnx.tasks.detection.boxes import overlaps
from tests.tasks.scenes import SIZE, found, random_answer, random_objects, rows_of, shifted

F1 = BoxAgreement(0.3)
BOX = [10, 10, 30, 30]


def slow_f1(answers, baselines, least):
    right = total = 0
    for answer, baseline in zip(answers, baselines, strict=True):
        answer, baseline = answer.above(F1.threshold), baseline.above(F1.threshold)
        total += len(answer) + len(baseline)
        table = overlaps(answer, baseline) * (answer.classes[:, None] == baseline.classes)
        for row in table[:, ::-1]:  # reversed, because the last of equally good boxes is taken
            if row.max(initial=0) >= least:
                table[:, -1 - row.argmax()] = 0
                right += 1
    return 2 * right / total


@pytest.mark.parametrize("seed", range(8))
def test_f1_equals_a_slow_version(seed):
    chance = np.random.default_rng(seed)
    labels = [random_objects(chance) for _ in range(30)]
    answers, baselines = ([random_answer(chance, each, tied=True) for each in labels] for _ in range(2))
    rows = rows_of(F1, answers, baselines)
    assert F1.compute(rows) == pytest.approx(np.mean([slow_f1(answers, baselines, least) for least in (0.5, 0.75)]))
    assert F1.compute(F1.merge(rows)) == F1.compute(rows)
    rate = F1.estimate(rows, np.arange(30)).rate
    assert 0 < rate.low < F1.compute(rows) < rate.high < 1


def test_without_boxes_there_is_nothing_to_measure():
    assert F1.compute(rows_of(F1, [found([BOX], scores=0.2)], [found([BOX], scores=0.2)])) is None
    assert F1.compute(F1.merge(rows_of(F1, [], []))) is None
    assert F1.compute(rows_of(F1, [found([BOX], scores=0.3)], [None])) == 0


TURNED = Transform(np.array([[0.8, -0.6, 40], [0.6, 0.8, -20], [0, 0, 1]]), SIZE, SIZE, True)


@pytest.mark.parametrize("frame", [shifted(20), shifted(0, np.ones(SIZE, bool)), TURNED])
def test_a_model_agrees_with_itself_on_mutants(frame):
    answer = found([BOX, [-30, 50, 25, 70], [60, 60, 60, 80]], frame=frame)
    assert F1.compute(rows_of(F1, [answer], [replace(answer, frame=replace(frame))])) == 1


def test_a_clean_box_that_leaves_the_view_is_not_missed():
    clean = found([BOX, [80, 10, 100, 30]])
    assert F1.compute(rows_of(F1, [found([[40, 10, 60, 30]], frame=shifted(30))], [clean])) == 1
