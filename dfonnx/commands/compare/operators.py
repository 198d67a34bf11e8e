"""The operator whose attribute, constant or type makes two float graphs differ, confirmed by undoing it."""

import itertools
from collections.abc import Sequence

import numpy as np

from dfonnx.commands.compare.noise import decibels
from dfonnx.commands.compare.result import Origin
from dfonnx.errors import ModelError
from dfonnx.graph.differences import Difference, find_differences, undo
from dfonnx.graph.outline import Outline, outline
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.subject import Subject
from dfonnx.study.snapshots import predict_on, take_snapshot
from dfonnx.study.study import Study
from dfonnx.tasks.predictions import Predictions

IMAGES = 16
MOST_TRIALS = 48  # for each stage of the search; every trial opens a session
EXPLAINS = 0.5  # the share of the squared difference that undoing must remove
MATTERS = 0.01  # a suspect that accounts for a smaller share is harmless
MOST_NAMED = 3
MOST_VALUES = 8


def find_operator(study: Study[ModelSettings], baseline: Subject, min_sqnr: float) -> Origin | None:
    """None unless both models are float graphs, and undoing a difference between their nodes brings them together."""
    if not all(each.graph and not each.graph.quantized for each in (baseline, study.subject)):
        return None
    old, new = _outline(baseline), _outline(study.subject)
    suspects = find_differences(old, new)
    if not suspects:
        return None
    trials = _Trials(study, baseline, new)
    if not trials.before > 0:
        return None
    if not trials.runs(suspects):
        suspects = _runnable(trials, suspects)
    # Two differently trained models also come closer when, say, their scales are made equal. So with other weights,
    # as after folding a batch normalisation, only outputs that then agree confirm anything.
    if old.weights != new.weights and decibels(trials.signal, trials.left(suspects)) < min_sqnr:
        return None
    if trials.removed(suspects) < EXPLAINS:
        return None
    undone, causes = _narrow(trials, suspects)
    if not causes or trials.removed(undone) < EXPLAINS:
        return None
    return Origin("operator", causes[0].new.name, None, None, _explain(trials, undone, causes))


class _Trials:
    """The squared difference in the output that differs most, on a few images, with some suspects undone."""

    def __init__(self, study: Study[ModelSettings], baseline: Subject, candidate: Outline) -> None:
        self.study, self.baseline, self.candidate = study, baseline, candidate
        # Spread out, because data are often sorted by class.
        indices = np.unique(np.linspace(0, len(study.data) - 1, IMAGES).astype(int))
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
                variant = self.study.subject.rewritten(undo(self.candidate, undone))
                predictions = predict_on(self.study, variant, self.own.images, counted=False)
                self.tried[key] = float(self._gaps(predictions)[1, self.column])
            except ModelError:  # the baseline's value need not fit the candidate's shapes or opset
                self.tried[key] = None
        return self.tried[key]

    def _gaps(self, predictions: Predictions) -> np.ndarray:
        with np.errstate(all="ignore"):
            gaps = self.study.task.gaps(predictions, self.baseline.task, self.wanted)
        return np.where(np.isnan(gaps), np.inf, gaps)


def _outline(subject: Subject) -> Outline:
    graph = subject.require_graph("comparing operators")
    return outline(graph.flat, [output.name for output in subject.task.outputs], graph.model.folder)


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
    return undone, sorted((each for each in harm if each in undone), key=lambda each: -harm[each])


def _explain(trials: _Trials, undone: Sequence[Difference], causes: Sequence[Difference]) -> str:
    outputs = [output.name for output in trials.study.task.outputs]
    if trials.columns == len(outputs):
        outputs = [outputs[trials.column]]
    else:  # the task measures its outputs as one
        outputs = trials.candidate.outputs_after(causes[0].new) or outputs
    sentences = [_describe(each) for each in causes[:MOST_NAMED]]
    if more := len(undone) - len(sentences):
        sentences.append(f"The graphs differ in {more} more {'place' if more == 1 else 'places'}.")
    where = f"the output{'s' * (len(outputs) > 1)} " + " and ".join(f"'{name}'" for name in outputs)
    sentences.append(
        f"Undoing {'this' if len(undone) == 1 else 'these'} removes {trials.removed(undone):.0%} of the difference "
        f"in {where}, on {len(trials.own.index)} of the images."
    )
    return " ".join(sentences)


def _describe(difference: Difference) -> str:
    old, new, name = difference.old, difference.new, difference.setting
    if name is None:
        return f"Node '{new.name}' is {new.op} in the candidate, and {old.op} in the baseline."
    if name in new.constants:
        role = f" ({name})" if len(name) > 1 else ""  # a schema's A or B says nothing
        what = f"the constant '{new.constants[name]}'{role}"
    else:
        what = f"the {'input' if name in new.slots else 'attribute'} {name}"
    start = f"At node '{new.name}' ({new.op}), {what}"
    before, after = old.settings.get(name), new.settings.get(name)
    if before is not None and after is not None and before.shape == after.shape and before.size > MOST_VALUES:
        changed = np.argwhere(before != after)
        first = tuple(changed[0].tolist())
        start += f" differs in {len(changed):,} of {before.size:,} values. The first, at {list(first)},"
        before, after = np.asarray(before[first]), np.asarray(after[first])
    return f"{start} is {_show(after)} in the candidate, and {_show(before)} in the baseline."


def _show(values: np.ndarray | None) -> str:
    if values is None:
        return "not set"
    if values.size > MOST_VALUES:
        return f"a tensor of shape {list(values.shape)}"
    words = ", ".join(f"'{each}'" if isinstance(each, str) else str(each) for each in values.flat)
    return f"[{words}]" if values.ndim else words
