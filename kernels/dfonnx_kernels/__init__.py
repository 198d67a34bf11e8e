"""Numba kernels for dfonnx: arrays in, arrays out. They are internal, and may change between releases.

CPU kernels are serial and release the GIL, and the caller brings the threads. That avoids Numba's threading layers,
which abort under concurrent use or after a fork.
"""

import importlib
import os
import sys


def _import_numba() -> None:
    """Numba imports whatever is named `coverage`, and crashes if that is a user's folder or script of this name.

    It needs the real package only to measure the coverage of compiled code, so otherwise we hide the name from it.
    """
    if "numba" in sys.modules or os.environ.get("NUMBA_JIT_COVERAGE", "0") != "0":
        return
    imported = sys.modules.get("coverage")
    sys.modules["coverage"] = None  # type: ignore[assignment]  # None makes the import fail
    try:
        importlib.import_module("numba")
    finally:
        del sys.modules["coverage"]
        if imported is not None:
            sys.modules["coverage"] = imported


_import_numba()
