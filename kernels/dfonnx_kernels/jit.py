"""How kernels are compiled, set in one place."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.misc.appdirs import user_cache_dir

# Reordering sums lets them vectorise. Full fastmath would also assume that there is no NaN, and broken models make NaN.
FASTMATH = {"reassoc", "contract", "arcp", "nsz"}

_OPTIONS = {"nogil": True, "fastmath": FASTMATH, "error_model": "numpy", "no_cfunc_wrapper": True}
# Without Numba's runtime there is no counting of references, which is much of a small kernel's code.
_NO_ALLOCATION = {"_nrt": False}


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    """Compile a CPU kernel on first use."""
    return cached(partial(numba.njit, **_OPTIONS, **options), function, on_cuda=False)


def cached(jit: Callable[..., Any], function: Callable[..., Any], *, on_cuda: bool) -> Any:
    """Keep what `jit` compiles on disk, if the folder for that is writable."""
    folder = _cache_folder()
    if folder is None:
        return jit()(function)
    # Numba's cache misses an edit to a callee in another file, but it does file each entry under this name.
    function.__qualname__ += "_" + _digest(on_cuda)
    # Numba reads the folder as it decorates, so the caches of the user's own functions stay where they were.
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # it finds no source file, as in a frozen program
        return jit()(function)
    finally:
        numba.config.CACHE_DIR = before


@cache
def _cache_folder() -> str | None:
    """Never Numba's default, which lies in the installed package.

    pip does not remove those files, and the folder that remains would hide a later editable install.
    """
    folder = str(numba.config.CACHE_DIR or user_cache_dir("dfonnx", appauthor=False))
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@cache
def _digest(on_cuda: bool) -> str:
    """No CPU kernel calls into a CUDA file, so an edit there recompiles none of them."""
    files = [file for file in sorted(Path(__file__).parent.glob("*.py")) if on_cuda or file.stem != "cuda"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so compiles faster. Those that every run needs are of this kind."""
    return kernel(function, **_NO_ALLOCATION)


def step(function: Callable[..., Any]) -> Any:
    """A loop that only a lean kernel calls. Python cannot call it, and it is cached as a part of its caller."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS, **_NO_ALLOCATION)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A scalar function that CPU and CUDA kernels can both call."""
    return numba.njit(inline="always", error_model="numpy")(function)
