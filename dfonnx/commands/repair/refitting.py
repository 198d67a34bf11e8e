"""A linear layer fitted again, with more weight on weak groups (Kirichenko and others, 2023)."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

SHARES = (0.02, 0.04, 0.07, 0.11, 0.17, 0.25, 0.4)  # of the loss, that the weak groups get between them
STIFFNESS = (2e-2, 3e-3)  # how firmly the weights are held to the original's
FOLDS = 3
ENOUGH = 0.5  # for the worst group. More than that is not bought with the others' accuracy


@dataclass(frozen=True, eq=False)
class Examples:
    """Each array has a row for each."""

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray  # 0 for the images as a whole, and then the weak groups
    folds: np.ndarray


@threadpool_limits.wrap(limits=1)  # the products are small, and two libraries' threads would fight
def refitted(start: np.ndarray, examples: Examples, limit: float, has_bias: bool) -> np.ndarray:
    """The fit that serves the worst group best in cross-validation, of those that lose under `limit` as a whole.

    `start` and the result are [input, output], with a last row for the bias.
    """
    rows, groups = np.column_stack([np.nan_to_num(examples.features), np.ones(len(examples.labels))]), examples.groups
    sizes, truth = np.bincount(groups), examples.labels

    def accuracies(logits: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(groups, logits.argmax(axis=1) == truth) / sizes)

    before = accuracies(_logits(rows, start))
    enough = max(ENOUGH, (before[1:].min() + before[0]) / 2)
    needs = np.square(1 - before[1:]) + 1e-3
    chosen, record = None, _merit(before, enough)
    for share, stiffness in itertools.product(SHARES, STIFFNESS):
        weights, logits = (np.append(1 - share, share * needs / needs.sum()) / sizes)[groups], _logits(rows, start)
        for fold in (examples.folds == each for each in range(FOLDS)):
            values = _fit(start, rows[~fold], truth[~fold], weights[~fold], stiffness, has_bias)
            logits[fold] = _logits(rows[fold], values)
        after = accuracies(logits)
        if before[0] - after[0] <= limit and _merit(after, enough) > record:
            chosen, record = (weights, stiffness), _merit(after, enough)
    return _fit(start, rows, truth, *chosen, has_bias) if chosen else start


def _merit(accuracies: np.ndarray, enough: float) -> float:
    """The first points of the worst group are worth more of the whole's than later ones."""
    return float(np.sqrt(min(accuracies[1:].min(), enough)) + 3 * accuracies[0])


def _fit(
    start: np.ndarray, rows: np.ndarray, truth: np.ndarray, weights: np.ndarray, stiffness: float, has_bias: bool
) -> np.ndarray:
    """The step is measured on standardised features, so that one stiffness suits every model."""
    deviations = rows[:, :-1].std(axis=0)
    centre = np.append(rows[:, :-1].mean(axis=0), 0) * has_bias
    spread = np.append(deviations + 0.1 * deviations.mean() + 1e-9, 1 if has_bias else np.inf)
    standard, base, every, weights = (
        (rows - centre) / spread,
        _logits(rows, start),
        np.arange(len(rows)),
        weights / weights.sum(),
    )

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        step = flat.reshape(start.shape)
        logs = log_softmax(base + _logits(standard, step), axis=1)
        errors = np.exp(logs)
        errors[every, truth] -= 1
        slope = standard.T @ (errors * weights[:, None])[:, -start.shape[1] :] + stiffness * step
        return float(stiffness * flat @ flat / 2 - weights @ logs[every, truth]), slope.ravel()

    found = scipy.optimize.minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxiter": 40})
    step = found.x.reshape(start.shape) / spread[:, None]
    step[-1] -= centre @ step
    return np.asarray(start + step)


def _logits(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A lone logit is that of class 1, against 0."""
    return np.pad(rows @ values, [(0, 0), (int(values.shape[1] == 1), 0)])
