"""The node that was added, dropped, replaced, pruned or changed, confirmed by undoing that."""

import itertools
from collections.abc import Sequence

import numpy as np

from dfonnx.commands.compare.noise import decibels
from dfonnx.commands.compare.result import Origin
from dfonnx.errors import ModelError
from dfonnx.graph.structure.differences import Difference, Differences, Path, Setting, is_pruned
from dfonnx.graph.structure.outline import Step, is_product
from dfonnx.graph.structure.undoing import undo
from dfonnx.graph.structure.wording import describe, only_moves, steps_of
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.subject import Subject
from dfonnx.study.snapshots import predict_on, take_snapshot
from dfonnx.study.study import Study
from dfonnx.tasks.predictions import Predictions

MOST_TRIALS = 48  # for each stage of the search; every trial opens a session
EXPLAINS = 0.5  # the share of the squared difference that undoing must remove
MATTERS = 0.01  # a suspect that accounts for a smaller share is harmless
MOST_NAMED = 3
MOST_ALONE = 12  # suspects that are tried one by one, where they cannot all be undone


def find_operator(
    study: Study[ModelSettings], baseline: Subject, min_sqnr: float, indices: np.ndarray, with_layers: bool = False
) -> Origin | None:
    """None unless undoing a difference between the two graphs' nodes brings them together on these images."""
    if not (baseline.graph and study.subject.graph) or baseline.graph.quantized:
        return None
    pair = Differences(baseline.outline(), study.subject.outline())
    suspects, is_quantized = pair.find(with_layers=with_layers), study.subject.graph.quantized
    if is_quantized:  # its weights and constants all differ, and so may its layers' operators
        suspects = [each for each in suspects if not any(_is_integer(each, step) for step in steps_of(each))]
    if not suspects:
        return None
    trials = _Trials(study, baseline, pair, indices)
    if not trials.before > 0:
        return None
    if not trials.runs(suspects):
        suspects = _runnable(trials, suspects)
    if trials.left(suspects) > trials.before:  # some of them only make up for others
        suspects = min(([each] for each in suspects[:MOST_ALONE]), key=trials.left, default=[])
    # Two differently trained models also come closer when, say, their scales are made equal. So with other weights,
    # as after folding a batch normalisation, only outputs that then agree confirm anything.
    unexplained = pair.baseline.weights ^ pair.candidate.weights
    unexplained -= {step.weights for each in suspects if not isinstance(each, Setting) for step in steps_of(each)}
    if unexplained and not is_quantized and decibels(trials.signal, trials.left(suspects)) < min_sqnr:
        return None
    if trials.removed(suspects) < EXPLAINS:
        return None
    undone, causes = _narrow(trials, suspects)
    if not causes or trials.removed(undone) < EXPLAINS or _is_another_model(pair, causes):
        return None
    node = steps_of(causes[0])[0].name
    layer = next((each.index for each in study.subject.all_layers if node == each.name), None)
    return Origin("operator", node, layer, None, _explain(trials, undone, causes), trials.removed(undone))


def _is_integer(difference: Difference, step: Step) -> bool:
    return step.op.startswith(("QLinear", "QGemm", "Dynamic")) or (
        not isinstance(difference, Setting) and bool(step.weights or is_product(step))
    )


def _is_another_model(pair: Differences, causes: Sequence[Difference]) -> bool:
    """Putting back most of the baseline explains nothing. Nor does its form of a layer, with its weights."""
    paths = [each for each in causes if isinstance(each, Path)]
    grafted = {step for each in paths for step in each.dropped if step.weights}
    is_reweighted = any(each.added and step.weights and is_product(step) for each in paths for step in each.dropped)
    return is_reweighted or 2 * len(grafted) > sum(bool(step.weights) for step in pair.baseline.steps)


