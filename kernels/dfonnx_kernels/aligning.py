"""Moving a clean image's maps by its mutant's warp, and their distance from the mutant's own maps."""

from __future__ import annotations

import numpy as np

from dfonnx_kernels import pixel
from dfonnx_kernels.jit import inline, kernel

EDGE = 0.5 - 1e-4  # of a map, in cells past the last one's centre. The margin keeps rounding from deciding a tie


@kernel
def find_sources(
    rows: np.ndarray, size: tuple[int, int], cells: np.ndarray, spacing: np.ndarray, out: tuple[np.ndarray, np.ndarray]
) -> None:
    """For each mutant and each of `cells`: the four clean positions that it comes from, and their bilinear weights.

    `size` is the image's height and width. `cells` is [row, column, depth] and holds positions of a map. `spacing` is
    the first cell's x and y in pixels, then the steps in x and y. `out` is the positions and the weights, each
    [mutant, position, 4]. A cell whose source is out of view gets no weight.
    """
    sources, weights = out
    height, width, depth = cells.shape
    first_x, first_y, step_x, step_y = spacing[0], spacing[1], spacing[2], spacing[3]
    for i in range(len(rows)):
        a, b, c, d, e, f = pixel.inverse_warp(rows[i], size[0], size[1])
        for row in range(height):
            for column in range(width):
                x, y = first_x + step_x * column, first_y + step_y * row
                left, across, in_width = _between((a * x + b * y + c - first_x) / step_x, width)
                top, down, in_height = _between((d * x + e * y + f - first_y) / step_y, height)
                for corner in range(4):
                    below, beside = corner // 2, corner % 2
                    weight = (down if below else 1 - down) * (across if beside else 1 - across)
                    for entry in range(depth):
                        position = cells[row, column, entry]
                        sources[i, position, corner] = cells[top + below, left + beside, entry]
                        weights[i, position, corner] = weight if in_width and in_height else 0


@inline
def _between(place: float, count: int) -> tuple[int, float, bool]:
    """Of at least two cells: the one before `place`, the next one's weight, and whether any cell covers the place."""
    inside = min(max(place, 0.0), count - 1.0)
    cell = min(int(inside), count - 2)
    return cell, inside - cell, abs(place - inside) < EDGE


@kernel
def moved_distances(clean: np.ndarray, mutated: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[input, channel]: the mean squared difference over the positions in view, or NaN if there is none.

    The maps are [input, channel, position].
    """
    count, channels, positions = clean.shape
    distances = np.empty((count, channels))
    for i in range(count):
        source, weight = sources[i], weights[i]
        in_view = np.empty(positions, np.uint32)
        seen = 0
        for position in range(positions):
            if weight[position, 0] + weight[position, 1] + weight[position, 2] + weight[position, 3] > 0:
                in_view[seen] = position
                seen += 1
        for channel in range(channels):
            before, after, total = clean[i, channel], mutated[i, channel], 0.0
            for position in in_view[:seen]:
                gap = -np.float64(after[position])
                for corner in range(4):
                    gap += weight[position, corner] * before[source[position, corner]]
                total += gap * gap
            distances[i, channel] = total / seen if seen else np.nan
    return distances
