"""How much of a model's arithmetic ONNX Runtime does in integers.

A QDQ file does not tell: a Conv between quantizers runs in float32 unless ONNX Runtime fuses them, and that depends
on its version, on the CPU and on the types of the codes. So we profile one run.
"""

import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from dfonnx.errors import ModelError
from dfonnx.graph.operators import CONVOLUTIONS, INTEGER, OPERANDS

_SILENT = 4


def integer_multiplications(
    proto: onnx.ModelProto, folder: str | os.PathLike[str] | None, inputs: dict[str, np.ndarray]
) -> tuple[int, int]:
    """The multiplications of convolutions and matrix products that this CPU does in integers, and all of them.

    They are counted for one run on `inputs`. `folder` holds the model's external weights, if it has any.
    """
    kernels = _profile(proto, folder, inputs)
    counts = [(kernel["op_name"], _multiplications(kernel)) for kernel in kernels]
    return sum(count for op, count in counts if op in INTEGER), sum(count for _, count in counts)


def _profile(
    proto: onnx.ModelProto, folder: str | os.PathLike[str] | None, inputs: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    """A record of each kernel that ran, with its operator and its shapes."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _SILENT
    # The next level fuses no more quantizers, and pads the channels of float convolutions.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.disable_prepacking", "1")  # a profile omits the shapes of packed weights
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.fspath(folder))
    with tempfile.TemporaryDirectory(prefix="dfonnx-") as scratch:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
        try:
            session = ort.InferenceSession(
                proto.SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=["AttentionFusion"],  # it would hide float products in one kernel
            )
            session.run(None, inputs)
        except Exception as cause:  # ONNX Runtime's errors share no base class
            reason = " ".join(str(cause).split()).rstrip(".")
            raise ModelError(
                f"ONNX Runtime cannot run the model to count its multiplications: {reason}. "
                "Check that it runs in plain ONNX Runtime, or export it again."
            ) from cause
        events = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
    return [event["args"] for event in events if event["name"].endswith("_kernel_time")]


def _multiplications(kernel: dict[str, Any]) -> int:
    op = kernel["op_name"]
    if op not in OPERANDS or op == "Einsum":
        return 0
    operands, (result, *_) = _shapes(kernel["input_type_shape"]), _shapes(kernel["output_type_shape"])
    first = operands[0]
    if op in CONVOLUTIONS:
        weight = operands[CONVOLUTIONS[op]]
        return math.prod(first if op == "ConvTranspose" else result) * math.prod(weight[1:])
    summed = first[-1]
    may_transpose = op.endswith("Gemm") or (op == "FusedMatMul" and min(len(first), len(operands[1])) > 1)
    if may_transpose and first[-2] != result[-2]:
        summed = first[-2]
    return math.prod(result) * summed


def _shapes(typed: list[dict[str, list[int]]]) -> list[list[int]]:
    """A profile lists tensors as {type: shape}."""
    return [shape for tensor in typed for shape in tensor.values()]
