"""OpenCV's resize, within one grey level. Unlike Pillow's, its linear one does not antialias."""

from __future__ import annotations

import numpy as np
import scipy
from PIL import Image


def resize(image: Image.Image, size: tuple[int, int], name: str) -> Image.Image:
    values = np.asarray(image)
    shrinks = size[0] <= image.width and size[1] <= image.height
    for axis, side in enumerate(size[::-1]):
        lines, old = np.moveaxis(values, axis, 0), values.shape[axis]
        weights = _areas(old, side) if name == "opencv-area" and shrinks else _neighbours(old, side, name)
        values = np.moveaxis((weights @ lines.reshape(old, -1)).reshape(side, *lines.shape[1:]), 0, axis)
    return Image.fromarray((values + 0.5).astype(np.uint8))


def _neighbours(old: int, new: int, name: str) -> scipy.sparse.csr_array:
    """Each new pixel lies between two old ones. Where an image grows, `area` blends only at an old pixel's edge."""
    pixels, step = np.arange(new), 1 / (new / old)
    if name == "opencv-area":
        first = np.floor(pixels * step)
        places = first + np.maximum((pixels + 1 - (first + 1) * (new / old)).astype(np.float32), 0) % 1
    else:
        places = (pixels + 0.5) * step - 0.5
    first, share = np.divmod(places.clip(0, old - 1), 1)
    columns = np.column_stack([first, np.minimum(first + 1, old - 1)])
    return _matrix(columns, np.column_stack([1 - share, share]), old)


def _areas(old: int, new: int) -> scipy.sparse.csr_array:
    edges = np.arange(new + 1) * (old / new)
    columns = np.floor(edges[:-1, None]) + np.arange(old // new + 2)
    covered = np.minimum(columns + 1, edges[1:, None]) - np.maximum(columns, edges[:-1, None])
    return _matrix(np.minimum(columns, old - 1), covered.clip(0) * (new / old), old)


def _matrix(columns: np.ndarray, weights: np.ndarray, old: int) -> scipy.sparse.csr_array:
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return scipy.sparse.csr_array(
        (weights.ravel().astype(np.float32), columns.ravel().astype(int), starts), (len(columns), old)
    )
