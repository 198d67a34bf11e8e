"""A small ranker over the ensemble's signals, fitted on labelled reference data."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dfonnx.commands.select import ensemble
from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.commands.select.signals import NEIGHBOURS, Signals, choose_views, gather
from dfonnx.errors import SettingsError
from dfonnx.study.label_readings import read_labels
from dfonnx.study.neighbours import directions, nearest
from dfonnx.tasks.classes.classifier import as_classifier, lacks_scores

FEWEST_ERRORS = 30


def rank(profile: Pool) -> Ranking:
    study = profile.study
    if lacks_scores(study.task):
        return _fall_back(profile, f"The {study.task.kind} task has no wrong classes to learn from")
    labels, _ = read_labels(study, profile.reference)
    if labels is None:
        raise SettingsError("learned needs labels for its --reference. Add --reference-labels FILE.")
    known = profile.known
    truth, usable = labels.values[known.index], labels.known[known.index]
    wrong = ~as_classifier(study.task, "learned").same(known.answers, truth)[usable]
    if min(wrong.sum(), (~wrong).sum()) < FEWEST_ERRORS:
        counts = f"{wrong.sum()} errors among {len(wrong):,} labelled inputs"
        return _fall_back(
            profile,
            f"The reference has {counts}: too few to learn from (it needs {FEWEST_ERRORS} wrong and {FEWEST_ERRORS} "
            "right)",
        )
    if profile.reference.audit is not None:
        study.warn("The reference was itself selected, so the error probabilities are too high.")
    views, safe = choose_views(profile)
    pool, reference = (
        gather(profile, *pair, views) for pair in ((study.data, profile.tested), (profile.reference, known))
    )
    votes = _label_votes(pool, reference, truth, usable)
    ranker = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    rates = _class_error_rates(known.groups[usable], wrong, max(study.task.class_count, 2))
    biases = (
        _fit_biases(_logits(reference)[usable], truth[usable]) if reference.spread.size and pool.spread.size else None
    )
    ranker.fit(np.column_stack([_columns(reference, biases)[usable], votes[1], rates[1]]), wrong)
    columns = np.column_stack([_columns(pool, biases), votes[0], rates[0][pool.traces.groups]])
    probability = ranker.predict_proba(columns)[:, 1]
    return Ranking(pool.traces, probability, partial(ensemble.explain, pool), probability, safe)


def _fall_back(profile: Pool, cause: str) -> Ranking:
    profile.study.warn(f"{cause}, so ensemble is used instead.")
    return replace(ensemble.rank(profile), method="ensemble")


def _logits(signals: Signals) -> np.ndarray:
    return np.asarray(np.log(signals.traces.probabilities.values + 1e-12) + 2 * signals.spread) / 3


def _fit_biases(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A factor on the logits, and then a bias for each class. Shifted data makes a model favour some classes."""
    wanted = np.eye(logits.shape[1])[truth]

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(numbers[0] * logits + numbers[1:], axis=1)
        slopes = np.exp(logs) - wanted
        gradient = np.concatenate([[(slopes * logits).sum()], slopes.sum(axis=0) + 2 * numbers[1:]])
        return numbers[1:] @ numbers[1:] - (logs * wanted).sum(), gradient

    return np.asarray(minimize(loss, np.eye(1 + logits.shape[1])[0], jac=True, method="L-BFGS-B").x)


def _columns(signals: Signals, biases: np.ndarray | None) -> np.ndarray:
    views, mirrored = signals.views, signals.mirrored
    parts = [signals.own, 1 - signals.doubt, views[:, ~mirrored].mean(axis=1), views.min(axis=1)]
    parts += [part.mean(axis=1) for part in (views[:, mirrored], signals.neighbours) if part.size]
    if biases is not None:
        corrected = softmax(biases[0] * _logits(signals) + biases[1:], axis=1)
        parts.append(corrected[np.arange(len(views)), signals.traces.groups])
    shares = np.clip(np.column_stack(parts), 1e-4, 1 - 1e-4)
    return np.column_stack([shares, np.log(shares / (1 - shares))])


def _label_votes(pool: Signals, reference: Signals, truth: np.ndarray, usable: np.ndarray) -> list[np.ndarray]:
    """For pool and reference, the share of an input's nearest labelled inputs whose label is its answer."""
    answers = pool.traces.answers, reference.traces.answers[usable]
    if not pool.traces.features.size:
        return [np.zeros(len(each)) for each in answers]
    centre = pool.traces.features.mean(axis=0, dtype=np.float64)
    labelled = directions(reference.traces.features[usable], centre)
    near = nearest(directions(pool.traces.features, centre), NEIGHBOURS, labelled), nearest(labelled, NEIGHBOURS)
    return [
        (truth[usable][rows] == each[:, None]).reshape(*rows.shape, -1).all(axis=2).mean(axis=1)
        for rows, each in zip(near, answers, strict=True)
    ]


def _class_error_rates(groups: np.ndarray, wrong: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each predicted class's smoothed error rate, and that of each reference input's class."""
    errors, counts = (
        np.bincount(groups, wrong, classes) + 20 * wrong.mean(),
        np.bincount(groups, minlength=classes) + 20,
    )
    return errors / counts, (errors[groups] - wrong) / (counts[groups] - 1)
