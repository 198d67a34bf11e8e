"""Feature maps as pictures. Every command that shows a map draws it here."""

from __future__ import annotations

import numpy as np

from dfonnx.data.pictures import heat_map
from dfonnx.graph.layers import Layer


def contrast(layer: Layer, first: np.ndarray, second: np.ndarray) -> list[bytes]:
    """Two versions of one of the layer's maps, and their difference.

    All three have one scale. On a scale of its own, mere rounding would look like damage.
    """
    one, other = _plane(layer, first), _plane(layer, second)
    low = min(one.min(), other.min())
    span = max(one.max(), other.max()) - low or 1
    return [heat_map(plane / span) for plane in (one - low, other - low, np.abs(one - other))]


def _plane(layer: Layer, values: np.ndarray) -> np.ndarray:
    """One of the layer's maps as rows and columns of finite numbers."""
    return layer.picture(np.nan_to_num(np.atleast_1d(values), posinf=0, neginf=0).astype(np.float64))
