"""Which output of a baseline stands for which of the candidate's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from dfonnx.errors import some
from dfonnx.graph.model import Model
from dfonnx.graph.signature import score_tensors
from dfonnx.runtime.subject import Subject
from dfonnx.tasks.distances import Distances
from dfonnx.tasks.inference import Output

_UNFIT = 1e6


def same_output(candidate: Subject, baseline: Model) -> str | None:
    """The candidate's one answer among several outputs, if the baseline has the same outputs by name."""
    names = score_tensors(baseline.proto).keys()
    same = names == score_tensors(candidate.model.proto).keys()
    return candidate.outputs[0].name if same and len(candidate.outputs) == 1 < len(names) else None


def order_like(baseline: Subject, candidate: Subject) -> list[str]:
    """Put the baseline's outputs in the candidate's order: by name, or else by shape and values. Returns notes."""
    theirs, mine = baseline.outputs, candidate.outputs
    if len(theirs) != len(mine) or len(mine) == 1:
        return []
    by_name = {output.name for output in theirs} == {output.name for output in mine}
    costs = np.array([[own.name != other.name if by_name else _apart(own, other) for other in theirs] for own in mine])
    # Where nothing tells two outputs apart, their order does.
    order = linear_sum_assignment(costs + 1e-3 * (1 - np.eye(len(mine))))[1].tolist()
    if order == sorted(order):
        return []
    baseline.outputs = [theirs[position] for position in order]
    if isinstance(baseline.task, Distances):
        baseline.task = replace(baseline.task, shapes=tuple(output.shape for output in baseline.outputs))
    pairs = some(f"'{own.name}' with '{other.name}'" for own, other in zip(mine, baseline.outputs, strict=True))
    return [
        f"The two models give their outputs in a different order, so they are paired by "
        f"{'name' if by_name else 'shape and values'}: {pairs}. Code that reads them by position will break."
    ]


def _apart(own: Output, other: Output) -> float:
    """From 0 for equal values on the sample images to 1 for unrelated ones."""
    if own.size != other.size:
        return _UNFIT
    count = min(len(own.samples), len(other.samples))
    first, second = (np.nan_to_num(each.samples[:count], posinf=0, neginf=0).astype(float) for each in (own, other))
    scale = np.linalg.norm(first) + np.linalg.norm(second)
    return float(np.linalg.norm(first - second) / scale if scale else 0) + (own.shape != other.shape)
