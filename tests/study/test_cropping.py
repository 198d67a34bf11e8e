"""A mutation that fills the frame, or crops out what the label names, is not counted against the model."""

import numpy as np
import pytest

import dfonnx
from dfonnx.mutations.mutants import BUILT_IN, Mutants
from dfonnx.mutations.space import Space
from tests import graphs, reference, scenes

SIDE, COUNT = 16, 200
FED = {"scale": 1 / 255, "device": "cpu"}
TO_THE_RIGHT = {"operators": ["shift"], "ranges": {"shift": (0.2, 0.25)}, **FED}


def spots(column, level=255):
    """Grey images, no two alike. Every other one has a bright spot, and the label 1."""
    pixels = np.random.default_rng(0).integers(90, 110, (COUNT, SIDE, SIDE, 1), np.uint8)
    pixels[1::2, 4:7, column : column + 2] = level
    return pixels, np.arange(COUNT) % 2


def spotter(task="classification", columns=SIDE, gain=30.0):
    """It looks for a spot in the first `columns` columns."""
    net = graphs.Net(("N", 1, SIDE, SIDE))
    brightest = net.op("Flatten", net.op("GlobalMaxPool", net.op("Slice", "x", [0], [columns], [3])))
    weights = np.float32({"classification": [[0, gain]], "binary": [[gain]], "multilabel": [[gain, gain]]}[task])
    return net.model(net.op("Gemm", brightest, weights, -0.6 * weights[0]))


def mutants(**values):
    rows = BUILT_IN.unchanged(1)
    rows[0, [BUILT_IN.names.index(name) for name in values]] = list(values.values())
    return Mutants(rows)


@pytest.mark.parametrize("bounds", ["paper", "mild"])
def test_no_warp_brings_in_black(bounds):
    grey = np.full((100, 12, 20, 3), 150, np.uint8)
    space = Space(bounds, ["shift", "rotate", "shear", "scale", "elastic"])
    assert np.array_equal(space.random(np.arange(len(grey))).render(grey), grey)


def test_the_control_replaces_only_what_leaves_the_frame():
    image = graphs.images(1, (8, 12, 3))
    wanted = np.pad(image[:, 2:, :9], [(0, 0), (2, 0), (0, 3), (0, 0)], "edge")
    assert np.array_equal(mutants(shift_x=0.25, shift_y=-0.25, contrast=2).without_cropped(image), wanted)
    assert np.array_equal(mutants(scale=0.8, mirror=1).without_cropped(image), image)
    changed = (mutants(rotate=25).without_cropped(image) != image).any(axis=-1)[0]
    assert (changed[[0, -1], [-1, 0]].all(), changed[2:-2, 2:-2].any()) == (True, False)


@pytest.mark.parametrize("task", ["classification", "binary", "multilabel"])
def test_fuzz_finds_no_failure_where_the_spot_left_the_frame(task):
    pixels, model = spots(SIDE - 2)[0], spotter(task)
    assert (reference.run(model, mutants(shift_x=0.2).render(pixels[1:2]))[:, -1] < 0).all()
    result = dfonnx.fuzz(model, pixels, task=task, **TO_THE_RIGHT)
    assert (result.seeds, result.failures, result.warnings) == (COUNT, [], [])


@pytest.mark.parametrize(
    ("model", "data"),
    [(spotter(columns=8), spots(6)), (spotter(gain=2.0), spots(SIDE - 2))],
    ids=["a spot that stays in view", "a model that was never sure"],
)
def test_other_changed_answers_still_count(model, data):
    assert len(dfonnx.fuzz(model, data, task="classification", **TO_THE_RIGHT).failures) == COUNT // 2


@pytest.mark.parametrize(("model", "column", "lost"), [(spotter(), SIDE - 2, 0), (spotter(columns=8), 6, 0.5)])
def test_a_gates_rates_leave_out_cropped_spots(model, column, lost):
    limits = {"max_flip_rate": 0.2, "min_mutated_accuracy": 0.8, "max_fuzz_rate": 0.2}
    result = dfonnx.gate(model, spots(column), task="classification", **limits, **TO_THE_RIGHT)
    values = {check.name: check.value for check in result.checks if check.name in limits}
    assert values == {"max_flip_rate": lost, "min_mutated_accuracy": 1 - lost, "max_fuzz_rate": lost}


def test_a_patch_that_the_fit_cut_away_is_not_expected_after_a_shift(tmp_path):
    masks = np.zeros((8, scenes.SIDE, 2 * scenes.SIDE), np.uint8)
    masks[:, 4:14, 24:34], masks[:, 4:14, 9:15] = 1, 2  # the crop keeps the columns from 16 to 48
    images, labels = scenes.write(tmp_path, scenes.COLOURS[masks].astype(np.uint8), masks)
    options = {"fit": "crop", "operators": ["shift"], "ranges": {"shift": (0.24, 0.25)}, **FED}
    result = dfonnx.scan(scenes.segmenter(), images, labels=labels, task="segmentation", **options)
    assert result.mutated_metrics["miou"] > 0.85
