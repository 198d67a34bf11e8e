from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from dfonnx.geometry import Transform
from dfonnx.tasks.detection.boxes import Boxes, facing
from tests.tasks.scenes import SIZE, found, objects, shifted

LETTERBOX = Transform(np.array([[0.5, 0, 0], [0, 0.5, 25], [0, 0, 1]]), (200, 100), SIZE)
STRETCH = Transform(np.diag([0.5, 1, 1]), (200, 100), SIZE)


def test_a_label_in_shares_of_the_image_is_fitted():
    label = replace(objects([[0.1, 0.2, 0.5, 1]]), size=(1, 1))
    _, truth = facing(found([], frame=LETTERBOX), label)
    assert_allclose(truth.boxes, [[10, 35, 50, 75]])
    assert not truth.ignored.any()


def test_boxes_move_between_two_fits():
    assert_allclose(found([[10, 35, 50, 75]], frame=LETTERBOX).seen_through(STRETCH).boxes, [[10, 20, 50, 100]])


def test_a_shift_clips_boxes_and_ignores_those_mostly_out_of_view():
    moved = found([[0, 0, 20, 10], [55, 0, 75, 10], [60, 0, 80, 10], [80, 0, 100, 10]]).seen_through(shifted(30))
    assert_allclose(moved.boxes[:, [0, 2]], [[30, 50], [85, 100], [90, 100], [100, 100]])
    assert moved.ignored.tolist() == [False, False, True, True]


def test_covered_boxes_are_ignored():
    covered = np.zeros(SIZE, bool)
    covered[:10, :50] = True
    moved = found([[45, 0, 65, 10], [40, 0, 60, 10], [0, 40, 10, 50]]).seen_through(shifted(0, covered))
    assert moved.ignored.tolist() == [False, True, False]


def test_boxes_found_on_a_mutant_are_neither_clipped_nor_ignored_for_it():
    frame = shifted(30, np.ones(SIZE, bool))
    moved = found([[10, 0, 50, 10]], frame=frame).seen_through(frame)
    assert_allclose(moved.boxes, [[10, 0, 50, 10]])
    assert not moved.ignored.any()


def test_the_region_stays_with_its_boxes():
    saved = replace(found([[10, 35, 50, 75]], frame=LETTERBOX), region=np.array([0.0, 25, 100, 75]))
    assert_allclose(saved.in_source().region, [0, 0, 200, 100])
    answer, _ = facing(found([[0, 0, 50, 50]], frame=LETTERBOX), Boxes.joined(saved, saved))
    assert_allclose(answer.boxes, [[0, 25, 50, 50]])


def test_a_label_that_the_fit_cut_away_is_not_expected_where_a_shift_moves_it_into_view():
    crop = Transform(np.array([[1.0, 0, -50], [0, 1, 0], [0, 0, 1]]), (200, 100), SIZE)
    labels = objects([[25, 0, 45, 10], [40, 20, 60, 30], [48, 40, 68, 50], [80, 0, 90, 10]])
    _, truth = facing(found([], frame=crop.then(shifted(30))), labels)
    assert truth.ignored.tolist() == [True, True, False, False]
    assert_allclose(truth.boxes[2:], [[30, 40, 48, 50], [60, 0, 70, 10]])
