"""Accuracy without labels, with a range from experience, or with a few random labels and a valid interval."""

import math

import numpy as np
import scipy

from dfonnx.commands.drift.reference import Standing
from dfonnx.commands.drift.result import EstimatedAccuracy
from dfonnx.measures.intervals import Z, wilson

FEWEST_AUDITED = 10
# How far off the estimate was on the shifts that it was tuned on: this much under any drift, and this share of the
# accuracy that it says is lost.
DRIFT_ERROR, LOSS_ERROR = 0.01, 0.12
MIX_ERROR = 0.03  # for a wholly different class mix, because one temperature does not suit every class
# Features that stay unfamiliar make the estimate too high, and never too low.
USUAL_STRANGENESS, STRANGE_ERROR = 0.05, 1.5


def estimate(
    chance: np.ndarray, known: Standing, drifted: bool, mix_moved: float, strangeness: float
) -> EstimatedAccuracy:
    assert known.accuracy is not None
    value = float(chance.mean())
    # Each answer is right or wrong by chance, and the reference's own accuracy is measured on a sample.
    accuracy = (known.accuracy * known.labelled + 2) / (known.labelled + 4)
    spread = Z * math.sqrt((chance * (1 - chance)).mean() / len(chance) + accuracy * (1 - accuracy) / known.labelled)
    spread += drifted * (DRIFT_ERROR + LOSS_ERROR * max(known.accuracy - value, 0))
    spread += MIX_ERROR * mix_moved
    below = spread + STRANGE_ERROR * max(strangeness - USUAL_STRANGENESS, 0)
    return EstimatedAccuracy(value, max(value - below, 0), min(value + spread, 1), audited=0)


def audited_estimate(chance: np.ndarray, right: np.ndarray, audited: np.ndarray) -> EstimatedAccuracy:
    """Prediction-powered inference (Angelopoulos and others, 2023). `audited` marks inputs drawn at random."""
    outcomes, predicted, others = right[audited].astype(float), chance[audited], chance[~audited]
    count = len(outcomes)
    covariance = np.cov(outcomes, predicted)[0, 1] / ((1 + count / len(others)) * max(chance.var(), 1e-9))
    weight = float(np.clip(covariance, 0, 1))
    corrected = outcomes - weight * predicted
    value = float(np.clip(corrected.mean() + weight * others.mean(), 0, 1))
    # The normal interval is too narrow where few labels are wrong, or few are right. So we take Wilson's, at the
    # number of plain labels that these are worth, and add two labels that surprise the prediction.
    errors = (corrected.var() * count + 2 * value * (1 - value)) / count
    variance = (errors / count + weight**2 * others.var() / len(others)) * (
        scipy.stats.t.ppf(0.975, count - 2) / Z
    ) ** 2
    worth = max(value * (1 - value) / variance, count) if variance > 0 and weight else count
    return EstimatedAccuracy(value, *wilson(value, worth), audited=count)
