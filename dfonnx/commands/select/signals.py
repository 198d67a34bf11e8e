"""Signs that an answer is wrong, none of which needs a label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dfonnx.commands.select.pool import Pool
from dfonnx.data.dataset import Dataset
from dfonnx.mutations import keyed
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import Batch
from dfonnx.study.neighbours import directions, nearest
from dfonnx.study.profile import Traces
from dfonnx.tasks.classes.classifier import as_classifier

VIEWS = 12
# Each stage takes the most doubted share of the pool up to so many views. Shares grow with a budget over USUAL_BUDGET.
STAGES = ((0.35, 4), (0.2, VIEWS))
USUAL_BUDGET = 0.1
FEWEST_MUTATED = 50
STRENGTH, TRIAL_STRENGTH = 0.2, 0.5  # as shares of a full mutation
NEIGHBOURS = 10
TRIAL_INPUTS = 400
TRIAL_PASSES, SMALL_TRIAL_PASSES = 0.8, 2  # for each input of the pool; the latter, until the trial has
SMALL_TRIAL = 100  # inputs
SAFE_SHARE = 0.9  # of confident inputs must keep their class under an operator


@dataclass(frozen=True)
class WeakMutation:
    space: Space
    strength: float
    mirror: bool

    def mutants(self, indices: np.ndarray, draw: int) -> Mutants:
        mutants = self.space.random(indices, draw).weakened(self.strength)
        return mutants.mirrored() if self.mirror else mutants


@dataclass(frozen=True)
class Signals:
    """`views` and `neighbours` hold the probability given to the input's own answer."""

    traces: Traces
    views: np.ndarray  # [input, view]: by the model, on each weak mutant. Past those tried, their mean
    tried: np.ndarray  # how many of its views each input was run on
    mirrored: np.ndarray  # which views are
    neighbours: np.ndarray  # [input, neighbour]: by the model, on its nearest in the pool
    spread: np.ndarray  # [input, class]: the views' mean log probability, or no column where there are many classes
    kept: np.ndarray  # [input, view]: whether the answer stayed

    @cached_property
    def own(self) -> np.ndarray:
        return self.traces.probabilities.confidence

    @property
    def doubt(self) -> np.ndarray:
        """Neighbours only scale it: added in, they promote sure answers that merely lie near another class."""
        own = 1 - (self.own + 2 * self.views.mean(axis=1)) / 3
        return np.asarray(own * (1.25 - self.neighbours.mean(axis=1) / 4) if self.neighbours.size else own)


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
    each = len(traces.index) / len(trials)
    count = int(np.clip(TRIAL_PASSES * each, min(SMALL_TRIAL_PASSES * each, SMALL_TRIAL), TRIAL_INPUTS))
    rows = keyed.sample(space.seed, "trial", confident, count)
    safe = list(space.operators)
    if len(rows):
        job, given = partial(_support, list(trials.values()), 0), {"answer": traces.answers[rows]}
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
    """Only the inputs that could be picked are mutated: a few mutants rarely overturn a sure answer's rank."""
    signals, count, pool = _unmutated(profile, traces, views), len(traces.index), len(profile.tested.index)
    available = traces.finite & (profile.available(traces.index) if traces is profile.tested else True)
    reach, first = max(1, profile.budget(pool) / pool / USUAL_BUDGET), 0
    for share, last in STAGES:
        rows = most_doubted(signals.doubt, available, max(round(share * reach * count), FEWEST_MUTATED))
        if len(rows):
            job, given = partial(_support, views[first:last], first), {"answer": traces.answers[rows]}
            sources, indices = profile.study.sources(data=data), traces.index[rows]
            found = profile.study.executor.run(job, sources, indices, given=given, step="Mutating", passes=last - first)
            signals = _with_support(signals, rows, found)
        available, first = signals.tried == last, last
    return signals


def _unmutated(profile: Pool, traces: Traces, views: Sequence[WeakMutation]) -> Signals:
    """As if every mutant got the input's own probabilities."""
    pool, count = profile.tested, len(traces.index)
    near = np.zeros((count, 0), int)
    if traces.features.size:
        centre = pool.features.mean(axis=0, dtype=np.float64)
        among = None if traces is pool else directions(pool.features, centre)
        near = nearest(directions(traces.features, centre), NEIGHBOURS, among)
    probable = pool.probabilities.given_to(traces.groups, near)
    return Signals(
        traces,
        views=np.repeat(traces.probabilities.confidence[:, None].astype(float), len(views), axis=1),
        tried=np.zeros(count, int),
        mirrored=np.array([view.mirror for view in views]),
        neighbours=as_classifier(profile.study.task, "ensemble").backing(traces.answers, pool.answers, near, probable),
        spread=np.zeros((count, 0)),
        kept=np.ones((count, len(views)), bool),
    )


def most_doubted(doubt: np.ndarray, available: np.ndarray, count: int) -> np.ndarray:
    """With all that tie for the last place. Where a model is sure of everything, only mutants tell inputs apart."""
    least = np.sort(doubt[available])[-count:].min(initial=np.inf)
    return np.flatnonzero(available & (doubt >= least))


def _with_support(signals: Signals, rows: np.ndarray, found: _Support) -> Signals:
    """After the next views of these rows."""
    first = signals.tried[rows[0]]
    last = first + found.kept.shape[1]
    views, kept, tried, spread = signals.views.copy(), signals.kept.copy(), signals.tried.copy(), signals.spread
    views[rows, first:last], kept[rows, first:last], tried[rows] = found.confidence, found.kept, last
    views[rows, last:] = views[rows, :last].mean(axis=1, keepdims=True)
    if found.spread.size:
        spread = spread.copy() if first else np.log(signals.traces.probabilities.values + 1e-12)
        spread[rows] = (first * spread[rows] + (last - first) * found.spread) / last
    return replace(signals, views=views, kept=kept, tried=tried, spread=spread)


def _support(views: Sequence[WeakMutation], first: int, batch: Batch) -> _Support:
    task, answer = as_classifier(batch.model.task, "ensemble"), batch.given["answer"]
    mutants = [view.mutants(batch.indices, draw) for draw, view in enumerate(views, first)]
    mutated = batch.model.observe(mutants).predictions
    return _Support(
        np.stack([task.confidence(each, answer) for each in mutated], axis=1),
        np.stack([task.correct(each, answer) for each in mutated], axis=1),
        task.mean_logs(mutated),
    )
