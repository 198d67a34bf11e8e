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


def heat_maps(*maps: np.ndarray) -> list[bytes]:
    """Feature maps in false colour, on one scale."""
    planes = np.nan_to_num(np.stack(maps), posinf=0, neginf=0).astype(np.float64)
    planes = planes.reshape(len(maps), -1, planes.shape[-1] if planes.ndim > 1 else 1)
    shares = (planes - planes.min()) / (np.ptp(planes) or 1) * (len(_RAMP) - 1)
    colours = np.stack([np.interp(shares, range(len(_RAMP)), channel) for channel in _RAMP.T], axis=-1)
    return [thumbnail(plane.astype(np.uint8)) for plane in colours]
