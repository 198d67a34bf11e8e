"""Signs that an answer is wrong, none of which needs a label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dfonnx.analyses.common.neighbours import directions, nearest
from dfonnx.analyses.common.profile import Traces
from dfonnx.analyses.selection.ranking import Pool
from dfonnx.data.dataset import Dataset
from dfonnx.mutations import keyed
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch

VIEWS = 12
STRENGTH, TRIAL_STRENGTH = 0.2, 0.5  # as shares of a full mutation
NEIGHBOURS = 10
TRIAL_INPUTS = 400
SAFE_SHARE = 0.9  # of confident inputs must keep their class under an operator


@dataclass(frozen=True)
class WeakMutation:
    space: Space
    strength: float
    mirror: bool

    def mutants(self, indices: np.ndarray, draw: int) -> Mutants:
        mutants = replace(self.space.random(indices, draw).weakened(self.strength), edge=True)
        return mutants.mirrored() if self.mirror else mutants


@dataclass(frozen=True)
class Signals:
    """`views` and `neighbours` hold the probability given to the input's own answer."""

    traces: Traces
    views: np.ndarray  # [input, view]: by the model, on each weak mutant
    mirrored: np.ndarray  # which views are
    neighbours: np.ndarray  # [input, neighbour]: by the model, on its nearest in the pool
    spread: np.ndarray  # [input, class]: the views' mean log probability, or no column where there are many classes
    kept: np.ndarray  # [input, view]: whether the answer stayed

    @cached_property
    def own(self) -> np.ndarray:
        return self.traces.probabilities.confidence


@dataclass(frozen=True)
class _Support:
    confidence: np.ndarray
    kept: np.ndarray
    spread: np.ndarray


def choose_views(profile: Pool) -> tuple[list[WeakMutation], list[str]]:
    """Weak mutations under which this model's confident answers stay, and their operators' names."""
    study, traces, space = profile.study, profile.tested, profile.study.space
    trials = {name: WeakMutation(space.only([name]), TRIAL_STRENGTH, False) for name in space.operators}
    trials["mirror"] = WeakMutation(space, 0, True)
    confident = np.argsort(-traces.probabilities.confidence, kind="stable")[: -(-len(traces.index) // 2)]
    # The trial costs at most two passes for each input of the pool.
    rows = np.sort(
        keyed.shuffled(space.seed, "trial", confident)[: min(TRIAL_INPUTS, 2 * len(traces.index) // len(trials))]
    )
    safe = list(space.operators)
    if len(rows):
        job, given = partial(_support, list(trials.values())), {"answer": traces.answers[rows]}
        support = study.executor.run(job, study.sources(), traces.index[rows], given=given, passes=len(trials))
        shares = dict(zip(trials, support.kept.mean(axis=0), strict=True))
        safe = [name for name, share in shares.items() if share >= SAFE_SHARE and (name != "mirror" or len(rows) >= 10)]
    operators = [name for name in safe if name != "mirror"] or space.operators
    views = [
        WeakMutation(space.only([operators[number % len(operators)]]), STRENGTH, "mirror" in safe and number % 2 == 1)
        for number in range(VIEWS)
    ]
    return views, safe


def gather(profile: Pool, data: Dataset, traces: Traces, views: Sequence[WeakMutation]) -> Signals:
    study, pool = profile.study, profile.tested
    job, given = partial(_support, views), {"answer": traces.answers}
    sources = study.sources(data=data)
    support = study.executor.run(job, sources, traces.index, given=given, step="Mutating", passes=len(views))
    near = np.zeros((len(traces.index), 0), int)
    if traces.features.size:
        centre = pool.features.mean(axis=0, dtype=np.float64)
        among = None if traces is pool else directions(pool.features, centre)
        near = nearest(directions(traces.features, centre), NEIGHBOURS, among)
    probable = pool.probabilities.given_to(traces.groups, near)
    neighbours = study.task.as_classifier("ensemble").backing(traces.answers, pool.answers, near, probable)
    mirrored = np.array([view.mirror for view in views])
    return Signals(traces, support.confidence, mirrored, neighbours, support.spread, support.kept)


def _support(views: Sequence[WeakMutation], batch: Batch) -> _Support:
    task, answer = batch.model.task.as_classifier("ensemble"), batch.given["answer"]
    mutated = batch.model.observe([view.mutants(batch.indices, draw) for draw, view in enumerate(views)]).predictions
    return _Support(
        np.stack([task.confidence(each, answer) for each in mutated], axis=1),
        np.stack([task.correct(each, answer) for each in mutated], axis=1),
        task.mean_logs(mutated),
    )
