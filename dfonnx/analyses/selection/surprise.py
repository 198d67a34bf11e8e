"""Selection by surprise: `lsa` and `dsa`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dfonnx.analyses.covering import surprise
from dfonnx.analyses.selection.pool import Pool
from dfonnx.analyses.selection.ranking import Ranking


def lsa(profile: Pool) -> Ranking:
    return _rank(profile, surprise.lsa)


def dsa(profile: Pool) -> Ranking:
    return _rank(profile, surprise.dsa)


def _rank(profile: Pool, score: Callable[..., np.ndarray]) -> Ranking:
    known, tested = profile.known, profile.tested
    scores = score(known.features, known.groups, tested.features, tested.groups)
    if unseen := int(np.isinf(scores).sum()):
        profile.study.warn(
            f"{unseen:,} inputs are predicted as classes that the reference has too few of, so they rank first."
        )
    return Ranking(tested, scores, lambda row: f"surprise {scores[row]:.3g} for its predicted class")
