"""Signs that a model does not belong to these labels: it only guesses, or has its classes in another order."""

from __future__ import annotations

import numpy as np

from dfonnx.analyses.gating.evidence import Evidence
from dfonnx.analyses.gating.readings import Fault, percent
from dfonnx.errors import some

CHANCE = 0.1  # the share of the way from guessing to perfection under which a model is only guessing
FEWEST_FOR_CHANCE = 10
FEWEST_IN_CLASS = 5


def misfit(evidence: Evidence, field: str) -> Fault | None:
    labels = evidence.study.labels
    assert labels
    index, answers = evidence.outcomes["index"], evidence.outcomes[field]
    usable = labels.known[index] & evidence.column(field.replace("answer", "finite"))
    truth, answers = labels.values[index][usable], answers[usable]
    if len(truth) < FEWEST_FOR_CHANCE or (answers == answers[0]).all():  # one answer for all is a finding of its own
        return None
    remedy = "Check the order of the outputs, and the preprocessing: dfonnx init MODEL DATA finds it."
    if not evidence.study.task.classes:
        return _unrelated(truth, answers, remedy)
    right = float(np.mean(answers == truth))
    if truth.ndim > 1:
        guessing = float(np.mean(truth.mean(0) * answers.mean(0) + (1 - truth.mean(0)) * (1 - answers.mean(0))))
    else:
        count = evidence.study.task.classes
        guessing = float(np.bincount(truth, minlength=count) @ np.bincount(answers, minlength=count)) / len(truth) ** 2
    floor = guessing + CHANCE * (1 - guessing)
    # With a few images of a rare class, a good model can miss them all.
    if right < floor and (1 - guessing) * len(truth) >= FEWEST_FOR_CHANCE / 2:
        words = f"{percent(right)} of the answers match the labels, and guessing would give {percent(guessing)}"
        return Fault("chance_accuracy", right, floor, words, remedy)
    if moved := _moved_classes(truth, answers):
        pairs = some(f"{evidence.class_name(old)} as {evidence.class_name(new)}" for old, new in moved.items())
        return Fault("class_order", len(moved), 0, f"the classes are in another order: it answers {pairs}", remedy)
    return None


def _unrelated(truth: np.ndarray, answers: np.ndarray, remedy: str) -> Fault | None:
    """A regression none of whose outputs follows its label, or some of whose outputs follow each other's."""
    varied = np.flatnonzero(np.ptp(truth, axis=0) > 0)
    if not len(varied):
        return None
    best = float(np.diag(_correlations(truth[:, varied], answers[:, varied])).max())
    if moved := _moved_columns(truth, answers, varied):
        pairs = some(f"label {old} at output {new}" for old, new in moved.items())
        return Fault("class_order", len(moved), 0, f"the outputs are in another order: it gives {pairs}", remedy)
    words = f"no output follows its label: the best correlation is {best:.2f}"
    return Fault("chance_accuracy", best, CHANCE, words, remedy) if best < CHANCE else None


def _moved_classes(truth: np.ndarray, answers: np.ndarray) -> dict[int, int]:
    """Classes that get another's answer, while that one gets a third's or theirs. Confusion alone does not do that."""
    if truth.ndim > 1:
        rarer = np.minimum(truth.sum(axis=0), (1 - truth).sum(axis=0))
        return _moved_columns(truth, answers, np.flatnonzero(rarer >= 2 * FEWEST_IN_CLASS))
    usual = {}
    for number in np.flatnonzero(np.bincount(truth) >= FEWEST_IN_CLASS).tolist():
        votes = np.bincount(answers[truth == number], minlength=number + 1)
        if votes.max() >= 0.6 * votes.sum() and votes[number] < 0.2 * votes.sum():
            usual[number] = int(votes.argmax())
    return {old: new for old, new in usual.items() if new in usual and list(usual.values()).count(new) == 1}


def _correlations(truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    first, second = (each - each.mean(axis=0) for each in (truth, answers))
    lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return np.asarray(first.T @ second / np.maximum(lengths, 1e-30))


def _moved_columns(truth: np.ndarray, answers: np.ndarray, judged: np.ndarray) -> dict[int, int]:
    """The same where each output has a label of its own: those that follow another's."""
    likeness = _correlations(truth[:, judged], answers[:, judged])
    usual = {
        int(judged[row]): int(judged[values.argmax()])
        for row, values in enumerate(likeness)
        if values.max() > 0.7 and values.max() > values[row] + 0.4
    }
    return {old: new for old, new in usual.items() if new in usual}
