"""Signs that a model does not belong to some labels: it only guesses, or has its outputs in another order."""

import numpy as np
import scipy

from dfonnx import notes
from dfonnx.errors import some
from dfonnx.notes import Note

CHANCE = 0.1  # the share of the way from guessing to perfection under which a model is only guessing
FEWEST = 10  # images outside the commonest class. A good model can miss all of a few
FEWEST_IN_CLASS = 5
ACCIDENT, FEW_SCENES = 0.02, 10
REMEDY = "Check the order of the outputs, and any preprocessing that you gave. Without it, the labels find it."

FEWEST_VOTES = 3  # of one class for another's output, before that counts against an order which mostly fits


def guessing(truth: np.ndarray, answers: np.ndarray, classes: int) -> Note | None:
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
    return notes.fault("chance_accuracy", right, floor, words, REMEDY)


def moved_classes(truth: np.ndarray, answers: np.ndarray, names: list[str]) -> Note | None:
    """Classes that get another's answer, while that one gets a third's or theirs. Confusion alone does not do that."""
    usual = {}
    for number in np.flatnonzero(np.bincount(truth) >= FEWEST_IN_CLASS).tolist():
        votes = np.bincount(answers[truth == number], minlength=number + 1)
        if votes.max() >= 0.6 * votes.sum() and votes[number] < 0.2 * votes.sum():
            usual[number] = int(votes.argmax())
    moved = {old: new for old, new in usual.items() if new in usual and list(usual.values()).count(new) == 1}
    pairs = some(f"{class_title(old, names)} as {class_title(new, names)}" for old, new in moved.items())
    words = f"the classes are in another order: it answers {pairs}"
    return notes.fault("class_order", len(moved), 0, words, REMEDY) if moved else None


def unrelated(truth: np.ndarray, answers: np.ndarray, judged: np.ndarray) -> Note | None:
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
        return notes.fault("class_order", len(moved), 0, f"the outputs are in another order: it gives {pairs}", REMEDY)
    best = float(np.diag(likeness).max())
    words = f"no output follows its label: the best correlation is {best:.2f}"
    return notes.fault("chance_accuracy", best, CHANCE, words, REMEDY) if best < CHANCE else None


def finds_nothing_right(title: str, value: float, images: int) -> Note | None:
    """Boxes or masks that meet their labels no more than by accident."""
    if images < FEW_SCENES or value >= ACCIDENT:
        return None
    return notes.fault("chance_accuracy", value, ACCIDENT, f"{title} is only {value:.1%}", REMEDY)


def fitting_order(pairs: np.ndarray, count: int) -> np.ndarray | None:
    """Each label's output, or None unless that fits clearly better than its own number does.

    `pairs` holds a label and the model's answer in each row. Mere confusion gains nothing from another order, because
    the output that a class is mistaken for already has its own class.
    """
    pairs = pairs[(pairs < count).all(axis=1)]
    used, places = np.unique(pairs, return_inverse=True)
    votes = np.zeros((len(used), len(used)))
    np.add.at(votes, tuple(places.reshape(-1, 2).T), 1)
    shares = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
    labelled, own = np.count_nonzero(votes.any(axis=1)), np.trace(shares)
    if np.count_nonzero(votes.any(axis=0)) < 2 or labelled < 2:  # one answer for all fits no order
        return None
    is_firm = ((votes >= FEWEST_VOTES) & (shares >= 0.5)) | np.eye(len(used), dtype=bool)
    if 2 * own >= labelled and is_firm.sum() == len(used):
        return None
    outputs, fit = _assignment(shares)
    is_mostly_wrong = fit > 2 * own and fit - own > 0.25 * labelled
    if not is_mostly_wrong:
        outputs, fit = _assignment(shares * is_firm)
        if fit - own < 0.6:
            return None
    order = np.arange(count)
    order[used] = used[outputs]
    return order


def _assignment(shares: np.ndarray) -> tuple[np.ndarray, float]:
    """Where nothing speaks for a move, a class stays."""
    rows, columns = scipy.optimize.linear_sum_assignment(shares + 1e-6 * np.eye(len(shares)), maximize=True)
    return columns, float(shares[rows, columns].sum())


def class_title(number: int, names: list[str]) -> str:
    """Such as "class cat". A name that stands twice in the list gives way to the number."""
    return f"class {names[number] if number < len(names) and names.count(names[number]) == 1 else number}"
