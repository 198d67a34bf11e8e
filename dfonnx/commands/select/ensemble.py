"""The default selector: the model's confidence, its stability under weak mutations, and its neighbours' answers."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.commands.select.signals import Signals, WeakMutation, choose_views, gather
from dfonnx.runtime.batches import Batch
from dfonnx.study.neighbours import observe_features
from dfonnx.study.profile import Traces, traces_of
from dfonnx.study.study import Tallied
from dfonnx.tasks.abilities import Selectable, able
from dfonnx.tasks.classes.classifier import lacks_scores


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
    """Nothing but mutants tells these tasks' inputs apart, so all are mutated."""
    study, task = profile.study, able(profile.study.task, Selectable, "select")
    count, strength, mirrors = task.weak_mutants
    views = [WeakMutation(study.space, strength, mirrors and number % 2 == 0) for number in range(count)]
    sources = study.watching(study.subject.feature_layers if profile.settings.diverse else ())
    found = study.run(partial(_doubt, task, views), sources, step="Mutating", passes=1 + count)
    doubts, explain = found.doubts, task.explain_doubt
    return Ranking(found.traces, doubts, lambda row: explain(doubts[row]), safe_operators=study.space.operators)


@dataclass(frozen=True)
class _Doubted(Tallied):
    traces: Traces
    doubts: np.ndarray


def _doubt(task: Selectable, views: list[WeakMutation], batch: Batch) -> _Doubted:
    clean, features = observe_features(batch)
    mutated = batch.model.observe([view.mutants(batch.indices, draw) for draw, view in enumerate(views)]).predictions
    traces = traces_of(batch, clean, features)
    return _Doubted(traces, task.doubt(clean, mutated), tally=traces.tally)
