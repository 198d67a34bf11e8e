"""Small PNGs for a run's report."""

from __future__ import annotations

import numpy as np

from dfonnx.data.decode import encode_png, open_upright

SIDE = 160
_RAMP = np.array([(12, 8, 40), (90, 22, 110), (190, 55, 82), (248, 142, 14), (252, 252, 180)])


def thumbnail(pixels: np.ndarray) -> bytes:
    image = open_upright(pixels)
    image.thumbnail((SIDE, SIDE))
    return encode_png(np.atleast_3d(np.asarray(image)))


def heat_map(shares: np.ndarray) -> bytes:
    """Rows and columns of numbers from 0 to 1, in false colour."""
    steps = np.linspace(0, 1, len(_RAMP))
    colours = np.stack([np.interp(shares, steps, channel) for channel in _RAMP.T], axis=-1)
    return thumbnail(colours.astype(np.uint8))
