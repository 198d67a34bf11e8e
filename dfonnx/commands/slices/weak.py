"""From a survey to slices that are measured, described and pictured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.commands.slices import describing
from dfonnx.commands.slices.finding import FEWEST_IMAGES, Finder, Found
from dfonnx.commands.slices.result import SliceMap, WeakSlice
from dfonnx.commands.slices.survey import Surveyed
from dfonnx.graph.finders.finder import Layer
from dfonnx.measures.table import title_of
from dfonnx.measures.tally import is_graded
from dfonnx.mutations import keyed
from dfonnx.options.shared import Settings
from dfonnx.study.outcomes import Outcomes
from dfonnx.study.pictures import contact_sheet
from dfonnx.study.study import Study

MAPS = 3


@dataclass(frozen=True, eq=False)
class Worth:
    """How well the model does on the rows of a pass that can be judged, each from 0 to 1."""

    rows: np.ndarray
    values: np.ndarray
    before: np.ndarray | None  # the baseline's, against the same labels

    @classmethod
    def of(cls, study: Study[Settings], seen: Outcomes) -> "Worth | None":
        """By the labels, or else by the baseline's answers."""
        if study.labels and seen.candidate.worth is not None:
            rows = np.flatnonzero(study.labels.counted[seen.index])
            before = seen.baseline.worth if seen.baseline else None
            return cls(rows, seen.candidate.worth[rows], None if before is None else before[rows])
        return cls(np.arange(len(seen.index)), seen.comparison.worth, None) if seen.comparison else None

    @property
    def losses(self) -> np.ndarray:
        return (1 if self.before is None else self.before) - self.values


def measure_title(study: Study[Settings]) -> str:
    title = title_of(study.task.agrees_by)
    if study.labels and not study.task.collective:
        title = "closeness to the label" if is_graded(study.task) else title
        return title if title == "accuracy" else f"mean {title} of an image"
    return "agreement with the baseline"


class Slicing:
    def __init__(
        self, study: Study[Settings], surveyed: Surveyed, seen: Outcomes, looks: np.ndarray, worth: Worth
    ) -> None:
        self.study, self.surveyed, self.worth = study, surveyed, worth
        # Copies of an image count once, or one hard image could confirm itself.
        digests = seen.digests[worth.rows]
        _, self.firsts, self.copy_of = np.unique(digests, return_index=True, return_inverse=True)
        self.index, self.answers = seen.index[worth.rows], seen.candidate.answers
        self.classes = np.zeros(len(worth.rows), int)
        if study.task.exclusive:
            truth = study.labels.values[seen.index] if study.labels else seen.of(baseline=True).answers
            assert truth is not None
            self.classes = np.maximum(truth[worth.rows], 0).astype(int)
        is_finding = keyed.uniform(study.shared.seed, "slices", digests[self.firsts])[:, 0] < 0.5
        own, rows = self.firsts, worth.rows[self.firsts]
        self.finder = Finder(
            looks[rows],
            surveyed.blocks,
            worth.losses[own],
            self.classes[own],
            is_finding,
        )

    def slices(self) -> list[WeakSlice]:
        return list(map(self._described, self._found()))

    def members(self) -> list[np.ndarray]:
        """Each slice's inputs."""
        return [self.index[each.members[self.copy_of]] for each in self._found()]

    def _found(self) -> list[Found]:
        return self.finder.slices() if len(self.firsts) >= FEWEST_IMAGES else []

    def _described(self, found: Found) -> WeakSlice:
        study, worth, finder, members = self.study, self.worth, self.finder, found.members[self.copy_of]
        block = self.surveyed.blocks[found.block]
        values = finder.values[:, block][self.copy_of]
        shifts = (values[members].mean(axis=0) - values[~members].mean(axis=0)) / (values[~members].std(axis=0) + 0.1)
        rows = np.flatnonzero(members)
        rows = rows[np.argsort(np.square(values[rows] - values[rows].mean(axis=0)).sum(axis=1), kind="stable")]
        own, others = self.index[rows], self.index[~members]
        sentences = describing.contrasts(study, own, others)
        if study.task.exclusive and self.answers is not None:
            sentences.append(describing.by_classes(self.classes[rows], self.answers[worth.rows[rows]], study.names))
        before = None if worth.before is None else float(worth.before[rows].mean())
        return WeakSlice(
            [study.data.id(index) for index in own.tolist()],
            float(worth.values[rows].mean()),
            float(worth.values[~members].mean()),
            self.surveyed.layers[found.block].index,
            leading_maps(self.surveyed.maps[block], shifts),
            " ".join(sentences) or "No plain property sets them apart, so look at their pictures.",
            (1 if before is None else before) - float(finder.expected[self.copy_of][rows].mean()),
            float(worth.values[members & ~finder.is_finding[self.copy_of]].mean()),
            before,
            contact_sheet(study, own, f"slice-{own[0]}"),
        )


def leading_maps(maps: Sequence[tuple[Layer, int]], shifts: np.ndarray) -> list[SliceMap]:
    order = np.argsort(-np.abs(shifts), kind="stable")[:MAPS]
    return [SliceMap(maps[at][0].index, maps[at][1], float(shifts[at])) for at in order]
