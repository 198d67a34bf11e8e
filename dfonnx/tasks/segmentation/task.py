"""A class for every pixel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from dfonnx import notes
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import label_studio_tasks
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.classes import read_classes
from dfonnx.data.labels.known_classes import VOC_21
from dfonnx.data.labels.masks import mask_labels
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, ModelError, SettingsError, some
from dfonnx.geometry import Geometry, Transform
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks.abilities import (
    Breakage,
    Counting,
    Drawn,
    Exportable,
    Figures,
    Fuzzable,
    HasClasses,
    Mutated,
    Selectable,
    size_of,
)
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.misfit import finds_nothing_right
from dfonnx.tasks.predictions import Predictions, as_rows, finite_rows
from dfonnx.tasks.segmentation.layouts import BY_SHAPE, MOST_CLASSES, Layout, mask_evidence, mask_layouts
from dfonnx.tasks.segmentation.masks import (
    IGNORED,
    LEAST_PERCENT,
    NO_CLASS,
    Mask,
    Masks,
    Overlap,
    Segments,
    as_mask,
    in_source,
    in_view,
    tinted,
)
from dfonnx.tasks.sketching import Sketch, grid_for, outlines
from dfonnx.tasks.task import Task
from dfonnx_kernels import masks as kernels

HALF_SURE = 2.0  # the lead in log-odds that counts as a sureness of one half
TINY = 1e-7
_REMEDY = "Check the preprocessing."


def _listed_count(given: Any) -> int:
    """How many names --classes lists, or 0 without it."""
    if given is None:
        return 0
    count = len(read_classes(given, 0))
    if not 2 <= count <= MOST_CLASSES:
        raise DataError(f"--classes is no list of 2 to {MOST_CLASSES} names. Give one a line, the background's too.")
    return count


def _background(names: list[str]) -> int | None:
    """Street scenes, for example, have none."""
    is_first = not names or re.fullmatch(r"_*(background|bg|none|other|unlabell?ed|void|0)_*", names[0].lower())
    return 0 if is_first else None


def _stretched(label: Mask, found: Segments) -> Mask:
    """To the photo's size, because a race also tries each image with another's label."""
    sides = zip(label.classes.shape, found.frame.source[::-1], strict=True)
    classes = label.classes[np.ix_(*(np.arange(new) * old // new for old, new in sides))]
    return Mask(classes, classes.size)


def _title(number: int, names: list[str]) -> str:
    return names[number] if number < len(names) else f"class {number}"


@dataclass(frozen=True)
class Segmentation(Drawn, HasClasses, Counting, Fuzzable, Selectable, Exportable):
    """An answer is a `Segments`. What is expected may also be a label, or a saved `Mask`."""

    kind: ClassVar[str] = "segmentation"
    looks: ClassVar[str] = "holds classes or their scores for each pixel"
    operators: ClassVar[str] = "basic"
    options: ClassVar[tuple[str, ...]] = ("classes", "label_offset", "threshold")
    bulky: ClassVar[bool] = True
    relative: ClassVar[bool] = False
    leading: ClassVar[str] = "miou"
    sound_agreement: ClassVar[float] = 0.88  # a rare class counts as much as any
    usual_limits: ClassVar = {"agreement": (0.8, sound_agreement)}
    agrees_by: ClassVar[str] = "miou"

    layout: Layout
    classes: int  # 0 for a class map whose classes nobody has listed
    threshold: float | None  # where two classes have scores
    assumes_voc: bool

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        layouts = [] if clues.settings.tolerance else mask_layouts(clues)
        if not layouts or len(layouts) < len(clues.useful):
            return None
        main, scored = layouts[0], [each for each in layouts if each.form != "classes"]
        # Maps with different channels, or at several scales, are a detector's heads or a backbone's features.
        sizes = {each.height for each in scored if "aux" not in each.output.name.lower()}
        if len({each.channels for each in scored}) > 1 or len(sizes) > 1:
            return None
        if (evidence := mask_evidence(main, clues)) is None:
            return None
        if evidence != BY_SHAPE:
            return ""
        return f"The output {main.output} is taken as masks because {evidence}. Set --task segmentation or tensor."

    @classmethod
    def build(cls, clues: Clues) -> Self:
        layouts, settings = mask_layouts(clues), clues.settings
        if not layouts:
            raise SettingsError(
                f"A segmentation task needs an output whose height and width can be told from its classes, in the "
                f"input's proportions, not {some(clues.useful)}. Set --output, or --task tensor."
            )
        layout = layouts[0]
        is_map = layout.form == "classes"
        if layout.output.operator == "Sigmoid" and (layout.channels > 1 or is_map):
            found = "a quantized probability" if is_map else "several sigmoids, whose masks may overlap"
            raise SettingsError(f"The output {layout.output} holds {found}. That cannot be judged: use --task tensor.")
        classes = _listed_count(settings.classes) if is_map else max(layout.channels, 2)
        has_threshold = classes == 2 and not is_map
        if settings.threshold and (len(settings.threshold) > 1 or not has_threshold):
            raise SettingsError("--threshold takes one value, for a segmenter with scores for two classes. Drop it.")
        threshold = (settings.threshold or [0.5])[0] if has_threshold else None
        return cls((layout.output,), layout, classes, threshold, classes == len(VOC_21) and settings.classes is None)

    def settings(self) -> dict[str, Any]:
        return {} if self.threshold is None else {"threshold": (self.threshold,)}

    def compares_with(self, other: Task) -> bool:
        return isinstance(other, Segmentation) and len({self.classes, other.classes} - {0}) <= 1

    @property
    def columns(self) -> int:
        return self.classes or MOST_CLASSES

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Masks:
        planes = self.layout.planes(outputs[self.layout.output.name])
        finite = finite_rows(outputs.values())
        read = self._from_classes if self.layout.form == "classes" else self._from_scores
        nothing = np.full((1, 1), NO_CLASS, np.int16)
        rows = [
            read(values, geometry(row)) if finite[row] else Segments(nothing, geometry(row))
            for row, values in enumerate(planes)
        ]
        return Masks(as_rows(rows), finite)

    def _from_classes(self, values: np.ndarray, frame: Transform) -> Segments:
        if values.min() < 0 or int(values.max()) >= self.columns:
            raise ModelError(
                f"The output {self.layout.output} ranges from {values.min():g} to {values.max():g}, but its classes "
                f"are 0 to {self.columns - 1}. List them all with --classes, or use --task tensor."
            )
        return Segments(np.ascontiguousarray(values[..., 0], np.int16), frame)

    def _from_scores(self, values: np.ndarray, frame: Transform) -> Segments:
        scores, is_squashed = np.ascontiguousarray(values, np.float32), self.layout.form == "probabilities"
        if self.threshold is not None:
            scores = self._against_threshold(scores, self.threshold)
        best = np.empty(scores.shape[:2], np.int16)
        top = np.empty((2, *best.shape), np.float32)
        kernels.rank(scores, best, top[0], top[1])
        if is_squashed:
            top = np.clip(top, TINY, 1 - TINY)
            top = np.log(top) if self.threshold is None else logit(top)
        lead = top[0] - top[1]
        return Segments(best, frame, scores, lead / (lead + HALF_SURE)).reduced()

    def _against_threshold(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        """The threshold as the first class's score, so that two classes are decided as any number are."""
        if self.layout.form == "logits":
            level = scores[..., 0] if self.layout.channels == 1 else scores[..., 1] - scores[..., 0]
            return np.stack([np.full_like(level, logit(threshold)), level], axis=2)
        if scores.min() < -0.5 or scores.max() > 1.5:
            raise ModelError(
                f"The output {self.layout.output} looked like probabilities, but ranges from {scores.min():.3g} to "
                f"{scores.max():.3g}. Export the model with a sigmoid at its end, or use --task tensor."
            )
        # Two channels that merely looked like probabilities must still be decided by which is higher.
        level = scores[..., 0] if self.layout.channels == 1 else (1 + scores[..., 1] - scores[..., 0]) / 2
        return np.stack([np.full_like(level, threshold), level], axis=2)

    def answers(self, predictions: Predictions) -> np.ndarray:
        return predictions.rows

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        margins = np.full(len(predictions), -np.inf)
        for row in np.flatnonzero(predictions.finite):
            if expected[row] is not None:
                margins[row] = self._margin(predictions.rows[row], expected[row])
        return margins

    def _margin(self, found: Segments, expected: Any) -> float:
        mine, wanted = in_view(found, expected)
        if wanted.classes.max() == NO_CLASS:
            return -np.inf
        overlap = Overlap.of(mine, wanted, self.columns)
        worst = float(overlap.margins.min())
        if worst <= 0:
            return worst
        # Counts of pixels stand still until one flips, so the scores give the fuzzer a slope. The sign stays.
        return worst * (1 + float(self._backing(found, wanted, overlap).min(initial=1))) / 2

    def _backing(self, found: Segments, wanted: Mask, overlap: Overlap) -> np.ndarray:
        """For each expected class that is large enough to count: the model's mean sureness of it, on its pixels."""
        kept = (found.seen.classes == wanted.classes) & (wanted.classes != IGNORED)
        sums = np.bincount(wanted.classes[kept], found.seen_sureness()[kept], self.columns)
        counted = overlap.wanted * 100 >= overlap.area * LEAST_PERCENT
        return np.asarray(sums[counted] / overlap.wanted[counted])

    def plain(self, answer: Any) -> Answer:
        # Where bulky answers were not kept, an empty array stands in their place.
        if answer is None or isinstance(answer, np.ndarray):
            return None
        mask = as_mask(answer)
        return None if mask.classes.max() == NO_CLASS else mask.plain()

    def revive(self, answers: Sequence[Answer]) -> np.ndarray | None:
        return None if None in answers else as_rows([Mask.revived(answer) for answer in answers])

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        assert isinstance(other, Segmentation)
        sums = np.zeros((2, 1))
        for own, wanted in zip(mine.rows[theirs.finite], theirs.rows[theirs.finite], strict=True):
            sums[:, 0] += self._gap(own, other, wanted)
        return sums

    def _gap(self, own: Segments, other: Segmentation, wanted: Segments) -> tuple[float, float]:
        if own.best.max() == NO_CLASS:
            return 1.0, np.nan
        is_alike = self.layout.form == other.layout.form and own.best.shape == wanted.best.shape
        is_aligned = is_alike and np.array_equal(own.frame.matrix, wanted.frame.matrix)
        mine, theirs = (each.thinned if each.scores is None else each.scores for each in (own, wanted))
        if is_aligned and mine is not None and theirs is not None and mine.shape[:2] == theirs.shape[:2]:
            after, before = self._own_scores(mine), other._own_scores(theirs)
            return float(np.square(before, dtype=float).sum()), float(np.square(after - before, dtype=float).sum())
        # Scores of another size or kind cannot be subtracted, so each pixel scores 1 for its class and 0 for the rest.
        overlap = Overlap.of(*in_view(own, wanted), self.columns)
        return float(overlap.wanted.sum()), float((overlap.union - overlap.shared).sum())

    def _own_scores(self, scores: np.ndarray) -> np.ndarray:
        """Without the column that holds the threshold."""
        return scores if self.threshold is None else scores[..., 1:]

    @property
    def class_count(self) -> int:
        return self.classes

    def class_names(self, given: Any) -> list[str] | None:
        if given is not None and self.threshold is not None:
            with suppress(DataError):
                return read_classes(given, 2)
            return ["background", *read_classes(given, 1)]
        return list(VOC_21) if self.assumes_voc else super().class_names(given)

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        labels = mask_labels(data, self.columns, offset, names, _background(names))
        if labels is not None and not self.classes:
            # Whether 255 in a mask means "ignore" or "foreground" depends on their number.
            raise SettingsError(
                f"The output {self.layout.output} does not say how many classes the model has, so the masks cannot "
                "be read. List the classes with --classes FILE, or ignore the masks with --unlabelled."
            )
        return labels, names

    def errors(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(predictions), np.int32)
        for row, overlap in self._overlaps(predictions, truth):
            counts[row] = np.count_nonzero(overlap.margins < 0)
        return counts

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """The mean IoU of the classes that are labelled or found on enough pixels to count."""
        merits = np.zeros(len(predictions))
        stretched = as_rows(
            [_stretched(as_mask(label), found) for label, found in zip(truth, predictions.rows, strict=True)]
        )
        for row, overlap in self._overlaps(predictions, stretched):
            counted = overlap.extent > 1
            merits[row] = overlap.iou[counted].mean() if counted.any() else 0
        return merits

    def error_counts(self, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
        """In thousandths of an image."""
        counts: Counter[tuple[int, str]] = Counter()
        for _, overlap in self._overlaps(predictions, expected):
            for kind, pixels in (("missed", overlap.wanted), ("false", overlap.found)):
                thousandths = np.rint(1000 * (pixels - overlap.shared) / overlap.area)
                counts.update({(int(number), kind): int(thousandths[number]) for number in np.flatnonzero(thousandths)})
        return counts

    def _overlaps(self, predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[int, Overlap]]:
        for row, (found, wanted) in enumerate(zip(predictions.rows, expected, strict=True)):
            if wanted is not None:
                yield row, Overlap.of(*in_source(found, wanted), self.columns)

    def export(self, form: str, picks: Sequence[Pick], answers: Iterable[Any], names: list[str]) -> dict[str, bytes]:
        self.require_label_studio(form)
        if not self.classes:
            raise SettingsError("--export must list the model's classes, which it does not count. Add --classes FILE.")
        titles = dict(enumerate(label_studio_tasks.titles(names, self.classes)))
        painted = {number: title for number, title in titles.items() if number != _background(names)}
        given = (each.on(Transform.identity(*each.frame.source)).classes for each in answers)
        return label_studio_tasks.masks(picks, given, painted)

    def doubt(self, clean: Predictions, mutated: Sequence[Predictions]) -> np.ndarray:
        """Summed over the classes, as `errors` are."""
        doubts = np.full(len(clean), np.inf)
        for row in np.flatnonzero(np.all([each.finite for each in (clean, *mutated)], axis=0)):
            found = clean.rows[row]
            moved = [Overlap.of(*in_view(each.rows[row], found), self.columns) for each in mutated]
            unstable = np.mean([np.minimum(each.extent, 1) @ (1 - each.iou) for each in moved])
            backing = self._backing(found, found.seen, Overlap.of(found.seen, found.seen, self.columns))
            doubts[row] = unstable + (1 - backing).sum()
        return doubts

    def explain_doubt(self, doubt: float) -> str:
        return f"about {doubt:.2g} of its regions are unsure, or move under weak mutations"

    def is_flat(self, predictions: Predictions) -> bool:
        first, rows = predictions.rows[0], predictions.rows
        # Classes and saturated probabilities rightly stay the same while there is nothing to find.
        is_saturated = self.layout.form == "probabilities" and first.sureness.min() > 0.5
        if np.ptp(first.best) == 0 and (first.scores is None or is_saturated):
            return False
        if first.scores is None:
            return all(np.array_equal(each.best, first.best) for each in rows)
        slack = 1e-5 * np.abs(self._own_scores(first.scores)).max()
        return all(np.abs(each.scores - first.scores).max() <= slack for each in rows)

    def contents(self, predictions: Predictions) -> np.ndarray:
        areas = np.zeros((len(predictions), self.columns), np.float32)
        for row in np.flatnonzero(predictions.finite):
            shares = predictions.rows[row].seen.shares()
            areas[row, list(shares)] = list(shares.values())
        return areas

    def count(self, predictions: Predictions) -> np.ndarray:
        """In how many images each class has a pixel."""
        counts = np.zeros(self.columns, int)
        for found in predictions.rows[predictions.finite]:
            counts[list(found.seen.shares())] += 1
        return counts

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        values = [value for number, value in figures.by_class.items() if number]
        return finds_nothing_right("the best IoU beyond the first class", max(values, default=1.0), figures.labelled)

    def finds_nothing(self, counts: np.ndarray) -> Note | None:
        if np.count_nonzero(counts) != 1:
            return None
        words = f"every pixel of every image gets class {counts.argmax()}"
        return notes.fault("classes_found", 1, 2, words, f"{_REMEDY} Or add images that show the other classes.")

    def warnings(self, figures: Figures, names: list[str]) -> Iterator[str]:
        if self.finds_nothing(figures.counts):
            title = _title(int(figures.counts.argmax()), names)
            yield f"The model finds nothing but {title}, on every pixel of every image. {_REMEDY}"

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        if not isinstance(answer, dict):
            return "(no mask)"
        shares = {int(number): share for number, share in answer["shares"].items()}
        shown = [number for number in shares if number != _background(names) and shares[number] > 0.005]
        largest = sorted(shown, key=shares.__getitem__, reverse=True)[:3]
        return ", ".join(f"{_title(number, names)} {shares[number]:.0%}" for number in largest) or "background"

    def draw(self, pixels: np.ndarray, prediction: Any, names: list[str]) -> np.ndarray:
        answer = self.plain(prediction)
        return tinted(pixels, prediction.seen, _background(names), self.name(answer, names) if answer else "NaN")

    def sketch(self, prediction: Any, answer: Any, names: list[str]) -> Sketch:
        size = prediction.frame.source
        grid = Transform(np.diag([*np.divide(grid_for(size), size), 1]), size, grid_for(size))
        mask = (answer if isinstance(answer, Segments) else as_mask(answer)).on(grid)
        shares = {number: share for number, share in mask.shares().items() if share > 0.002}
        shown = [number for number in shares if number != _background(names)]
        strokes = [each for number in shown for each in outlines(mask.classes == number, _title(number, names))]
        return Sketch(self.name({"shares": shares}, names), strokes)

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        found = failure.predictions.rows[0]
        mine, wanted = in_view(found, failure.expected)
        overlap = Overlap.of(mine, wanted, self.columns)
        number, fault_type = self._fault(mine, wanted, names)

        def picture(pixels: np.ndarray, mask: Mask | None) -> np.ndarray:
            caption = "" if mask is None else f"{_title(number, names)} {mask.shares().get(number, 0):.1%}"
            return tinted(pixels, mask, _background(names), caption)

        before = None if failure.clean is None else as_mask(failure.clean)
        return Breakage(
            self.plain(wanted),
            self.plain(mine),
            None if failure.clean is None else self.plain(in_view(found, failure.clean)[1]),
            fault_type,
            kind="region",
            class_index=number,
            size=size_of(max(overlap.found[number], overlap.wanted[number]) / overlap.area),
            pictures=(picture(failure.source, before), picture(failure.mutant, mine)),
        )

    def fault_type(self, expected: Answer, predicted: Answer, names: list[str]) -> str:
        if expected is None or predicted is None:
            return "NaN"
        found, wanted = Mask.revived(predicted), Mask.revived(expected)
        # Only `breakage` knows the geometry that brings a baseline of another size into the same pixels.
        return self._fault(found, wanted, names)[1] if found.classes.shape == wanted.classes.shape else "changed region"

    def _fault(self, found: Mask, wanted: Mask, names: list[str]) -> tuple[int, str]:
        """The largest class that changed, and what happened to it."""
        overlap, background = Overlap.of(found, wanted, self.columns), _background(names)
        changed = np.flatnonzero(overlap.margins < 0).tolist() or [int(overlap.margins.argmin())]
        # The background changes only because something else does, and that says more.
        number = max(changed, key=lambda each: (each != background, overlap.union[each]))
        if found.classes.max() == NO_CLASS:
            return number, "NaN"
        is_lost = overlap.wanted[number] >= overlap.found[number]
        larger, smaller = (wanted, found) if is_lost else (found, wanted)
        instead = smaller.classes[(larger.classes == number) & ~np.isin(smaller.classes, (number, IGNORED))]
        other = int(np.bincount(instead).argmax()) if instead.size else None
        if other is None or other == background:
            return number, f"{'lost' if is_lost else 'spurious'} {_title(number, names)}"
        old, new = (number, other) if is_lost else (other, number)
        return number, f"{_title(old, names)} as {_title(new, names)}"
