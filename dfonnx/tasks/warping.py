"""Moving a plane of numbers from one grid to another."""

import numpy as np
from PIL import Image


def warp(plane: np.ndarray, matrix: np.ndarray, width: int, height: int, *, nearest: bool = False) -> np.ndarray:
    """`matrix` leads from the plane's pixels to those of the result. What it does not reach is NaN."""
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    factors = np.linalg.norm(matrix[:2, :2], axis=0)
    if factors.min() < 1 and not nearest:  # a transform alone would skip pixels
        size = np.maximum(np.rint(np.minimum(factors, 1) * image.size), 1).astype(int)
        matrix = matrix @ np.diag([*(image.size / size), 1])
        image = image.resize((size[0], size[1]), Image.Resampling.BILINEAR)
    way = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    back = tuple(np.linalg.inv(matrix)[:2].ravel())
    return np.asarray(image.transform((width, height), Image.Transform.AFFINE, back, way, fillcolor=np.nan))


def shifted(across: float, down: float) -> np.ndarray:
    return np.array([[1, 0, across], [0, 1, down], [0, 0, 1]], float)
