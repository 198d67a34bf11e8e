"""Boxes as JSON, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from dfonnx.errors import DataError
from dfonnx.tasks.boxes import Boxes


def to_plain(boxes: Boxes) -> dict[str, Any]:
    """In whatever pixels they are in. `ignored` and `crowd` list positions."""
    plain = {
        "boxes": np.round(boxes.boxes, 3).tolist(),
        "scores": np.round(boxes.scores, 6).tolist(),
        "classes": boxes.classes.tolist(),
    }
    marks = {"ignored": boxes.ignored, "crowd": boxes.crowd}
    plain |= {name: np.flatnonzero(marked).tolist() for name, marked in marks.items() if marked.any()}
    return plain | ({} if boxes.region is None else {"region": np.round(boxes.region, 3).tolist()})


def from_plain(plain: Any) -> Boxes:
    try:
        boxes, positions = np.array(plain["boxes"], float).reshape(-1, 4), np.arange(len(plain["boxes"]))
        scores, classes = (
            np.array(plain[key], kind).reshape(len(boxes)) for key, kind in (("scores", float), ("classes", int))
        )
        ignored, crowd = (np.isin(positions, plain.get(name, [])) for name in ("ignored", "crowd"))
        region = np.array(plain["region"], float).reshape(4) if "region" in plain else None
    except (KeyError, TypeError, ValueError):
        raise DataError("The run's saved boxes are damaged. Fuzz again.") from None
    return Boxes(boxes, scores, classes, ignored, crowd, None, region)
