"""A selector of the user's own."""

from __future__ import annotations

import numpy as np

from dfonnx import protocols
from dfonnx.commands.select.pool import Pool
from dfonnx.commands.select.ranking import Ranking
from dfonnx.errors import SettingsError, users_code
from dfonnx.feeding.feed import as_array


def rank(profile: Pool, selector: protocols.Selector) -> Ranking:
    traces, data = profile.tested, profile.study.data
    ids = [data.id(index) for index in traces.index.tolist()]
    pool = protocols.Pool(ids, traces.answers.copy(), traces.probabilities.whole(), traces.features.copy())
    with users_code(f"the selector {selector.name}"):
        given = as_array(selector.score(pool))
    if given is None or given.shape != (len(ids),) or np.isnan(given).any():
        raise SettingsError(
            f"The selector {selector.name} must return one number for each of the {len(ids):,} inputs, and no NaN."
        )
    scores = given.astype(np.float64)
    return Ranking(traces, scores, lambda row: f"{selector.name} scores it {scores[row]:.3g}")
