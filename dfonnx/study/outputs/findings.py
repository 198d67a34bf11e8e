"""What is wrong where a candidate's outputs are not the baseline's, and whether that fails a gate."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial

import numpy as np

from dfonnx.errors import some
from dfonnx.graph.copies import is_copy
from dfonnx.notes import Note, finding
from dfonnx.options.shared import ModelSettings
from dfonnx.study import pairing
from dfonnx.study.outputs.fields import DIFFERENT, LARGEST, Fields, Rescaling, Squashing
from dfonnx.study.outputs.measuring import Compared, Comparison
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import NO_CLASS, UNREAD, Matching
from dfonnx.tasks.tolerant import Tolerant

# Differences as shares of the spread between images. docs/methods.md, "The noise ratio", says how they were chosen.
CLOSE, RUINED = 0.15, 0.5
FOUND = 0.25  # the score from which a place holds an object
_READERS = "Code that reads it would break."


class OutputJudge:
    def __init__(self, study: Study[ModelSettings], comparison: Comparison) -> None:
        assert study.baseline
        self.study, self.subject, self.baseline = study, study.subject, study.baseline
        self.comparison = comparison

    def findings(self, labelled: Collection[int] | None = None, measured: Collection[str] = ()) -> list[Note]:
        """`labelled` are the classes of the labels by which a check judges the task's answers, if one does.
        `measured` are the outputs that a metric of the user's reads.
        """
        differing = (
            self._difference(each, labelled, is_measured=each.output.name in measured)
            for each in self.comparison.outputs
            if not each.is_same
        )
        return [*self._misplaced(), *filter(None, differing)]

    @property
    def distance(self) -> float:
        """Of what the task reads, as a share of its spread between images."""
        read = [each for each in self.comparison.outputs if each.output in self.study.task.outputs]
        return max(map(_distance, read), default=LARGEST)

    @cached_property
    def _is_copy(self) -> bool:
        """Only a copy must give the baseline's values, and only on the same pixels and ONNX Runtime's own kernels."""
        graphs = self.subject.graph, self.baseline.graph
        if not (graphs[0] and graphs[1]) or any(each.is_rounded or each.placement.provider for each in graphs if each):
            return False
        return self.subject.feed.frame == self.baseline.feed.frame and is_copy(graphs[0].model, graphs[1].model)

    def _misplaced(self) -> Iterator[Note]:
        """A function returns what it likes, and a task that decodes its outputs may do so from another head."""
        if not (self.subject.graph and self.baseline.graph):
            return
        pairs = pairing.paired_outputs(self.subject, self.baseline)
        partners = [other for _, other in pairs]
        theirs = [output for output in self.baseline.clues.outputs if output in partners]
        if moved := [own.name for (own, other), usual in zip(pairs, theirs, strict=True) if other != usual]:
            words = f"the outputs {some(map(repr, moved))} are in each other's places"
            remedy = "Code that reads them by position would break. Export them in the baseline's order."
            yield finding("output_order", moved[0], words, remedy, fails=True)
        for output in pairing.unread_outputs(self.baseline):
            if output not in partners:
                words = f"the candidate has nothing like the baseline's output {output}"
                yield finding("output_differs", output.name, words, f"{_READERS} Export it too.", fails=True)

    def _difference(self, compared: Compared, labelled: Collection[int] | None, *, is_measured: bool) -> Note | None:
        name, fields = compared.output.name, compared.worst
        for view in sorted(compared.views, key=lambda each: -each.ratios.max()):
            if explanation := view.explanation():
                return _explained(compared.output.name, partial(self._title, compared, view), explanation)
        if fields and len(fields.differing):
            field = self._title(compared, fields, int(fields.ratios.argmax()))
            where = "" if field == "all" else f", most of all in {field},"
            extent = f"by {_times(compared.ratio or 0)} what slight noise on the images does to it"
        elif compared.mismatch and not (compared.mismatch.is_slight or compared.titles):
            where, extent = "", f"in {compared.mismatch.share:.0%} of its values"
        else:
            return None
        words = f"the output '{name}' differs from the baseline's{where} {extent}"
        if self._is_copy:
            cause = "The weights are mostly the baseline's, so the export or the conversion changed it."
            return finding(
                "output_differs", name, words, cause, fails=not (is_measured or self._is_judged(compared, labelled))
            )
        is_quantized = self.subject.is_recorded or bool(self.subject.graph and self.subject.graph.is_rounded)
        if is_quantized and not is_measured and (distance := self._unread_distance(compared)) > RUINED:
            cause = f"No check reads that part, and it is off by {distance:.0%} of its spread between images."
            return finding("output_differs", name, words, f"{cause} Leave it in float.", fails=True)
        return None

    def _title(self, compared: Compared, fields: Fields, number: int) -> str:
        task = self.study.task
        named = (
            isinstance(task, Matching)
            and not compared.titles
            and task.field_title(compared.output, len(fields.ratios), number)
        )
        return named or compared.title(fields, number)

    def _is_judged(self, compared: Compared, labelled: Collection[int] | None) -> bool:
        """Whether a limit of the user's says how far the fields that differ may do so."""
        task = self.study.task
        if compared.output not in task.outputs:
            return False
        if isinstance(task, Tolerant) and task.given:
            return True
        if task.collective:  # labels judge which images lie together, and any values may do that
            return False
        if labelled is None or not compared.worst:
            return labelled is not None
        classes = self._classes(compared, compared.worst)[compared.worst.differing]
        # Where only classes without a label differ, the labels show nothing of it.
        return UNREAD not in classes and any(each == NO_CLASS or each in labelled for each in classes.tolist())

    def _unread_distance(self, compared: Compared) -> float:
        if compared.output not in self.study.task.outputs:
            return _distance(compared)
        if not (fields := compared.worst):
            return 0.0
        # An object's parts mean nothing where there is no object.
        classes = self._classes(compared, fields)
        is_found = fields.baseline[..., classes >= 0].max(axis=2) > FOUND if (classes >= 0).any() else None
        return fields.distance(np.flatnonzero(classes == UNREAD), is_found)

    def _classes(self, compared: Compared, fields: Fields) -> np.ndarray:
        task, count = self.study.task, len(fields.ratios)
        if isinstance(task, Matching) and not compared.titles:
            return task.field_classes(count)
        return np.arange(count) if count == task.class_count and not compared.titles else np.full(count, NO_CLASS)


