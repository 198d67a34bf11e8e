"""The arithmetic of one pixel, shared by the CPU and CUDA kernels.

A mutation is a row of numbers, indexed by the constants below. Pixel centres lie on whole coordinates.
"""

from __future__ import annotations

import math

from numba import float32, int32
from numpy import ndarray

from dfonnx_kernels.jit import inline

SHIFT_X, SHIFT_Y, ROTATE, SHEAR, SCALE, CONTRAST, BRIGHTNESS, BLUR, MIRROR = range(9)
Row = ndarray | tuple[float, ...]  # the CUDA simulator's arrays cannot enter compiled code, and a tuple can


@inline
def inverse_warp(row: Row, height: int, width: int) -> tuple[float, float, float, float, float, float]:
    """(a, b, c, d, e, f) such that the mutant's pixel (x, y) shows the source at (ax + by + c, dx + ey + f).

    The source is mirrored, scaled, sheared along x and turned anticlockwise about its centre, then shifted.
    """
    angle = row[ROTATE] * (math.pi / 180)
    cos, sin = math.cos(angle) / row[SCALE], math.sin(angle) / row[SCALE]
    tan = math.tan(row[SHEAR] * (math.pi / 180))
    side = -1.0 if row[MIRROR] else 1.0
    a, b, d, e = side * (cos - tan * sin), side * (-sin - tan * cos), sin, cos
    centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
    x, y = centre_x + row[SHIFT_X] * width, centre_y + row[SHIFT_Y] * height
    c, f = centre_x - a * x - b * y, centre_y - d * x - e * y
    return float32(a), float32(b), float32(c), float32(d), float32(e), float32(f)


@inline
def locate(position: float, size: int) -> tuple[int, float]:
    """The cell at or before `position`, counted from a border one pixel wide, and the next cell's weight."""
    inside = min(max(position + float32(1), float32(0)), float32(size + 1))
    cell = int32(inside)
    return cell, inside - float32(cell)


@inline
def bilinear(top_left: float, top_right: float, left: float, right: float, across: float, down: float) -> float:
    top = top_left + (top_right - top_left) * across
    return top + (left + (right - left) * across - top) * down


@inline
def tone_curve(row: Row, mean: float) -> tuple[float, float]:
    """Contrast about the source's mean, then brightness, as one gain and one offset."""
    return float32(row[CONTRAST] * row[BRIGHTNESS]), float32(mean * (1 - row[CONTRAST]) * row[BRIGHTNESS])


@inline
def tone(value: float, gain: float, offset: float) -> float:
    toned = value * gain + offset
    toned = toned if toned > float32(0) else float32(0)
    return toned if toned < float32(255) else float32(255)


@inline
def smooth(before: float, centre: float, after: float) -> float:
    """One axis of the 3x3 Gaussian."""
    return (before + after) * float32(0.25) + centre * float32(0.5)


@inline
def finish(sharp: float, blurred: float, blur: float) -> int:
    return int32(sharp + (blurred - sharp) * blur + float32(0.5))
