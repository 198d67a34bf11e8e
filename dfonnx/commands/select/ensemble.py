"""The default selector: the model's confidence, its stability under weak mutations, and its neighbours' answers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.commands.select.signals import (
    FEWEST_MUTATED,
    USUAL_BUDGET,
    Signals,
    WeakMutation,
    choose_views,
    gather,
    most_doubted,
)
from dfonnx.runtime.batches import Batch
from dfonnx.study.neighbours import observe_features
from dfonnx.study.profile import Traces, traces_of
from dfonnx.study.study import Tallied
from dfonnx.tasks.abilities import Selectable, able
from dfonnx.tasks.classes.classifier import lacks_scores

SHORTLIST = 0.3  # of the pool


def rank(profile: Pool) -> Ranking:
    if lacks_scores(profile.study.task):
        return _by_instability(profile)
    views, safe = choose_views(profile)
    signals = gather(profile, profile.study.data, profile.tested, views)
    return Ranking(signals.traces, signals.doubt, partial(explain, signals), safe_operators=safe)


def explain(signals: Signals, row: int) -> str:
    parts = [f"confidence {signals.own[row]:.0%}"]
    if changes := int((~signals.kept[row]).sum()):
        parts.append(f"changes under {changes} of {signals.tried[row]} weak mutations")
    if signals.neighbours.size:
        parts.append(f"neighbours give its answer {signals.neighbours[row].mean():.0%}")
    return "; ".join(parts)


def _by_instability(profile: Pool) -> Ranking:
    """Nothing but mutants tells these tasks' inputs apart. So all get a few, and the most doubted get the rest."""
    study, task = profile.study, able(profile.study.task, Selectable, "select")
    count, strength, mirrors = task.weak_mutants
    views = [WeakMutation(study.space, strength, mirrors and number % 2 == 0) for number in range(count)]
    sources = study.watching(study.subject.feature_layers if profile.settings.diverse else ())
    pool = len(study.data)
    listed = max(round(SHORTLIST * max(pool, profile.budget(pool) / USUAL_BUDGET)), FEWEST_MUTATED)
    first = views[: max(count // 6, 1)]
    first = first if pool * (1 + len(first)) + listed * (1 + count) < pool * (1 + count) else views
    found = study.run(partial(_doubt, task, first), sources, step="Mutating", passes=1 + len(first))
    doubts, scores, index = found.doubts, found.doubts.copy(), found.traces.index
    if len(first) < count and len(rows := most_doubted(doubts, profile.available(index), listed)):
        job = partial(_doubt_alone, task, views)
        doubts[rows] = study.executor.run(job, study.sources(), index[rows], step="Mutating again", passes=1 + count)
        scores = np.minimum(scores, doubts[rows].min() - 1e-9)
        scores[rows] = doubts[rows]
    return Ranking(
        found.traces, scores, lambda row: task.explain_doubt(doubts[row]), safe_operators=study.space.operators
    )


@dataclass(frozen=True)
class _Doubted(Tallied):
    traces: Traces
    doubts: np.ndarray


def _doubt(task: Selectable, views: list[WeakMutation], batch: Batch) -> _Doubted:
    clean, features = observe_features(batch)
    mutated = batch.model.observe([view.mutants(batch.indices, draw) for draw, view in enumerate(views)]).predictions
    traces = traces_of(batch, clean, features)
    return _Doubted(traces, task.doubt(clean, mutated), tally=traces.tally)


def _doubt_alone(task: Selectable, views: list[WeakMutation], batch: Batch) -> np.ndarray:
    mutants = [view.mutants(batch.indices, draw) for draw, view in enumerate(views)]
    clean, *mutated = batch.model.observe([None, *mutants]).predictions
    return task.doubt(clean, mutated)
