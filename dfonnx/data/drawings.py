"""Pictures with a model's answers drawn on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dfonnx.data.decode import encode_png, open_upright

SIDE, GAP = 320, 6


def side_by_side(panels: Sequence[np.ndarray]) -> bytes:
    """One PNG of colour images, each small enough for a report."""
    images = [open_upright(panel).convert("RGB") for panel in panels]
    for image in images:
        image.thumbnail((SIDE, SIDE))
    height = max(image.height for image in images)
    padded = [
        np.pad(np.asarray(each), [(0, height - each.height), (0, GAP), (0, 0)], constant_values=255) for each in images
    ]
    return encode_png(np.hstack(padded)[:, :-GAP])
