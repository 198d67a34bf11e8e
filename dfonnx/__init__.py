# tools/make_docs.py writes this file. Change dfonnx/settings or tools/generating, and run it again.
"""Test exported ONNX image models by their feature maps.

Each command is one function. It prints nothing, reads no settings without `config=`, and saves no run without `out=`.
"""

import importlib
from typing import TYPE_CHECKING

from dfonnx.errors import DataError, DfonnxError, Interrupted, ModelError, PlatformError, SettingsError
from dfonnx.version import VERSION as __version__

__all__ = [
    "AdaptResult",
    "AdequacyResult",
    "Answers",
    "AttackResult",
    "Check",
    "CompareResult",
    "CoverageResult",
    "DataError",
    "Dataset",
    "DemoResult",
    "DfonnxError",
    "Diagnosis",
    "DriftResult",
    "Failure",
    "Finding",
    "FuzzResult",
    "GateCheck",
    "GateResult",
    "InitResult",
    "InspectResult",
    "Interrupted",
    "ModelError",
    "Operator",
    "PlatformError",
    "Pool",
    "RepairResult",
    "ReplayResult",
    "RequantizeResult",
    "Result",
    "ScanResult",
    "SelectResult",
    "Selector",
    "SettingsError",
    "__version__",
    "adapt",
    "adequacy",
    "attack",
    "compare",
    "coverage",
    "demo",
    "doctor",
    "drift",
    "expose",
    "fuzz",
    "gate",
    "init",
    "inspect",
    "render",
    "repair",
    "replay",
    "requantize",
    "scan",
    "select",
]

_HOMES = {
    "AdaptResult": "dfonnx.results.drift",
    "AdequacyResult": "dfonnx.results.adequacy",
    "Answers": "dfonnx.protocols",
    "AttackResult": "dfonnx.results.maps",
    "Check": "dfonnx.results.shipping",
    "CompareResult": "dfonnx.results.shipping",
    "CoverageResult": "dfonnx.results.maps",
    "Dataset": "dfonnx.protocols",
    "DemoResult": "dfonnx.results.preparation",
    "Diagnosis": "dfonnx.results.preparation",
    "DriftResult": "dfonnx.results.drift",
    "Failure": "dfonnx.results.inputs",
    "Finding": "dfonnx.results.base",
    "FuzzResult": "dfonnx.results.inputs",
    "GateCheck": "dfonnx.protocols",
    "GateResult": "dfonnx.results.shipping",
    "InitResult": "dfonnx.results.preparation",
    "InspectResult": "dfonnx.results.preparation",
    "Operator": "dfonnx.protocols",
    "Pool": "dfonnx.protocols",
    "RepairResult": "dfonnx.results.shipping",
    "ReplayResult": "dfonnx.results.inputs",
    "RequantizeResult": "dfonnx.results.mending",
    "Result": "dfonnx.results.base",
    "ScanResult": "dfonnx.results.maps",
    "SelectResult": "dfonnx.results.inputs",
    "Selector": "dfonnx.protocols",
    "adapt": "dfonnx.api.functions.adapt",
    "adequacy": "dfonnx.api.functions.adequacy",
    "attack": "dfonnx.api.functions.attack",
    "compare": "dfonnx.api.functions.compare",
    "coverage": "dfonnx.api.functions.coverage",
    "demo": "dfonnx.api.functions.demo",
    "doctor": "dfonnx.api.diagnosing",
    "drift": "dfonnx.api.functions.drift",
    "expose": "dfonnx.api.functions.expose",
    "fuzz": "dfonnx.api.functions.fuzz",
    "gate": "dfonnx.api.functions.gate",
    "init": "dfonnx.api.functions.init",
    "inspect": "dfonnx.api.functions.inspect",
    "render": "dfonnx.api.loading",
    "repair": "dfonnx.api.functions.repair",
    "replay": "dfonnx.api.functions.replay",
    "requantize": "dfonnx.api.functions.requantize",
    "scan": "dfonnx.api.functions.scan",
    "select": "dfonnx.api.functions.select",
}

if TYPE_CHECKING:
    from dfonnx.api.diagnosing import doctor
    from dfonnx.api.functions.adapt import adapt
    from dfonnx.api.functions.adequacy import adequacy
    from dfonnx.api.functions.attack import attack
    from dfonnx.api.functions.compare import compare
    from dfonnx.api.functions.coverage import coverage
    from dfonnx.api.functions.demo import demo
    from dfonnx.api.functions.drift import drift
    from dfonnx.api.functions.expose import expose
    from dfonnx.api.functions.fuzz import fuzz
    from dfonnx.api.functions.gate import gate
    from dfonnx.api.functions.init import init
    from dfonnx.api.functions.inspect import inspect
    from dfonnx.api.functions.repair import repair
    from dfonnx.api.functions.replay import replay
    from dfonnx.api.functions.requantize import requantize
    from dfonnx.api.functions.scan import scan
    from dfonnx.api.functions.select import select
    from dfonnx.api.loading import render
    from dfonnx.protocols import Answers, Dataset, GateCheck, Operator, Pool, Selector
    from dfonnx.results.adequacy import AdequacyResult
    from dfonnx.results.base import Finding, Result
    from dfonnx.results.drift import AdaptResult, DriftResult
    from dfonnx.results.inputs import Failure, FuzzResult, ReplayResult, SelectResult
    from dfonnx.results.maps import AttackResult, CoverageResult, ScanResult
    from dfonnx.results.mending import RequantizeResult
    from dfonnx.results.preparation import DemoResult, Diagnosis, InitResult, InspectResult
    from dfonnx.results.shipping import Check, CompareResult, GateResult, RepairResult
else:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that --help is instant and `doctor` survives a broken ONNX Runtime."""
        if name not in _HOMES:
            raise AttributeError(f"module 'dfonnx' has no attribute '{name}'")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted(__all__)
