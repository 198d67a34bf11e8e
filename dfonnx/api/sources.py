"""The forms in which the public functions take models, images and labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dfonnx.graph.model import ModelSource
from dfonnx.protocols import Dataset, ModelFunction
from dfonnx.settings.shared import PathLike

__all__ = ["DataSource", "LabelSource", "ModelOrFunction", "ModelSource"]

ModelOrFunction = ModelSource | ModelFunction
LabelSource = PathLike | np.ndarray | Sequence[object]
Images = PathLike | np.ndarray | Sequence[PathLike] | Dataset
DataSource = Images | tuple[Images, LabelSource]
