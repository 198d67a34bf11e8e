"""Whether a model has its classes in another order than the labels."""

from __future__ import annotations

import numpy as np
from scipy.optimize import linear_sum_assignment

FEWEST_VOTES = 3  # of one class for another's output, before that counts against an order which mostly fits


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
    outputs, fit = _assignment(shares)
    is_mostly_wrong = fit > 2 * own and fit - own > 0.25 * labelled
    if not is_mostly_wrong:
        is_firm = ((votes >= FEWEST_VOTES) & (shares >= 0.5)) | np.eye(len(used), dtype=bool)
        outputs, fit = _assignment(shares * is_firm)
        if fit - own < 0.6:
            return None
    order = np.arange(count)
    order[used] = used[outputs]
    return order


def _assignment(shares: np.ndarray) -> tuple[np.ndarray, float]:
    """Where nothing speaks for a move, a class stays."""
    rows, columns = linear_sum_assignment(shares + 1e-6 * np.eye(len(shares)), maximize=True)
    return columns, float(shares[rows, columns].sum())
