import pytest

from dfonnx.tasks.detection.matching import box_errors, mistakes
from tests.tasks.scenes import found, objects

BOX, BESIDE, FAR = [10, 10, 30, 30], [20, 10, 40, 30], [60, 60, 80, 80]
ONE = objects([BOX])

SCENES = {
    "right": (found([BOX]), ONE, {}, (1, 0, 0)),
    "misplaced": (found([BESIDE]), ONE, {(0, "misplaced"): 1}, (0, 1, 1)),
    "wrong class": (found([BOX], 1), ONE, {(1, "wrong class"): 1}, (0, 1, 1)),
    "misplaced first": (
        found([BOX]),
        objects([BESIDE, BOX], [0, 1]),
        {(0, "misplaced"): 1, (1, "missed"): 1},
        (0, 1, 2),
    ),
    "duplicate": (found([BOX, BOX]), ONE, {(0, "duplicate"): 1}, (1, 1, 0)),
    "background": (found([BOX, FAR]), ONE, {(0, "background"): 1}, (1, 1, 0)),
    "no objects": (found([BOX]), None, {(0, "background"): 1}, (0, 1, 0)),
    "missed": (found([BOX], scores=0.2), ONE, {(0, "missed"): 1}, (0, 0, 1)),
    "wrong place and class": (found([BESIDE], 1), ONE, {(1, "background"): 1, (0, "missed"): 1}, (0, 1, 1)),
    "crowd": (found([BOX, BESIDE]), objects([[0, 0, 90, 90]], crowd=True), {}, (0, 0, 0)),
    "difficult": (found([BOX]), objects([BOX, FAR], difficult=True), {}, (0, 0, 0)),
    "inside a difficult": (found([BOX]), objects([[0, 0, 90, 90]], difficult=True), {(0, "background"): 1}, (0, 1, 0)),
    "another model": (found([]), found([BOX, FAR], [2, 3], [0.5, 0.4]), {(2, "missed"): 1}, (0, 0, 1)),
}


@pytest.mark.parametrize("scene", SCENES)
def test_errors_and_counts(scene):
    answer, expected, errors, counts = SCENES[scene]
    assert box_errors(answer, expected, 0.5) == errors
    assert mistakes(answer, expected, 0.5) == counts
