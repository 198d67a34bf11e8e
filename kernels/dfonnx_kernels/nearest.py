"""The largest few values of each row, without sorting the rest."""

from __future__ import annotations

import numpy as np

from dfonnx_kernels.jit import lean_kernel


def top_columns(values: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[row]` with the columns of that row's largest values, largest first. The earlier column wins a tie."""
    out.fill(0)
    _keep_largest(values, np.full(out.shape, -np.inf, values.dtype), out)


@lean_kernel
def _keep_largest(values: np.ndarray, largest: np.ndarray, out: np.ndarray) -> None:
    count = out.shape[1]
    for row in range(len(values)):
        best, floor = largest[row], -np.inf
        for column in range(values.shape[1]):
            value = values[row, column]
            if value > floor:
                at = count - 1
                while at and best[at - 1] < value:
                    best[at], out[row, at] = best[at - 1], out[row, at - 1]
                    at -= 1
                best[at], out[row, at] = value, column
                floor = best[count - 1]
