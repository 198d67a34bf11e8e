"""The even grid on which a layer's maps lie over the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.passes.flatten import Probe
from dfonnx.graph.places import mean_place, trace_places

DECIMALS = 4  # places that agree to so many, in pixels, are the same


@dataclass(frozen=True, eq=False)
class Cells:
    """Positions count through one flattened map. Those that are in no cell, as a class token's, lie nowhere."""

    count: int  # of all positions
    grid: np.ndarray  # [row, column, depth]: the positions in each cell. Only an attention head has several
    first: tuple[float, float] = (0, 0)  # the top left cell's x and y, in pixels
    step: tuple[float, float] = (1, 1)


def find_cells(
    proto: onnx.ModelProto, image: str, start: np.ndarray, layers: Sequence[Layer], probe: Probe
) -> dict[int, Cells]:
    """By the layer's index, for those that have a grid or a single position. `start` is as for `trace_places`."""
    spread = [layer for layer in layers if not _is_single(layer)]
    places = trace_places(proto, image, start, {layer.tap.tensor for layer in spread}, probe)
    found = {layer.index: _cells(layer, places[layer.tap.tensor]) for layer in spread if layer.tap.tensor in places}
    for layer in filter(_is_single, layers):
        found[layer.index] = Cells(math.prod(layer.tap.shape[1:]), np.zeros((0, 0, 0), np.uint32))
    return {index: cells for index, cells in found.items() if cells}


def _depth(layer: Layer) -> int:
    return layer.tap.shape[-1] if layer.has_width else 1


def _is_single(layer: Layer) -> bool:
    return math.prod(layer.tap.shape[1:]) == _depth(layer)


def _cells(layer: Layer, stored: np.ndarray) -> Cells | None:
    of_maps = stored.reshape(layer.tap.view or stored.shape).transpose(layer.tap.axes)[0]
    places = mean_place(of_maps, 0).ravel().round(DECIMALS)
    placed = np.flatnonzero(~np.isnan(places))
    xs, ys = np.unique(places[placed].real), np.unique(places[placed].imag)
    if not (_is_even(xs) and _is_even(ys)) or len(placed) != len(ys) * len(xs) * _depth(layer):
        return None
    grid = placed[np.lexsort((places[placed].real, places[placed].imag))].reshape(len(ys), len(xs), -1)
    if (places[grid] != (xs + 1j * ys[:, None])[..., None]).any():
        return None
    return Cells(len(places), grid.astype(np.uint32), (xs[0], ys[0]), (np.diff(xs).mean(), np.diff(ys).mean()))


def _is_even(line: np.ndarray) -> bool:
    return len(line) > 1 and bool(np.ptp(np.diff(line)) < 10 ** (1 - DECIMALS))
