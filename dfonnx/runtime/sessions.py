"""Opening ONNX Runtime sessions, and turning its errors into ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnxruntime as ort

from dfonnx.errors import DfonnxError, ModelError, PlatformError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Session = Any
_SILENT = 4


def open_session(
    model: bytes, folder: str | None = None, device: str = "cpu", *, optimise: bool = True, save_to: str = ""
) -> Session:
    """A session for one thread at a time per run: the pipeline gives each core its own batches instead."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _SILENT
    options.optimized_model_filepath = save_to
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # TF32 would move results by about 1e-3.
    providers = [(CUDA, {"use_tf32": "0"}), CPU] if device == "cuda" else [CPU]
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    if device == "cuda" and CUDA not in session.get_providers():
        raise PlatformError("ONNX Runtime could not load its CUDA provider. Run dfonnx doctor, or use --device cpu.")
    return session


@contextmanager
def running(name: str, remedy: str | None = None) -> Iterator[None]:
    try:
        yield
    except DfonnxError:
        raise
    except Exception as cause:  # ONNX Runtime's errors share no base class
        reason = " ".join(str(cause).split())[-600:].rstrip(".") or type(cause).__name__
        if isinstance(cause, MemoryError) or any(sign in reason for sign in ("allocate memory", "bad_alloc", "CUDA f")):
            raise PlatformError(
                f"{name} ran out of memory, or the device failed: {reason}. Lower --batch-size."
            ) from cause
        remedy = remedy or "Check that it runs in plain ONNX Runtime, or export it again."
        raise ModelError(f"ONNX Runtime cannot run {name}: {reason}. {remedy}") from cause
