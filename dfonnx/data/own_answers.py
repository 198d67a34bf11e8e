"""Telling a model's answers from labels. Judged by its own answers, any model would be perfect."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dfonnx.errors import DataError


def digest(rows: Sequence[Any]) -> str:
    """Of one image's exported answers. The letter keeps a spreadsheet from taking it for a number."""
    return "h" + hashlib.sha256(repr(rows).encode()).hexdigest()[:12]


def uncorrected(source: Path, way_out: str) -> DataError:
    return DataError(
        f"{source} holds the model's own answers, as select exported them, and they cannot judge it. "
        f"Correct them first. If a person has checked them and all are right, {way_out}."
    )


def are_scored(scores: Sequence[Any]) -> bool:
    """Whether these are the scores of predictions. Some public data sets give their labels a score of 0 or 1."""
    return None not in scores and any(score not in (0, 1) for score in scores)


def check_unscored(source: Path, scores: Sequence[Any]) -> None:
    """`scores` has one for each label, or None."""
    if are_scored(scores):
        raise DataError(
            f"Every label in {source} has a score, so these are a model's predictions. Give labels that a person made. "
            "If a person has checked these, remove the scores. To judge one model by another, use --baseline."
        )
