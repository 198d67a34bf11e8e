"""Running a model under several recipes on the same labelled images, each only as far as the race needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.images.fitting import Frame
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import ModelError
from dfonnx.feeding import race
from dfonnx.geometry import Fitted
from dfonnx.measures.tally import metric_of
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study.snapshots import predict_on
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Labelled, able

MOST_TO_VERIFY = 256


@dataclass(eq=False)
class Entrant:
    name: str
    subject: Subject
    tried: int = 0  # how many of the images
    merits: list[np.ndarray] = field(default_factory=list)  # in parts of [labelling, image]
    rows: list[list[np.ndarray]] = field(default_factory=list)  # in parts: the leading metric's, by labelling
    is_inert: bool = True  # so far its outputs are not finite, or do not depend on the image


@dataclass(frozen=True)
class _Decoded:
    index: np.ndarray
    images: Fitted


class Track:
    """`labellings` are the ways to read the labels, of which each entrant gets the one that suits it."""

    def __init__(
        self, study: Study[ModelSettings], data: Dataset, order: np.ndarray, labellings: Sequence[Labels]
    ) -> None:
        self.study, self.data, self.order = study, data, order[: race.MOST]
        # The last labelling gives each image its neighbour's label. A recipe that does no better has found nothing.
        control = labellings[0].values.copy()
        control[self.order] = control[np.roll(self.order, 1)]
        self.truths = [*(each.values for each in labellings), control]
        self.entrants: list[Entrant] = []
        self._decoded: dict[tuple[Frame, int], _Decoded] = {}

    def best(self, entrants: Sequence[Entrant], doubt: float = 2.0) -> Entrant:
        self.entrants += [each for each in entrants if each not in self.entrants]
        return race.race(entrants, self.merits, len(self.order), doubt)

    def merits(self, entrant: Entrant, count: int) -> np.ndarray:
        return np.asarray(max(self._merits(entrant, count)[:-1], key=np.mean))

    def verifies(self, entrant: Entrant) -> bool:
        """Whether it clearly follows the labels."""
        count = max(entrant.tried, 2 * race.FIRST)
        while not race.beats(self.merits(entrant, count), self._merits(entrant, count)[-1]):
            if count >= min(len(self.order), MOST_TO_VERIFY):
                return False
            count *= 2
        return True

    def score(self, entrant: Entrant) -> float:
        """The task's leading metric, on the images that it has run on."""
        metric = metric_of(entrant.subject.task)
        labellings = zip(*entrant.rows, strict=True)
        return max((metric.compute(np.concatenate(parts)) or 0.0 for parts in labellings), default=0.0)

    def source_sizes(self, subject: Subject) -> set[tuple[int, ...]]:
        """The heights and widths of the first few images."""
        return {tuple(map(int, row)) for row in self._images(subject, 0, race.FIRST).images.fits[:, 1::-1]}

    def levels(self, subject: Subject) -> tuple[int, int]:
        """The darkest and the brightest that the first few images have, but for stray pixels."""
        low, high = np.percentile(self._images(subject, 0, race.FIRST).images.pixels, (0.5, 99.5))
        return int(low), int(high)

    def _merits(self, entrant: Entrant, count: int) -> np.ndarray:
        count = min(count, len(self.order))
        while (start := entrant.tried) < count:
            # The same parts for all entrants, so that they share the decoding. Large answers are dropped sooner.
            entrant.tried += race.FIRST if entrant.subject.task.bulky else max(start, race.FIRST)
            self._run(entrant, self._images(entrant.subject, start, entrant.tried))
        readable = np.isin(self.order[:count], list(self.study.executor.skipped(self.data)), invert=True)
        return np.concatenate(entrant.merits, axis=1)[:, : int(readable.sum())]

    def _run(self, entrant: Entrant, part: _Decoded) -> None:
        task = able(entrant.subject.task, Labelled, "A race on labels")
        try:
            seen = predict_on(self.study, entrant.subject.untouched, part.images)
        except ModelError:  # fed so wrongly, its outputs make no sense to the task
            entrant.merits.append(np.zeros((len(self.truths), len(part.index))))
            entrant.is_inert = False
            return
        truths, metric = [each[part.index] for each in self.truths], metric_of(task)
        entrant.merits.append(np.stack([task.merits(seen, truth) for truth in truths]))
        entrant.rows.append([metric.update(seen, truth) for truth in truths[:-1]])
        entrant.is_inert &= not seen.finite.any() or task.is_flat(seen[seen.finite])

    def _images(self, subject: Subject, start: int, stop: int) -> _Decoded:
        key = (subject.feed.frame, start)
        if key not in self._decoded:
            self._decoded = {(frame, at): each for (frame, at), each in self._decoded.items() if at == start}
            sources = {MODEL: Source(subject.untouched, self.data)}
            self._decoded[key] = self.study.executor.run(_decode, sources, self.order[start:stop])
        return self._decoded[key]


def _decode(batch: Batch) -> _Decoded:
    return _Decoded(batch.indices, batch.model.images)
