"""What a summary is made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dfonnx.results.base import Answer, Finding, Result
from dfonnx.tasks.wording import answer_name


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
    findings: Sequence[Finding] = ()


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def name(result: Result, answer: Answer) -> str:
    return answer_name(answer, result.task, result.class_names)


def preprocessing(used: Mapping[str, Any]) -> str:
    scale = "1/255" if used.get("scale") == 1 / 255 else f"{used.get('scale', 1):g}"
    mean, std = (",".join(f"{value:g}" for value in used.get(key, ())) for key in ("mean", "std"))
    size, resize = "x".join(map(str, used.get("size", ()))), used.get("resize")
    fit = f"resize to {resize} and crop" if resize else used.get("fit")
    return f"{fit} to {size}, scale {scale}, mean {mean}, std {std}{', BGR' * bool(used.get('bgr'))}"


def finding_text(finding: Finding) -> str:
    whose = " of the baseline" if finding.model == "baseline" else ""
    return f"{'Fault' if finding.fails else 'Finding'}{whose} ({finding.kind}): {finding.message}"
