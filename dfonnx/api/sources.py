"""The forms in which the public functions take models, images and labels, and all that their annotations name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dfonnx.graph.model import ModelSource
from dfonnx.options.shared import PathLike, Progress
from dfonnx.protocols import Dataset, GateCheck, ModelFunction, Operator, Selector

__all__ = [
    "Any",
    "Callable",
    "DataSource",
    "GateCheck",
    "LabelSource",
    "Mapping",
    "ModelOrFunction",
    "ModelSource",
    "Operator",
    "PathLike",
    "Preprocess",
    "Progress",
    "Selector",
    "Sequence",
]

ModelOrFunction = ModelSource | ModelFunction
# That of `protocols` names NumPy without importing it, which would break `typing.get_type_hints` on a function.
Preprocess = Callable[[np.ndarray], Any]
LabelSource = PathLike | np.ndarray | Sequence[object]
Images = PathLike | np.ndarray | Sequence[PathLike] | Dataset
DataSource = Images | tuple[Images, LabelSource]
