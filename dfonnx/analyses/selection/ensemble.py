"""The default selector: the model's confidence, its stability under weak mutations, and its neighbours' answers."""

from __future__ import annotations

from functools import partial

import numpy as np

from dfonnx.analyses.selection.ranking import Pool, Ranking
from dfonnx.analyses.selection.signals import Signals, WeakMutation, choose_views, gather
from dfonnx.runtime.batches import Batch


def rank(profile: Pool) -> Ranking:
    if profile.study.task.lacks_scores():
        return _by_instability(profile)
    views, safe = choose_views(profile)
    signals = gather(profile, profile.study.data, profile.tested, views)
    return Ranking(signals.traces, doubt(signals), partial(explain, signals), safe_operators=safe)


def doubt(signals: Signals) -> np.ndarray:
    """Neighbours only scale it: added in, they promote sure answers that merely lie near another class."""
    own = 1 - (signals.own + 2 * signals.views.mean(axis=1)) / 3
    return np.asarray(own * (1.25 - signals.neighbours.mean(axis=1) / 4) if signals.neighbours.size else own)


def explain(signals: Signals, row: int) -> str:
    parts = [f"confidence {signals.own[row]:.0%}"]
    if changes := int((~signals.kept[row]).sum()):
        parts.append(f"changes under {changes} of {signals.kept.shape[1]} weak mutations")
    if signals.neighbours.size:
        parts.append(f"neighbours give its answer {signals.neighbours[row].mean():.0%}")
    return "; ".join(parts)


def _by_instability(profile: Pool) -> Ranking:
    study = profile.study
    traces = profile.trace(study.data, features=profile.settings.diverse)
    count, strength, mirrors = study.task.weak_mutants
    views = [WeakMutation(study.space, strength, mirrors and number % 2 == 0) for number in range(count)]
    job = partial(_doubt, views)
    doubts = study.executor.run(job, study.sources(), traces.index, step="Mutating", passes=1 + count)
    explain = study.task.explain_doubt
    return Ranking(traces, doubts, lambda row: explain(doubts[row]), safe_operators=study.space.operators)


def _doubt(views: list[WeakMutation], batch: Batch) -> np.ndarray:
    mutants = [view.mutants(batch.indices, draw) for draw, view in enumerate(views)]
    clean, *mutated = batch.model.observe([None, *mutants]).predictions
    return batch.model.task.doubt(clean, mutated)
