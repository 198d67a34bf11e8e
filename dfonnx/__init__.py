"""Test exported ONNX image models by their feature maps.

Each command is one function. It prints nothing, reads no settings without `config=`, and saves no run without `out=`.
"""

import importlib

from dfonnx.commands.table import COMMANDS as _COMMANDS
from dfonnx.errors import DataError, DfonnxError, Interrupted, ModelError, PlatformError, SettingsError
from dfonnx.version import VERSION as __version__

_HOMES = {
    **dict.fromkeys(("Answers", "Dataset", "GateCheck", "Operator", "Pool", "Selector"), "protocols"),
    **dict.fromkeys(("Finding", "Result"), "runs.result"),
    **dict.fromkeys(("Diagnosis", "doctor"), "commands.doctor"),
    **{f"{name.title()}Result": f"commands.{name}.result" for name, each in _COMMANDS.items() if not each.result_of},
    "Check": "commands.gate.result",
    "Failure": "commands.fuzz.result",
    "render": "api.saving",
}
__all__ = ["DataError", "DfonnxError", "Interrupted", "ModelError", "PlatformError", "SettingsError", "__version__"]
__all__ += [*_COMMANDS, *_HOMES]


def __getattr__(name: str) -> object:
    """Names load on first use, so that --help is instant and `doctor` survives a broken ONNX Runtime."""
    if name in _COMMANDS:
        return importlib.import_module("dfonnx.api.functions").function_of(name)
    if name not in _HOMES:
        raise AttributeError(f"module 'dfonnx' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dfonnx.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
