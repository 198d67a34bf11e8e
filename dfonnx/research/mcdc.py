"""MC/DC (DeepCover, Sun et al.), adapted to feature maps: has each been shown to affect the next layer by itself?

A *decision* is a unit, and its *conditions* are the units of the layers before it that weigh most in it. A unit's sign
is whether it lies above its median on the reference. It changes value if it moves by a standard deviation or more,
and keeps its sign. Pairs of inputs are found by sorting their patterns of signs, so the cost is not quadratic.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.coverage.units import Scorer, UnitProfile
from dfonnx.errors import ModelError
from dfonnx.graph.layers import spans
from dfonnx.runtime.batches import Rows

PAIRINGS = ("ss", "sv", "vs", "vv")  # how the condition changes, and then how the decision does: in sign or in value
CONDITIONS = 10
RIDGE = 0.1
# Values are whole numbers, so that a group's number can stand above them in one exact sorting key.
STEP, LIMIT = 1 << 20, 1 << 30  # a standard deviation, and where values are clipped
SPAN = 4 * LIMIT
MOST_ENTRIES = 1 << 17  # inputs times the decisions that are judged at once


@dataclass(frozen=True)
class Decisions:
    """Those of one layer, as columns of the units."""

    units: np.ndarray
    conditions: np.ndarray  # [decision, condition]


def mcdc(profile: UnitProfile) -> Scorer:
    known, tested = profile.known_units, profile.tested_units
    usual = known.means[known.finite]
    median, spread = np.median(usual, axis=0), usual.std(axis=0, dtype=np.float64)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    layers = list(_decisions(profile, (usual - usual.mean(axis=0)) * scale))
    if not layers:
        raise ModelError("mcdc needs a layer that feeds another, and there is none. Choose more with --layers.")
    return Scorer(partial(_shares, layers, tested.means, tested.finite, median, scale))


def covered(values: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """[pairing, decision, condition]: whether some two inputs satisfy it.

    Both arguments are [decision, input, unit], with the decision's own unit first and its conditions after it.
    """
    count, inputs, width = values.shape
    # A group holds the inputs on which one decision and all its conditions have the same signs.
    keys = (signs @ (1 << np.arange(width)) + (np.arange(count)[:, None] << width)).ravel()
    ranks = keys * SPAN + values[:, :, 0].ravel()
    order = np.argsort(ranks)
    keys, ranks, values = keys[order], ranks[order], values.reshape(count * inputs, width)[order]
    groups, starts = np.unique(keys, return_index=True)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    bits, own = 2 << np.arange(width - 1), groups[:, None]

    def partners(flipped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether there is a group with these signs flipped, and its row."""
        rows = np.searchsorted(groups, own ^ flipped).clip(max=len(groups) - 1)
        return groups[rows] == own ^ flipped, rows

    sign_sign, _ = partners(bits | 1)
    exists, other = partners(bits)
    sign_value = exists & (high[:, :1] - low[other, 0] >= STEP)  # the partner's row tries the other direction
    exists, other = partners(np.array([1]))
    value_sign = exists & (high[:, 1:] - low[other[:, 0], 1:] >= STEP)
    value_value = np.logical_or.reduceat(_moved_together(keys, ranks, values[:, 1:]), starts)
    firsts = np.searchsorted(groups >> width, np.arange(count))
    return np.logical_or.reduceat(np.stack([sign_sign, sign_value, value_sign, value_value]), firsts, axis=1)


def _moved_together(keys: np.ndarray, ranks: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """[entry, condition]: whether its group has an entry a step lower in the decision, and a step away in this."""
    last = np.searchsorted(ranks, ranks - STEP, side="right") - 1  # the entries up to here are a step lower
    exists = (last >= 0) & (keys[last] == keys)
    moved = np.zeros(conditions.shape, bool)
    for direction in (1, -1):
        # Each group lies above the ones before it, so the running maximum starts afresh in each.
        lifted = direction * conditions + keys[:, None] * SPAN
        moved |= np.maximum.accumulate(lifted)[last] - lifted >= STEP
    return np.asarray(moved & exists[:, None])


def _decisions(profile: UnitProfile, standard: np.ndarray) -> Iterator[Decisions]:
    """A condition's weight is its coefficient in a ridge regression of the decision, on the standardised reference.

    A convolution's own weights would not do: after a residual sum it reads several layers' maps at once.
    """
    columns = np.arange(standard.shape[1])
    own = {layer.index: columns[span] for layer, span in zip(profile.layers, spans(profile.layers), strict=True)}
    for layer in profile.layers:
        if parents := [own[index] for index in layer.parents if index in own]:
            candidates = np.concatenate(parents)
            weights = _ridge(standard[:, candidates], standard[:, own[layer.index]])
            heaviest = np.argsort(-np.abs(weights.T), axis=1, kind="stable")[:, :CONDITIONS]
            yield Decisions(own[layer.index], candidates[heaviest])


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solved over the rows or the columns, whichever are fewer."""
    rows, columns = inputs.shape
    if columns <= rows:
        return np.linalg.solve(inputs.T @ inputs + RIDGE * rows * np.eye(columns), inputs.T @ targets)
    return np.asarray(inputs.T @ np.linalg.solve(inputs @ inputs.T + RIDGE * rows * np.eye(rows), targets))


def _shares(
    layers: list[Decisions], means: np.ndarray, finite: np.ndarray, median: np.ndarray, scale: np.ndarray, rows: Rows
) -> dict[str, float]:
    chosen, hits = np.arange(len(means))[rows][finite[rows]], np.zeros(len(PAIRINGS))
    size = max(1, MOST_ENTRIES // max(len(chosen), 1))
    for layer in layers if len(chosen) else ():
        units = np.column_stack([layer.units, layer.conditions])
        for part in np.split(units, range(size, len(units), size)):
            offsets = means[chosen[:, None], part[:, None]] - median[part][:, None]
            values = np.rint(offsets * (STEP * scale[part][:, None])).clip(-LIMIT, LIMIT).astype(np.int64)
            hits += covered(values, offsets > 0).sum(axis=(1, 2))
    shares = (hits / sum(layer.conditions.size for layer in layers)).tolist()
    return {"mcdc": float(np.mean(shares))} | {
        f"mcdc_{name}": each for name, each in zip(PAIRINGS, shares, strict=True)
    }
