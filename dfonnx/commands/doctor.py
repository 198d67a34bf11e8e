"""Checking the installation. It must work where ONNX Runtime does not load, and it makes no run."""

from __future__ import annotations

import importlib.metadata
import platform
from contextlib import suppress
from dataclasses import dataclass

from dfonnx.errors import install_hint
from dfonnx.version import VERSION

_EXTRAS = {"repair": "torch", "cluster": "distributed", "parquet": "pyarrow"}


def doctor() -> Diagnosis:
    """Is CUDA really usable here, and if not, why?

    Returns:
        A `Diagnosis`, with the `device` that `device="auto"` would use, and `findings` on each part of the
        installation. A broken part is a finding, and raises nothing.
    """
    others = importlib.metadata.packages_distributions().get("onnxruntime", ())
    builds = dict.fromkeys(["onnxruntime", "onnxruntime-gpu", *(name.replace("_", "-") for name in others)])
    versions = {name: version for name in builds if (version := _version(name))}
    wheels = [f"{name} {version}" for name, version in versions.items()]
    # Uninstalling one would delete the other's files. dfonnx's own requirements pick the build that suits the machine.
    reinstall = (
        f"Run pip uninstall {' '.join(versions) or 'onnxruntime'}, then install dfonnx again with the extras that you "
        "use, which brings back one build."
    )
    findings = [Diagnostic("dfonnx", True, f"{VERSION}, on Python {platform.python_version()}")]
    clash = f"{' and '.join(wheels)} are both installed, and overwrite each other. {reinstall}"
    findings.append(Diagnostic("ONNX Runtime", len(wheels) < 2, clash if len(wheels) > 1 else "".join(wheels)))
    try:
        from dfonnx.runtime import devices
    except (ImportError, AttributeError) as cause:
        return Diagnosis(
            "none", [*findings, Diagnostic("CPU", False, f"ONNX Runtime does not load: {cause}. {reinstall}")]
        )
    findings.append(Diagnostic("CPU", True, f"{devices.usable_cores()} cores of {devices.processor()}"))
    driver = devices.driver_problem()
    # Without a driver that works these fail too, and what they would advise does not help.
    blocked = driver and "not tried, because of the driver."
    problems = {
        "NVIDIA driver": driver,
        "CUDA inference": blocked or devices.provider_problem(),
        "CUDA kernels": blocked or devices.kernel_problem(),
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


@dataclass(frozen=True)
class Diagnostic:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    device: str  # what --device auto would use
    findings: list[Diagnostic]
