import numpy as np
import pytest

from dfonnx.measures.precision import ap
from tests.tasks.scenes import random_answer, random_objects, rows_of

AP = ap(None)


def population(count, classes=4):
    """The rows of a model, and of a copy that loses a fifth of its boxes."""
    chance = np.random.default_rng(0)
    labels = [random_objects(chance, classes) for _ in range(count)]
    answers = [random_answer(chance, each, classes) for each in labels]
    damaged = [each[chance.random(len(each)) > 0.2] for each in answers]
    return rows_of(AP, answers, labels), rows_of(AP, damaged, labels)


@pytest.mark.slow
def test_the_paired_interval_covers_a_known_drop():
    before, after = population(2000)
    known = AP.compute(before) - AP.compute(after)
    samples = np.random.default_rng(1).integers(0, len(before), (100, 60))
    rates = [AP.drop(before[sample], after[sample], np.arange(60)).rate for sample in samples]
    assert np.mean([rate.low <= known <= rate.high for rate in rates]) >= 0.88
    # Covering is easy for an interval that is too wide, so its width must fit the real spread of the drop.
    spread = 2 * 1.96 * np.std([rate.value for rate in rates])
    assert np.mean([rate.high - rate.low for rate in rates]) == pytest.approx(spread, rel=0.25)


def test_copies_of_images_do_not_narrow_the_interval():
    rows, _ = population(40)
    once = AP.estimate(rows, np.arange(40)).rate
    copied = AP.estimate(np.repeat(rows, 4), np.repeat(np.arange(40), 4)).rate
    assert (copied.low, copied.high, copied.count) == pytest.approx((once.low, once.high, 40))
