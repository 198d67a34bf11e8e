"""95% intervals for rates."""

from __future__ import annotations

import math

import numpy as np

from dfonnx.results.base import Rate

Z = 1.959964


def rate(hits: np.ndarray) -> Rate:
    """The share of true values, with Wilson's interval."""
    count, share = len(hits), float(np.mean(hits))
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return Rate(share, centre - half if share > 0 else 0.0, centre + half if share < 1 else 1.0, count)


def paired_drop(before: np.ndarray, after: np.ndarray) -> Rate:
    """How much a share fell between two results for the same inputs, with Bonett and Price's interval."""
    count, lost, gained = len(before), int((before & ~after).sum()), int((after & ~before).sum())
    down, up = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    half = Z * math.sqrt((down + up - (down - up) ** 2) / (count + 2))
    return Rate((lost - gained) / count, max(down - up - half, -1), min(down - up + half, 1), count)
