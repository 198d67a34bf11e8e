"""How kernels are compiled, set in one place."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Reordering sums lets them vectorise. Full fastmath would also assume that there is no NaN, and broken models make NaN.
FASTMATH = {"reassoc", "contract", "arcp", "nsz"}

_SOURCES = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a CPU kernel on first use, and keep it on disk where some folder is writable."""
    # Numba's cache misses an edit to a callee in another file, but it does file each entry under this name.
    function.__qualname__ += "_" + _SOURCES.hexdigest()[:8]
    options = {"nogil": True, "fastmath": FASTMATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A scalar function that CPU and CUDA kernels can both call."""
    return numba.njit(inline="always", error_model="numpy")(function)
