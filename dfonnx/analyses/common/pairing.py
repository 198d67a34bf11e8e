"""Which output of a baseline stands for which of the candidate's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from dfonnx.errors import ModelError, some
from dfonnx.graph.model import Model
from dfonnx.graph.signature import score_tensors
from dfonnx.runtime.metadata import follows_preprocessor
from dfonnx.runtime.subject import Subject
from dfonnx.tasks.clues import Output

_UNFIT = 1e6
APART = 0.1


def same_output(candidate: Subject, baseline: Model) -> str | None:
    """The candidate's one answer among several outputs, if the baseline has the same outputs by name."""
    names, answers = score_tensors(baseline.proto).keys(), candidate.task.outputs
    same = names == {output.name for output in candidate.clues.outputs}
    return answers[0].name if same and len(answers) == 1 < len(names) else None


def ordered_like(baseline: Subject, candidate: Subject) -> tuple[Subject, list[str]]:
    """With its outputs in the candidate's order: by name, or else by shape and values. Also warnings."""
    theirs, mine, notes = baseline.task.outputs, candidate.task.outputs, list(_unjudged(baseline, candidate))
    if len(theirs) != len(mine) or len(mine) == 1 or not baseline.task.by_position:
        return baseline, notes
    by_name = {output.name for output in theirs} == {output.name for output in mine}
    costs = [
        [own.name != other.name if by_name else _apart(candidate, own, baseline, other) for other in theirs]
        for own in mine
    ]
    # Where nothing tells two outputs apart, their order does.
    order = linear_sum_assignment(np.array(costs) + 1e-3 * (1 - np.eye(len(mine))))[1].tolist()
    if order == sorted(order):
        return baseline, notes
    outputs = tuple(theirs[position] for position in order)
    pairs = some(f"'{own.name}' with '{other.name}'" for own, other in zip(mine, outputs, strict=True))
    notes.append(
        "The two models give their outputs in a different order, so they are paired by "
        f"{'name' if by_name else 'shape and values'}: {pairs}. Code that reads them by position will break."
    )
    return replace(baseline, task=replace(baseline.task, outputs=outputs)), notes


def same_classes(baseline: Subject, candidate: Subject) -> list[str]:
    """Answers are compared by number, so the names that the two files give must not contradict that. Gives warnings."""
    named = (each.configured_names or each.task.class_names(None) or () for each in (baseline, candidate))
    theirs, mine = ([name.casefold() for name in names] for names in named)
    differing = [(number, old, new) for number, (old, new) in enumerate(zip(theirs, mine, strict=False)) if old != new]
    words = some(f"class {number} is '{old}' in the baseline and '{new}' here" for number, old, new in differing)
    if any(old in mine or new in theirs for _, old, new in differing):
        raise ModelError(
            f"{candidate.name} lists its classes in another order than {baseline.name}: {words}. Export it with the "
            "baseline's order, or judge it alone against labels."
        )
    return [f"The models name some classes differently, and are compared by number: {words}."] if differing else []


def same_feeding(baseline: Subject, candidate: Subject) -> list[str]:
    """A warning where a file beside one model feeds the two differently, which nobody asked for."""
    followed = [
        each for each in (baseline, candidate) if each.graph and follows_preprocessor(each.graph.model, each.settings)
    ]
    if len(followed) != 1 or baseline.feed.options == candidate.feed.options:
        return []
    return [
        f"Only {followed[0].name} follows a preprocessor_config.json, so the two models are fed differently. If they "
        "take the same input, copy that file beside the other, or give the preprocessing as options."
    ]


def unread_outputs(subject: Subject) -> list[Output]:
    """Those that may matter to the user, and that no figure covers."""
    return [output for output in subject.clues.useful if output not in subject.task.outputs]


def _unjudged(baseline: Subject, candidate: Subject) -> Iterator[str]:
    others = {output.name: output for output in baseline.clues.outputs}
    for own in unread_outputs(candidate):
        if own.name in others and not _apart(candidate, own, baseline, others[own.name]) < APART:
            yield f"The output '{own.name}' is not the answer, but differs between the models. Judge it with --output."


def _apart(first: Subject, own: Output, second: Subject, other: Output) -> float:
    """From 0 for equal values on the made-up images to 1 for unrelated ones."""
    if own.size != other.size or own.ragged != other.ragged:
        return _UNFIT
    if own.ragged:
        return 0.0
    mine, theirs = first.clues.values(own)[:2].astype(float), second.clues.values(other)[:2].astype(float)
    scale = np.linalg.norm(mine) + np.linalg.norm(theirs)
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.linalg.norm(mine - theirs) / scale, nan=float(scale != 0))
    return float(gap) + (own.shape != other.shape)
