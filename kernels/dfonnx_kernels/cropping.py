"""Taking from an image what a warp would move out of its frame, without moving the rest."""

from __future__ import annotations

import numpy as np

from dfonnx_kernels import pixel
from dfonnx_kernels.jit import inline, lean_kernel


@inline
def _within(position: float, size: int) -> float:
    return min(max(position, 0.0), size - 1.0)


@lean_kernel
def erase_cropped(sources: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out` starts as a copy of `sources`. A pixel that leaves the frame becomes the nearest one that stays."""
    count, height, width, channels = sources.shape
    for i in range(count):
        a, b, c, d, e, f = pixel.inverse_warp(rows[i], height, width)
        determinant = a * e - b * d
        for y in range(height):
            for x in range(width):
                moved_x = (e * (x - c) - b * (y - f)) / determinant
                moved_y = (a * (y - f) - d * (x - c)) / determinant
                edge_x, edge_y = _within(moved_x, width), _within(moved_y, height)
                if max(abs(moved_x - edge_x), abs(moved_y - edge_y)) <= 0.5:  # its centre is still in the frame
                    continue
                column = int(_within(a * edge_x + b * edge_y + c, width) + 0.5)
                line = int(_within(d * edge_x + e * edge_y + f, height) + 0.5)
                for channel in range(channels):
                    out[i, y, x, channel] = sources[i, line, column, channel]
