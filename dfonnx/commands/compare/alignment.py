"""Pairing two models' layers, whatever their names, order and precision."""

from collections.abc import Sequence

import numpy as np
import scipy

from dfonnx.commands.compare.noise import in_parts, sample_size
from dfonnx.graph.finders import blocks, heads
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.layers import spans
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import MODEL
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study.neighbours import directions
from dfonnx.study.snapshots import map_means
from dfonnx.study.study import Study

SAMPLE = 16
STACKED = (blocks.KIND, heads.KIND)


def align(study: Study[Settings], baseline: Subject) -> list[tuple[Layer, Layer]]:
    """Pairs of a baseline's layer and a candidate's, of equal shapes. Empty if under half of the layers have a pair."""
    sides = baseline.all_layers, study.subject.all_layers
    fits = np.array([[_shapes(old) == _shapes(new) for new in sides[1]] for old in sides[0]], bool)
    if not fits.any():
        return []
    old_places, new_places = ([repr((each.parents, _shapes(each))) for each in layers] for layers in sides)
    if old_places == new_places and len(set(old_places)) == len(old_places):  # the same graph, and no twins in it
        return list(zip(*sides, strict=True))
    # Neighbouring blocks respond alike, and damaged ones like nothing. So where both stacks match, depth decides.
    stacks = [sorted((_shapes(each), each.depth) for each in layers if each.kind in STACKED) for layers in sides]
    if stacks[0] == stacks[1]:
        fits &= [[old.kind not in STACKED or old.depth == new.depth for new in sides[1]] for old in sides[0]]
    scores = np.array(
        [[0.5 * (old.name == new.name) - 1e-3 * abs(old.index - new.index) for new in sides[1]] for old in sides[0]]
    )
    places = [_places(layers) for layers in sides]
    scores += 0.5 * (places[0][:, None] == places[1]).sum(axis=2)
    if max(fits.sum(axis=0).max(), fits.sum(axis=1).max()) > 1:  # twins by shape are told apart by what they respond to
        marks = _fingerprints(study, baseline)
        for row, column in zip(*np.nonzero(fits), strict=True):
            scores[row, column] += 2 * marks[0][row] @ marks[1][column]
    rows, columns = scipy.optimize.linear_sum_assignment(np.where(fits, scores + 10, 0), maximize=True)
    pairs = [(sides[0][row], sides[1][column]) for row, column in zip(rows, columns, strict=True) if fits[row, column]]
    return pairs if 2 * len(pairs) >= len(sides[0]) else []


def _shapes(layer: Layer) -> tuple[str, tuple[int, ...], list[int]]:
    return layer.kind, layer.tap.shape, sorted(layer.weight_shape)


def _places(layers: Sequence[Layer]) -> np.ndarray:
    """Each layer's depth, and how many layers feed it and read it."""
    depths = [layer.depth for layer in layers]
    readers = np.bincount([parent for layer in layers for parent in layer.parents], minlength=len(layers))
    return np.column_stack([depths, [len(layer.parents) for layer in layers], readers])


def _fingerprints(study: Study[Settings], baseline: Subject) -> list[list[np.ndarray]]:
    marks: list[list[np.ndarray]] = [[], []]
    index = np.arange(min(len(study.data), SAMPLE, sample_size(baseline)))
    for own, subject in zip(marks, (baseline, study.subject), strict=True):
        for part in in_parts([layer.tap for layer in subject.all_layers]):
            layers = subject.all_layers[part]
            source = Source(subject.maps_only([layer.tap for layer in layers]), study.data)
            means = np.nan_to_num(study.executor.run(map_means, {MODEL: source}, index), posinf=0, neginf=0)
            own += [directions(means[:, span].reshape(1, -1), means[:, span].mean())[0] for span in spans(layers)]
    return marks
