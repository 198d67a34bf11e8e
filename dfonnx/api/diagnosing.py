"""The one function that must work where ONNX Runtime does not load, so it shares no import with the others."""

from __future__ import annotations

from dfonnx.analyses import diagnosis
from dfonnx.results.preparation import Diagnosis


def doctor() -> Diagnosis:
    """Is CUDA really usable here, and if not, why?

    Returns:
        A `Diagnosis`, with the `device` that `device="auto"` would use, and `findings` on each part of the
        installation. A broken part is a finding, and raises nothing.
    """
    return diagnosis.doctor()
