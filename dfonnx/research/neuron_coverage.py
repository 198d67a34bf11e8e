"""Criteria over units. A unit is one map's spatial mean, and an input covers at most one of each unit's items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dfonnx.commands.coverage.options import ReferenceSettings
from dfonnx.commands.coverage.units import Items
from dfonnx.graph.layers import spans
from dfonnx.study.profile import Profile


def nac(profile: Profile[ReferenceSettings]) -> Items:
    return Items(1, partial(_by_layer, spans(profile.layers), partial(_active, profile.settings.nac_threshold)))


def tknc(profile: Profile[ReferenceSettings]) -> Items:
    return Items(1, partial(_by_layer, spans(profile.layers), partial(_largest, profile.settings.tknc_top)))


def kmnc(profile: Profile[ReferenceSettings]) -> Items:
    return sections(profile.extremes.low, profile.extremes.high, profile.settings.kmnc_bins)


def nbc(profile: Profile[ReferenceSettings]) -> Items:
    return Items(2, partial(_beyond, profile.extremes.low, profile.extremes.high))


def snac(profile: Profile[ReferenceSettings]) -> Items:
    return Items(1, partial(_above, profile.extremes.high))


def sections(low: np.ndarray, high: np.ndarray, bins: int) -> Items:
    return Items(bins, partial(_section, low.astype(np.float64), high.astype(np.float64), bins))


def _by_layer(layers: Sequence[slice], rule: Callable[[np.ndarray], np.ndarray], means: np.ndarray) -> np.ndarray:
    return np.concatenate([rule(means[:, layer]) for layer in layers], axis=1).astype(int) - 1


def _active(threshold: float, layer: np.ndarray) -> np.ndarray:
    return (layer - layer.min(axis=1, keepdims=True)) / np.ptp(layer, axis=1, keepdims=True) > threshold


def _largest(count: int, layer: np.ndarray) -> np.ndarray:
    chosen = np.zeros(layer.shape, bool)
    np.put_along_axis(chosen, np.argsort(layer, axis=1, kind="stable")[:, -count:], True, axis=1)
    return chosen


def _section(low: np.ndarray, high: np.ndarray, bins: int, means: np.ndarray) -> np.ndarray:
    number = np.where(means == high, bins - 1, np.minimum(np.floor((means - low) / (high - low) * bins), bins - 1))
    return np.where((means >= low) & (means <= high), number, -1)


def _beyond(low: np.ndarray, high: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.where(means < low, 0, np.where(means > high, 1, -1))


def _above(high: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.where(means > high, 0, -1)
