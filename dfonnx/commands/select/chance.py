"""Random selection."""

from __future__ import annotations

from dfonnx.commands.select.pool import Pool
from dfonnx.commands.select.ranking import Ranking
from dfonnx.mutations import keyed


def rank(profile: Pool) -> Ranking:
    traces = profile.trace(profile.study.data, features=profile.settings.diverse)
    return Ranking(traces, keyed.uniform(profile.settings.seed, "select", traces.index)[:, 0], lambda _: "random")
