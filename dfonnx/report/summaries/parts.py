"""What a summary is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dfonnx.results.base import Answer, Result, answer_name


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    glance: int | None = 10  # the rows that a terminal shows; None for all


@dataclass(frozen=True)
class Summary:
    """Plain text. Each medium escapes it in its own way."""

    headline: str
    details: Sequence[str] = ()
    tables: Sequence[Table] = ()
    next_step: str = ""


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def name(result: Result, answer: Answer) -> str:
    return answer_name(answer, result.task, result.class_names)
