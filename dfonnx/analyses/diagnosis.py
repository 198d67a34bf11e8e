"""Is CUDA really usable here, and if not, why?"""

from __future__ import annotations

import importlib.metadata
import platform
from contextlib import suppress

from dfonnx.errors import install_hint
from dfonnx.results.preparation import Diagnosis, Diagnostic
from dfonnx.version import VERSION

_EXTRAS = {"repair": "torch", "cluster": "distributed", "parquet": "pyarrow"}
_REINSTALL = "Run pip uninstall onnxruntime onnxruntime-gpu, then pip install onnxruntime-gpu."


def doctor() -> Diagnosis:
    others = importlib.metadata.packages_distributions().get("onnxruntime", ())
    builds = dict.fromkeys(["onnxruntime", "onnxruntime-gpu", *(name.replace("_", "-") for name in others)])
    wheels = [f"{name} {version}" for name in builds if (version := _version(name))]
    findings = [Diagnostic("dfonnx", True, f"{VERSION}, on Python {platform.python_version()}")]
    clash = f"{' and '.join(wheels)} are both installed, and overwrite each other. {_REINSTALL}"
    findings.append(Diagnostic("ONNX Runtime", len(wheels) < 2, clash if len(wheels) > 1 else "".join(wheels)))
    try:
        from dfonnx.runtime import devices
    except (ImportError, AttributeError) as cause:
        return Diagnosis(
            "none", [*findings, Diagnostic("CPU", False, f"ONNX Runtime does not load: {cause}. {_REINSTALL}")]
        )
    findings.append(Diagnostic("CPU", True, f"{devices.usable_cores()} cores of {devices.processor()}"))
    problems = {
        "NVIDIA driver": devices.driver_problem(),
        "CUDA inference": devices.provider_problem(),
        "CUDA kernels": devices.kernel_problem(),
    }
    findings += [Diagnostic(name, not problem, problem or "works") for name, problem in problems.items()]
    for extra, package in _EXTRAS.items():
        version = _version(package)
        findings.append(
            Diagnostic(f"extra {extra}", bool(version), f"{package} {version}" if version else install_hint(extra))
        )
    return Diagnosis(devices.choose_device("auto"), findings)


def _version(package: str) -> str | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None