class _Trials:
    """The squared difference in the output that differs most, on a few images, with some suspects undone."""

    def __init__(self, study: Study[ModelSettings], baseline: Subject, pair: Differences, indices: np.ndarray) -> None:
        self.study, self.baseline, self.pair = study, baseline, pair
        self.wanted = take_snapshot(study, baseline, indices, counted=False).predictions
        self.own = take_snapshot(study, study.subject, indices, counted=False)
        signals, errors = self._gaps(self.own.predictions)
        self.columns, self.column = len(errors), int(decibels(signals, errors).argmin())
        self.signal, self.before = float(signals[self.column]), float(errors[self.column])
        self.tried: dict[frozenset[Difference], float | None] = {frozenset(): self.before}

    def runs(self, undone: Sequence[Difference]) -> bool:
        return self._try(undone) is not None

    def left(self, undone: Sequence[Difference]) -> float:
        error = self._try(undone)
        return np.inf if error is None else error

    def removed(self, undone: Sequence[Difference]) -> float:
        left = self.left(undone)
        return 1 - left / self.before if np.isfinite(left) else 0.0

    def _try(self, undone: Sequence[Difference]) -> float | None:
        key = frozenset(undone)
        if key not in self.tried:
            try:
                variant = self.study.subject.rewritten(undo(self.pair, undone))
                predictions = predict_on(self.study, variant, self.own.images, counted=False)
                self.tried[key] = float(self._gaps(predictions)[1, self.column])
            except ModelError:  # the baseline's value need not fit the candidate's shapes or opset
                self.tried[key] = None
        return self.tried[key]

    def _gaps(self, predictions: Predictions) -> np.ndarray:
        with np.errstate(all="ignore"):
            gaps = self.study.task.gaps(predictions, self.baseline.task, self.wanted)
        return np.where(np.isnan(gaps), np.inf, gaps)


def _halves(group: list[Difference]) -> list[list[Difference]]:
    middle = len(group) // 2
    return [group[:middle], group[middle:]] if middle else []


def _runnable(trials: _Trials, suspects: list[Difference]) -> list[Difference]:
    """Those of the suspects that can be undone together."""
    kept: list[Difference] = []
    waiting = _halves(suspects)
    for _ in range(MOST_TRIALS):
        if not waiting:
            break
        group = waiting.pop(0)
        if trials.runs(kept + group):
            kept += group
        else:
            waiting += _halves(group)
    return kept


def _narrow(trials: _Trials, suspects: list[Difference]) -> tuple[list[Difference], list[Difference]]:
    """The suspects that have to stay undone, and those of them that are proved to matter, the worst first."""
    allowed = trials.left(suspects) + MATTERS * min(trials.before, trials.signal or trials.before)
    undone, waiting = suspects, [suspects]
    harm: dict[Difference, float] = {}
    for _ in range(MOST_TRIALS):
        if not waiting:
            break
        group = waiting.pop(0)
        others = [each for each in undone if each not in group]
        if (left := trials.left(others)) <= allowed and np.isfinite(left):
            undone = others
        elif len(group) == 1:
            harm[group[0]] = left
        else:
            waiting[:0] = _halves(group)
    # Two differences may cancel, as when a factor moves from one node to another. Each then seems to matter alone.
    for pair in itertools.islice(itertools.combinations(harm, 2), MOST_TRIALS // 3):
        others = [each for each in undone if each not in pair]
        if len(others) == len(undone) - 2 and trials.left(others) <= allowed:
            undone = others
    if any(is_pruned(each) for each in harm):  # its readers lose channels too, and none of them is the worse
        harm = dict.fromkeys(harm, 0.0)
    return undone, sorted(
        (each for each in harm if each in undone), key=lambda each: (_is_gone(each), -harm[each], each.new.position)
    )


def _is_gone(difference: Difference) -> bool:
    """A node that the candidate has is named before one that it lacks."""
    return isinstance(difference, Path) and not difference.added


def _explain(trials: _Trials, undone: Sequence[Difference], causes: Sequence[Difference]) -> str:
    outputs = [output.name for output in trials.study.task.outputs]
    if trials.columns == len(outputs):
        outputs = [outputs[trials.column]]
    else:  # the task measures its outputs as one
        outputs = trials.pair.candidate.outputs_after(causes[0].new) or outputs
    sentences = [describe(each) for each in causes[:MOST_NAMED]]
    if more := len(undone) - len(sentences):
        sentences.append(f"The graphs differ in {more} more {'place' if more == 1 else 'places'}.")
    if all(map(only_moves, causes)):
        sentences.append("Such nodes only move values, so the channels or places come out in another order.")
    where = f"the output{'s' * (len(outputs) > 1)} " + " and ".join(f"'{name}'" for name in outputs)
    sentences.append(
        f"Undoing {'this' if len(undone) == 1 else 'these'} removes {trials.removed(undone):.0%} of the difference "
        f"in {where}, on {len(trials.own.index)} of the images."
    )
    return " ".join(sentences)
