"""Signs that a model does not belong to some labels: it only guesses, or has its outputs in another order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfonnx.errors import some
from dfonnx.tasks.wording import class_title

CHANCE = 0.1  # the share of the way from guessing to perfection under which a model is only guessing
FEWEST = 10  # images outside the commonest class. A good model can miss all of a few
FEWEST_IN_CLASS = 5
ACCIDENT, FEW_SCENES = 0.02, 10
REMEDY = "Check the order of the outputs, and any preprocessing that you gave. Without it, the labels find it."


@dataclass(frozen=True)
class Fault:
    """Something that makes a model's figures meaningless, whichever check reads them."""

    name: str
    value: float
    limit: float
    words: str
    remedy: str


def guessing(truth: np.ndarray, answers: np.ndarray, classes: int) -> Fault | None:
    """By two measures, because accuracy alone is unfair to a model that rightly flags many to find a rare class."""
    counts, given = np.bincount(truth, minlength=classes), np.bincount(answers, minlength=classes) / len(answers)
    if len(truth) - counts.max() < FEWEST:
        return None
    right, by_chance = float(np.mean(answers == truth)), float(counts @ given / len(truth))
    floor = by_chance + CHANCE * (1 - by_chance)
    present = counts > 0
    recall = np.mean(np.bincount(truth, answers == truth, classes)[present] / counts[present])
    if right >= floor or recall >= given[present].mean() + CHANCE * (1 - given[present].mean()):
        return None
    words = f"{right:.1%} of the answers match the labels, and guessing would give {by_chance:.1%}"
    return Fault("chance_accuracy", right, floor, words, REMEDY)


def moved_classes(truth: np.ndarray, answers: np.ndarray, names: list[str]) -> Fault | None:
    """Classes that get another's answer, while that one gets a third's or theirs. Confusion alone does not do that."""
    usual = {}
    for number in np.flatnonzero(np.bincount(truth) >= FEWEST_IN_CLASS).tolist():
        votes = np.bincount(answers[truth == number], minlength=number + 1)
        if votes.max() >= 0.6 * votes.sum() and votes[number] < 0.2 * votes.sum():
            usual[number] = int(votes.argmax())
    moved = {old: new for old, new in usual.items() if new in usual and list(usual.values()).count(new) == 1}
    pairs = some(f"{class_title(old, names)} as {class_title(new, names)}" for old, new in moved.items())
    words = f"the classes are in another order: it answers {pairs}"
    return Fault("class_order", len(moved), 0, words, REMEDY) if moved else None


def unrelated(truth: np.ndarray, answers: np.ndarray, judged: np.ndarray) -> Fault | None:
    """Where each output has a label of its own: some of the `judged` follow another's, or none follows its own."""
    if not len(judged):
        return None
    first, second = (each[:, judged] - each[:, judged].mean(axis=0) for each in (truth, answers))
    likeness = (
        first.T @ second / np.maximum(np.outer(*(np.linalg.norm(each, axis=0) for each in (first, second))), 1e-30)
    )
    usual = {
        int(judged[row]): int(judged[values.argmax()])
        for row, values in enumerate(likeness)
        if values.max() > 0.7 and values.max() > values[row] + 0.4
    }
    if moved := {old: new for old, new in usual.items() if new in usual}:
        pairs = some(f"label {old} at output {new}" for old, new in moved.items())
        return Fault("class_order", len(moved), 0, f"the outputs are in another order: it gives {pairs}", REMEDY)
    best = float(np.diag(likeness).max())
    words = f"no output follows its label: the best correlation is {best:.2f}"
    return Fault("chance_accuracy", best, CHANCE, words, REMEDY) if best < CHANCE else None


def finds_nothing_right(title: str, value: float, images: int) -> Fault | None:
    """Boxes or masks that meet their labels no more than by accident."""
    if images < FEW_SCENES or value >= ACCIDENT:
        return None
    return Fault("chance_accuracy", value, ACCIDENT, f"{title} is only {value:.1%}", REMEDY)
