"""Which output of a baseline stands for which of the candidate's."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from dfonnx.errors import ModelError, some
from dfonnx.graph.model import Model
from dfonnx.graph.signature import score_tensors
from dfonnx.runtime.subject import Subject
from dfonnx.tasks.clues import Output

_UNFIT = 1e6


def same_output(candidate: Subject, baseline: Model) -> str | None:
    """The candidate's one answer among several outputs, if the baseline has the same outputs by name."""
    names, answers = score_tensors(baseline.proto).keys(), candidate.task.outputs
    same = names == {output.name for output in candidate.clues.outputs}
    return answers[0].name if same and len(answers) == 1 < len(names) else None


def ordered_like(baseline: Subject, candidate: Subject) -> Subject:
    """With the outputs that its task reads in the candidate's order."""
    theirs, mine = baseline.task.outputs, candidate.task.outputs
    if len(theirs) != len(mine) or len(mine) == 1 or not baseline.task.by_position:
        return baseline
    partners = _partners(candidate, mine, baseline, theirs)
    return replace(baseline, task=replace(baseline.task, outputs=tuple(partners[own] for own in mine)))


def paired_outputs(candidate: Subject, baseline: Subject) -> list[tuple[Output, Output]]:
    """Every output of the candidate that has a partner of its size, and that partner."""
    reads = candidate.task.outputs, baseline.task.outputs
    is_lined_up = len(reads[0]) == len(reads[1]) and (candidate.task.by_position or len(reads[0]) == 1)
    pairs = dict(zip(*reads, strict=True)) if is_lined_up else {}
    mine = [output for output in candidate.clues.outputs if output not in pairs]
    theirs = [output for output in baseline.clues.outputs if output not in pairs.values()]
    pairs |= _partners(candidate, mine, baseline, theirs)
    return [(own, pairs[own]) for own in candidate.clues.outputs if own in pairs and _are_alike(own, pairs[own])]


def _partners(
    candidate: Subject, mine: Sequence[Output], baseline: Subject, theirs: Sequence[Output]
) -> dict[Output, Output]:
    """By name, or else by shape and values. Where nothing tells two outputs apart, their order does."""
    if min(len(mine), len(theirs)) == 0 or len(mine) == len(theirs) == 1:
        return dict(zip(mine, theirs, strict=False))
    by_name = {output.name for output in theirs} == {output.name for output in mine}
    costs = np.zeros((len(mine), len(theirs)))
    for (row, own), (column, other) in itertools.product(enumerate(mine), enumerate(theirs)):
        apart = own.name != other.name if by_name else _apart(candidate, own, baseline, other)
        costs[row, column] = apart + 1e-3 * (row != column)
    return {mine[row]: theirs[column] for row, column in zip(*scipy.optimize.linear_sum_assignment(costs), strict=True)}


def _are_alike(own: Output, other: Output) -> bool:
    return own.size == other.size and own.ragged == other.ragged


def same_classes(baseline: Subject, candidate: Subject) -> list[str]:
    """Answers are compared by number, so the names that the two files give must not contradict that. Gives warnings."""
    named = (each.configured_names or each.class_names(None) or () for each in (baseline, candidate))
    theirs, mine = map(list, named)
    if len({name.casefold() for name in theirs}) == len(set(theirs)):  # otherwise the case tells classes apart
        theirs, mine = ([name.casefold() for name in names] for names in (theirs, mine))
    differing = [(number, old, new) for number, (old, new) in enumerate(zip(theirs, mine, strict=False)) if old != new]
    words = some(f"class {number} is '{old}' in the baseline and '{new}' here" for number, old, new in differing)
    if any(old in mine or new in theirs for _, old, new in differing):
        raise ModelError(
            f"{candidate.name} lists its classes in another order than {baseline.name}: {words}. Export it with the "
            "baseline's order, or judge it alone against labels."
        )
    return [f"The models name some classes differently, and are compared by number: {words}."] if differing else []


def unread_outputs(subject: Subject) -> list[Output]:
    """Those that may matter to the user, and that no figure covers."""
    return [output for output in subject.clues.useful if output not in subject.task.outputs]


def _apart(first: Subject, own: Output, second: Subject, other: Output) -> float:
    """From 0 for equal values on the made-up images to 1 for unrelated ones."""
    if not _are_alike(own, other):
        return _UNFIT
    if own.ragged:
        return 0.0
    mine, theirs = first.clues.values(own)[:2].astype(float), second.clues.values(other)[:2].astype(float)
    scale = np.linalg.norm(mine) + np.linalg.norm(theirs)
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.linalg.norm(mine - theirs) / scale, nan=float(scale != 0))
    return float(gap) + (own.shape != other.shape)
