"""Selection by surprise: `lsa` and `dsa`."""

from __future__ import annotations

import numpy as np

from dfonnx.analyses.covering import surprise
from dfonnx.analyses.selection.ranking import Pool, Ranking


def rank(profile: Pool) -> Ranking:
    known, tested = profile.known, profile.tested
    scores = getattr(surprise, profile.study.resolved["method"])(
        known.features, known.groups, tested.features, tested.groups
    )
    if unseen := int(np.isinf(scores).sum()):
        profile.study.warnings.append(
            f"{unseen:,} inputs are predicted as classes that the reference has too few of, so they rank first."
        )
    return Ranking(tested, scores, lambda row: f"surprise {scores[row]:.3g} for its predicted class")
