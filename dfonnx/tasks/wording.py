"""A saved answer in words, for a report that has no model to ask."""

from __future__ import annotations

from dfonnx.results.base import Answer


def answer_name(answer: Answer, task: str, names: list[str]) -> str:
    if answer is None:
        return "(a tensor)" if task == "tensor" else "NaN"
    if task == "regression" and isinstance(answer, list):
        return ", ".join(f"{value:.4g}" for value in answer[:8])
    indices = answer if isinstance(answer, list) else [answer]
    return ";".join(names[int(index)] if names else str(index) for index in indices) or "none"
