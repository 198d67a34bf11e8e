"""The forms in which the public functions take models, images and labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dfonnx.graph.model import ModelSource
from dfonnx.protocols import Dataset, ModelFunction
from dfonnx.settings.shared import PathLike

__all__ = ["DataSource", "LabelSource", "ModelOrFunction", "ModelSource", "Preprocess"]

ModelOrFunction = ModelSource | ModelFunction
# That of `protocols` names NumPy without importing it, which would break `typing.get_type_hints` on a function.
Preprocess = Callable[[np.ndarray], Any]
LabelSource = PathLike | np.ndarray | Sequence[object]
Images = PathLike | np.ndarray | Sequence[PathLike] | Dataset
DataSource = Images | tuple[Images, LabelSource]