def _distance(compared: Compared) -> float:
    values = compared.worst.distance(np.arange(len(compared.worst.ratios))) if compared.worst else 0.0
    return max(values, compared.mismatch.share if compared.mismatch else 0.0)


def _explained(name: str, title: Callable[[int], str], explanation: Rescaling | Squashing) -> Note:
    if isinstance(explanation, Squashing):
        has, whose = ("has", "the baseline's lacks") if explanation.is_added else ("lacks", "the baseline's has")
        words = f"the output '{name}' {has} a {explanation.function} that {whose}".replace("a exp", "an exp")
        return finding("output_kind", name, words, f"{_READERS} End both models alike.", fails=True)
    field, gain = title(explanation.field), round(explanation.gain, 4)
    subject = f"the output '{name}'" + ("" if field == "all" else f", in {field},")
    offset = float(f"{explanation.offset:.3g}") if abs(explanation.offset) > 1e-4 else 0
    if not gain:
        return finding(
            "output_differs", name, f"{subject} is always {offset:g}", "Look for what erases it.", fails=True
        )
    steps = [f"times {gain:.3g}"] * (abs(gain - 1) > 0.005)
    steps += [f"{'plus' if offset > 0 else 'minus'} {abs(offset):g}"] * bool(offset)
    words = f"{subject} is the baseline's {' '.join(steps) or 'rescaled'}"
    return finding("output_scale", name, words, f"{_READERS} Undo that in the export.", fails=True)


def _times(ratio: float) -> str:
    return "far more than" if ratio >= LARGEST else f"{max(ratio, DIFFERENT):,.1f} times"
