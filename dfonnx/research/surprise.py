"""Surprise adequacy (Kim, Feldt and Yoo): how unlike the reference inputs of its predicted class an input is."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import logsumexp

from dfonnx.commands.coverage.options import ReferenceSettings
from dfonnx.commands.coverage.units import Scorer, share_of_cells
from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.research import surprise
from dfonnx.study.profile import Profile

BUCKETS = 1000
DSC_RANGE = (0.0, 2.0)


def lsa(known: np.ndarray, known_groups: np.ndarray, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Minus the log density of a Gaussian KDE of the class, with Scott's bandwidth. Infinite for an unseen class."""
    scores = np.full(len(points), np.inf)
    for group in np.unique(groups):
        sample, rows = known[known_groups == group].astype(np.float64), np.flatnonzero(groups == group)
        if len(sample) < 2 or not sample.var(axis=0).any():
            continue
        varied = sample.var(axis=0) > 1e-5 * sample.var(axis=0).max()
        count, size = len(sample), int(varied.sum())
        covariance = np.atleast_2d(np.cov(sample[:, varied].T))
        # With few samples for so many units, most directions have no variance of their own.
        ridge = (1e-6 if count > 2 * size else 0.05) * np.trace(covariance) / size
        root = np.linalg.cholesky((covariance + ridge * np.eye(size)) * count ** (-2 / (size + 4)))
        whiten = np.linalg.inv(root).T
        constant = math.log(count) + np.log(np.diag(root)).sum() + size / 2 * math.log(2 * math.pi)
        for part, squares in _squared_distances(points[rows][:, varied] @ whiten, sample[:, varied] @ whiten):
            scores[rows[part]] = constant - logsumexp(-squares / 2, axis=1)
    return scores


def dsa(known: np.ndarray, known_groups: np.ndarray, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    scores = np.full(len(points), np.inf)
    for group in np.unique(groups):
        same, other = known[known_groups == group], known[known_groups != group]
        if len(same) and len(other):
            closest, distance = _closest(points[groups == group], same)
            used, place = np.unique(closest, return_inverse=True)
            scores[groups == group] = distance / np.maximum(_closest(same[used], other)[1][place], 1e-12)
    return scores


def lsc(profile: Profile[ReferenceSettings]) -> Scorer:
    """The buckets span what one half of the reference scores against the other."""
    features, groups, tested = profile.known.features, profile.known.groups, profile.tested
    usual = lsa(features[::2], groups[::2], features[1::2], groups[1::2])
    usual = usual[np.isfinite(usual)]
    span = tuple(np.quantile(usual, (0, 0.99))) if len(usual) else (0, 1)
    return _bucketed("lsc", lsa(features[::2], groups[::2], tested.features, tested.groups), span)


def dsc(profile: Profile[ReferenceSettings]) -> Scorer:
    known, tested = profile.known, profile.tested
    return _bucketed("dsc", dsa(known.features, known.groups, tested.features, tested.groups), DSC_RANGE)


def _bucketed(name: str, scores: np.ndarray, span: tuple[float, ...]) -> Scorer:
    edges = np.histogram_bin_edges([], BUCKETS, (span[0], span[1]))
    buckets = np.minimum(np.searchsorted(edges, scores, side="right") - 1, BUCKETS - 1)
    return share_of_cells(name, np.where(scores <= edges[-1], buckets, -1), BUCKETS)


def _closest(points: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.concatenate([squares.argmin(axis=1) for _, squares in _squared_distances(points, among)])
    return rows, np.linalg.norm(points - among[rows], axis=1)


def _squared_distances(points: np.ndarray, among: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    centre = among.mean(axis=0, dtype=np.float64)
    targets = among - centre
    lengths, step = np.square(targets).sum(axis=1), max(1, (1 << 21) // len(among))
    for start in range(0, len(points), step):
        block = points[start : start + step] - centre
        yield slice(start, start + step), np.square(block).sum(axis=1)[:, None] - 2 * block @ targets.T + lengths


def rank_by_lsa(profile: Pool) -> Ranking:
    return _rank(profile, surprise.lsa)


def rank_by_dsa(profile: Pool) -> Ranking:
    return _rank(profile, surprise.dsa)


def _rank(profile: Pool, score: Callable[..., np.ndarray]) -> Ranking:
    known, tested = profile.known, profile.tested
    scores = score(known.features, known.groups, tested.features, tested.groups)
    if unseen := int(np.isinf(scores).sum()):
        profile.study.warn(
            f"{unseen:,} inputs are predicted as classes that the reference has too few of, so they rank first."
        )
    return Ranking(tested, scores, lambda row: f"surprise {scores[row]:.3g} for its predicted class")
