"""Test exported ONNX image models by their feature maps.

Each command is one function. It prints nothing, reads no settings file, and writes nothing without `out=`.
"""

import importlib
from typing import TYPE_CHECKING

from dfonnx.errors import DataError, DfonnxError, Interrupted, ModelError, PlatformError, SettingsError
from dfonnx.version import VERSION as __version__

__all__ = [
    "DataError",
    "DfonnxError",
    "Interrupted",
    "ModelError",
    "PlatformError",
    "SettingsError",
    "__version__",
    "attack",
    "compare",
    "coverage",
    "demo",
    "doctor",
    "expose",
    "fuzz",
    "gate",
    "init",
    "inspect",
    "render",
    "repair",
    "replay",
    "scan",
    "select",
]

if TYPE_CHECKING:
    from dfonnx.analyses.diagnosis import doctor
    from dfonnx.api import (
        attack,
        compare,
        coverage,
        demo,
        expose,
        fuzz,
        gate,
        init,
        inspect,
        render,
        repair,
        replay,
        scan,
        select,
    )
else:

    def __getattr__(name: str) -> object:
        """The functions load on first use, so that --help is instant and `doctor` survives a broken ONNX Runtime."""
        if name not in __all__:
            raise AttributeError(f"module 'dfonnx' has no attribute '{name}'")
        return getattr(importlib.import_module("dfonnx.analyses.diagnosis" if name == "doctor" else "dfonnx.api"), name)

    def __dir__() -> list[str]:
        return sorted(__all__)
