"""Signs that an answer is wrong, none of which needs a label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dfonnx.analyses.common.neighbours import directions, nearest
from dfonnx.analyses.common.profile import Traces
from dfonnx.analyses.selection.ranking import Pool
from dfonnx.data.dataset import Dataset
from dfonnx.mutations import keyed
from dfonnx.mutations.mutants import MIRROR, Mutants, unchanged
from dfonnx.mutations.space import Space
from dfonnx.runtime.units import Record, Unit
from dfonnx.tasks.classes import Classifier
from dfonnx.tasks.task import Task

VIEWS = 12
STRENGTH, TRIAL_STRENGTH = 0.2, 0.5  # as shares of a full mutation
NEIGHBOURS = 10
FEW_CLASSES = 100
TRIAL_INPUTS = 400
SAFE_SHARE = 0.9  # of confident inputs must keep their class under an operator


@dataclass(frozen=True)
class View:
    space: Space | None
    strength: float
    mirror: bool

    def mutants(self, indices: np.ndarray, draw: int) -> Mutants:
        rows = self.space.random(indices, draw).weakened(self.strength).rows if self.space else unchanged(len(indices))
        rows[:, MIRROR] = self.mirror
        return Mutants(rows, edge=True)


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


def choose_views(profile: Pool) -> tuple[list[View], list[str]]:
    """Weak mutations under which this model's confident answers stay, and their operators' names."""
    study, traces, space = profile.study, profile.tested, profile.study.space
    trials = {name: View(space.only([name]), TRIAL_STRENGTH, False) for name in space.operators}
    trials["mirror"] = View(None, 0, True)
    confident = np.argsort(-traces.probabilities.confidence, kind="stable")[: -(-len(traces.index) // 2)]
    # The trial costs at most two passes for each input of the pool.
    rows = np.sort(
        keyed.shuffled(space.seed, "trial", confident)[: min(TRIAL_INPUTS, 2 * len(traces.index) // len(trials))]
    )
    safe = list(space.operators)
    if len(rows):
        job = partial(_support, study.task, list(trials.values()))
        record = study.pipeline.run(
            job, [study.lane()], traces.index[rows], given={"answer": traces.answers[rows]}, passes=len(trials)
        )
        shares = dict(zip(trials, record["kept"].mean(axis=0), strict=True))
        safe = [name for name, share in shares.items() if share >= SAFE_SHARE and (name != "mirror" or len(rows) >= 10)]
    operators = [name for name in safe if name != "mirror"] or space.operators
    views = [
        View(space.only([operators[number % len(operators)]]), STRENGTH, "mirror" in safe and number % 2 == 1)
        for number in range(VIEWS)
    ]
    return views, safe


def gather(profile: Pool, data: Dataset, traces: Traces, views: Sequence[View]) -> Signals:
    study, pool = profile.study, profile.tested
    job = partial(_support, study.task, views)
    given = {"answer": traces.answers}
    record = study.pipeline.run(
        job, [study.lane(data=data)], traces.index, given=given, step="Mutating", passes=len(views)
    )
    near = np.zeros((len(traces.index), 0), int)
    if traces.features.size:
        centre = pool.features.mean(axis=0, dtype=np.float64)
        among = None if traces is pool else directions(pool.features, centre)
        near = nearest(directions(traces.features, centre), NEIGHBOURS, among)
    neighbours = pool.probabilities.given_to(traces.groups, near)
    if study.task.kind == "multilabel":
        neighbours = np.zeros(near.shape, bool)
        for number, column in enumerate(near.T):  # all at once would copy every answer ten times
            neighbours[:, number] = (pool.answers[column] == traces.answers).all(axis=1)
    return Signals(
        traces,
        record["support"],
        np.array([view.mirror for view in views]),
        neighbours,
        record["spread"],
        record["kept"],
    )


def _support(task: Task, views: Sequence[View], unit: Unit) -> Record:
    assert isinstance(task, Classifier)
    answer = unit.given["answer"]
    seen = unit.engine.observe(unit.pixels, [view.mutants(unit.indices, draw) for draw, view in enumerate(views)])
    spread = np.zeros((len(answer), 0), np.float32)  # a slice would keep all of the outputs alive
    if task.kind == "classification" and task.classes <= FEW_CLASSES:
        spread = np.mean([np.log(task.probabilities(outputs) + 1e-12) for outputs in seen.outputs], axis=0, dtype="f4")
    return {
        "spread": spread,
        "support": np.stack([task.confidence(outputs, answer) for outputs in seen.outputs], axis=1),
        "kept": np.stack([task.margin(outputs, answer) >= 0 for outputs in seen.outputs], axis=1),
    }
