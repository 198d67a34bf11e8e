"""Finding the best of some recipes on as few labelled images as tell them apart."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy.special import stdtrit

T = TypeVar("T")

FIRST = 8  # images. Each round doubles their number
MOST = 512
SURE = 0.99
# Merits run from 0 to 1, much as accuracy does.
NEGLIGIBLE = 0.01  # a lead that counts as a tie, however many the images
FAR = 0.04  # a lead that no rival has over the right recipe
MOST_YIELDED = 0.03  # the largest lead that a likelier recipe may be forgiven, however few the images


def race(entrants: Sequence[T], merits: Callable[[T, int], np.ndarray], images: int, doubt: float) -> T:
    """The first entrant that is as good as the best, to within `doubt` standard errors.

    `merits(entrant, count)` says how well it does on each of the first `count` of the `images`.
    """
    alive, count = list(entrants), FIRST // 2
    while len(alive) > 1:
        count = min(2 * count, images)
        scores = [merits(each, count) for each in alive]
        best = max(scores, key=np.mean)
        close = [at for at, own in enumerate(scores) if not beats(best, own)]
        if count >= min(images, MOST) or all(_is_no_gain(scores[at], scores[close[0]]) for at in close[1:]):
            leads = ((alive[at], *_lead(best, scores[at])) for at in close)
            return next(each for each, lead, error in leads if lead <= np.clip(doubt * error, NEGLIGIBLE, MOST_YIELDED))
        alive = [alive[at] for at in close]
    return alive[0]


def betters(rival: T, winner: T, merits: Callable[[T, int], np.ndarray], images: int, by: float) -> bool:
    """Whether the rival clearly leads, and `by` so much. Most are seen not to on the first few images."""
    count = FIRST
    while True:
        count = min(2 * count, images)
        own, theirs = merits(rival, count), merits(winner, count)
        lead, error = _lead(own, theirs)
        if lead + error + 0.5 / count < by or count >= min(images, MOST) or lead - _reach(count) * error > by:
            return lead > by and beats(own, theirs)


def beats(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the first's merits are clearly higher than the second's on the same images."""
    lead, error = _lead(first, second)
    return lead > max(_reach(len(first)) * error, NEGLIGIBLE)


def _is_no_gain(rival: np.ndarray, plainest: np.ndarray) -> bool:
    """A few images on which both are equally right or wrong show nothing, so one that differs is allowed for."""
    lead, error = _lead(rival, plainest)
    return lead + 1.5 * error + 0.5 / len(rival) < MOST_YIELDED


def _lead(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The mean difference, and its standard error."""
    differences = first - second
    spread = float(differences.std(ddof=1)) if len(differences) > 1 else 1.0
    return float(differences.mean()), spread / math.sqrt(len(differences))


def _reach(count: int) -> float:
    return float(stdtrit(max(count - 1, 1), SURE))
