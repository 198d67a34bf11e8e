"""Boxes with a class and a score each."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from dfonnx import notes
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.exports import Exported, export_boxes
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.annotations import Annotations, Details, Objects
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, SettingsError
from dfonnx.geometry import Geometry, Transform
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks.abilities import (
    NO_CLASS,
    UNREAD,
    Breakage,
    Counting,
    Drawn,
    Exportable,
    Figures,
    Fuzzable,
    HasClasses,
    Matched,
    Matching,
    Mutated,
    Selectable,
    Settling,
    size_of,
)
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.decoders import choosing
from dfonnx.tasks.decoders.candidates import detect
from dfonnx.tasks.decoders.decoder import Decoder
from dfonnx.tasks.decoders.rows import Rows
from dfonnx.tasks.decoders.ultralytics import MASK_COEFFICIENTS, Extra
from dfonnx.tasks.decoders.yolo import Yolo
from dfonnx.tasks.detection import classes as box_classes
from dfonnx.tasks.detection.boxes import (
    CORNERS,
    KEYPOINTS,
    MASKS,
    Boxes,
    Detections,
    areas,
    around,
    facing,
    from_plain,
    is_rotated,
    overlaps,
    to_plain,
)
from dfonnx.tasks.detection.changes import MATCH, Change, Cuts, worst_change
from dfonnx.tasks.detection.doubt import likely_mistakes
from dfonnx.tasks.detection.drawing import class_name, draw_boxes, strokes_of
from dfonnx.tasks.detection.matching import box_errors, mistakes, surest_false_box
from dfonnx.tasks.detection.parts import likenesses
from dfonnx.tasks.detection.shapes import Shape
from dfonnx.tasks.misfit import finds_nothing_right
from dfonnx.tasks.predictions import Predictions, as_rows, finite_rows
from dfonnx.tasks.sketching import Sketch
from dfonnx.tasks.task import Task

THRESHOLD, NMS_IOU, ROTATED_NMS_IOU = 0.25, 0.65, 0.5
FLOOR = 0.001  # AP needs the faint boxes too
CLASS_SAMPLE = 16
SORTING = ("rows", "nms")  # the decoders of outputs that are sorted by score
FITS = {"yolo": "letterbox", "yolov5": "letterbox", "yolox": "letterbox-corner"}  # by decoder
BOX_FIELDS = ("left", "top", "right", "bottom", "score")
# COCO scores 100 boxes an image, which would cut the AP of a crowded one. Ultralytics keeps 300.
COCO_BOXES, MANY_BOXES = 100, 300
_NOTHING = (np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
_UNBACKED = {
    "background": "where nothing is labelled",
    "wrong class": "where the label has another class",
    "misplaced": "beside the labelled box",
}
_REMEDY = "Check the preprocessing."


@dataclass(frozen=True)
class Detection(Drawn, HasClasses, Matching, Counting, Settling, Fuzzable, Selectable, Exportable):
    """An answer is a `Boxes`, and a label an `Objects`."""

    kind: ClassVar[str] = "detection"
    looks: ClassVar[str] = "fits a detector's head"
    operators: ClassVar[str] = "basic"
    options: ClassVar[tuple[str, ...]] = ("classes", "label_offset", "class_map", "threshold", "decoder", "nms_iou")
    weak_mutants: ClassVar[tuple[int, float, bool]] = (4, 0.2, True)
    relative: ClassVar[bool] = False
    leading: ClassVar[str] = "ap"
    agrees_by: ClassVar[str] = "f1"
    binding: ClassVar[tuple[str, ...]] = ("most_boxes", "labelled_part")
    sound_agreement: ClassVar[float] = 0.88  # boxes near the threshold come and go with any rounding
    usual_limits: ClassVar = {"agreement": (0.75, 0.8), "boxes_kept": (0.92, 0.95)}

    decoder: Decoder
    cuts: Cuts
    nms_iou: float
    highest: int = 0  # of the classes that it has been seen to give, where the decoder cannot count them
    most_boxes: int = COCO_BOXES  # that are kept of an image

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        return "" if clues.settings.decoder or len(choosing.fitting(clues)) == 1 else None

    @classmethod
    def build(cls, clues: Clues) -> Self:
        settings, decoder = clues.settings, choosing.chosen(clues)
        if len(settings.threshold or ()) > 1:
            raise SettingsError("--threshold: a detector has one threshold for all its classes. Give one value.")
        usual = ROTATED_NMS_IOU if decoder.part == CORNERS else NMS_IOU
        nms_iou = usual if settings.nms_iou is None else settings.nms_iou
        cuts = Cuts((settings.threshold or [THRESHOLD])[0])
        return cls(decoder.outputs, decoder, cuts, nms_iou, usual_fit=FITS.get(decoder.name, "stretch"))

    def settled(self, sample: Callable[[int], Predictions], data: Dataset) -> Self:
        objects = data.whole.labels.objects if isinstance(data.whole.labels, Annotations) else None
        crowd = max((len(each.classes) for each in objects or () if each), default=0)
        task = self if objects and crowd <= COCO_BOXES else replace(self, most_boxes=max(MANY_BOXES, 2 * crowd))
        details = (each for label in objects or () if label for each in label.details)
        task = replace(task, labelled_part=self._labelled_part(list(details)))
        if self.class_count or self.decoder.names:
            return task
        return replace(task, highest=max(int(row.classes.max(initial=0)) for row in sample(CLASS_SAMPLE).rows))

    def _labelled_part(self, details: Sequence[Details]) -> str:
        for each in details if self.decoder.part else ():
            if each.flaw:
                raise DataError(each.flaw)
        if self.decoder.part == KEYPOINTS:
            return KEYPOINTS * ({len(each.keypoints) // 3 for each in details} - {0} == {self.decoder.keypoint_count})
        has_it = any(is_rotated(each) if self.decoder.part == CORNERS else each.outline for each in details)
        return self.decoder.part * has_it

    def settings(self) -> dict[str, Any]:
        return {
            "decoder": self.decoder.name,
            "threshold": [self.cuts.counts],
            "nms_iou": self.nms_iou,
            "most_boxes": self.most_boxes,
        } | ({"part": self.decoder.part} if self.decoder.part else {})

    def compares_with(self, other: Task) -> bool:
        assert isinstance(other, Detection)
        counts = {self.class_count, other.class_count} - {0}
        return (
            len(counts) < 2
            and self.decoder.keypoint_count == other.decoder.keypoint_count
            and self.decoder.counts_gaps == other.decoder.counts_gaps
        )

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Detections:
        finite, floor, rows = finite_rows(outputs.values()), min(FLOOR, self.cuts.faint), []
        for row in range(len(finite)):
            own, frame = {name: values[row] for name, values in outputs.items()}, geometry(row)
            boxes, scores, classes = (
                detect(self.decoder, own, floor, self.nms_iou, self.most_boxes) if finite[row] else _NOTHING
            )
            found = Boxes.found(boxes[:, :4], scores, classes, frame).clipped(frame.region())
            rows.append(self._with_part(found, boxes[:, 4:], own, frame) if self.decoder.part else found)
        return Detections(as_rows(rows), finite)

    def _with_part(
        self, found: Boxes, columns: np.ndarray, outputs: Mapping[str, np.ndarray], frame: Transform
    ) -> Boxes:
        if self.decoder.part == KEYPOINTS:
            return replace(
                found, keypoints=columns.reshape(len(found), self.decoder.keypoint_count, 3).astype(np.float32)
            )
        if self.decoder.part == CORNERS:
            corners = columns.reshape(len(found), 4, 2)
            return replace(found, boxes=around(corners), corners=corners)
        planes = outputs[self.outputs[-1].name].astype(np.float32, copy=False)
        planes = planes if len(planes) == MASK_COEFFICIENTS else np.moveaxis(planes, 2, 0)
        logits = np.tensordot(columns.reshape(len(found), len(planes)).astype(np.float32), planes, 1)
        return replace(
            found,
            masks=as_rows([Shape.of_logits(*each, frame.target) for each in zip(logits, found.boxes, strict=True)]),
        )

    def answers(self, predictions: Predictions) -> np.ndarray:
        return as_rows([row.above(self.cuts.faint) for row in predictions.rows])

    def expected(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        """With labels, a wrong box need not stay, and a box on an object that was missed is welcome."""
        answers = self.answers(predictions)
        for row in np.flatnonzero(labels.known) if labels else ():
            found, truth = facing(answers[row], labels.values[row] if labels else None)
            right = (overlaps(found, truth) >= MATCH) & (found.classes[:, None] == truth.classes) & ~truth.ignored
            optional = replace(truth, ignored=np.ones(len(truth), bool))
            answers[row] = Boxes.joined(replace(found, ignored=~right.any(axis=1)), optional)
        return answers

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        margins = [self._change(*pair).margin for pair in zip(predictions.rows, expected, strict=True)]
        return np.where(predictions.finite, margins, -np.inf)

    def plain(self, answer: Any) -> Answer:
        """In the source image's pixels. A label whose image size is unknown is in its own."""
        if isinstance(answer, Objects):
            return to_plain(Boxes.labelled(answer, *(answer.size or (1, 1))))
        return to_plain(answer.above(self.cuts.counts).in_source())

    def revive(self, answers: Sequence[Answer]) -> np.ndarray:
        return as_rows([from_plain(answer) for answer in answers])

    def lines_up(self, other: Task) -> bool:
        assert isinstance(other, Detection)
        return self.decoder.name == other.decoder.name and self.decoder.name not in SORTING

    def matched(self, mine: Predictions, theirs: Predictions) -> Matched:
        """Boxes of one class that are each other's best, at an IoU over a half. Faint ones need no partner."""
        values, unmatched = [np.zeros((2, 0, len(BOX_FIELDS)))], 0
        for own, wanted in zip(mine.rows, theirs.rows, strict=True):
            found, truth = facing(own.above(self.cuts.faint / 2), wanted.above(self.cuts.faint / 2))
            likeness = overlaps(found, truth) * (found.classes[:, None] == truth.classes)
            is_best = (likeness == likeness.max(axis=0, initial=0)) & (
                likeness == likeness.max(axis=1, initial=0)[:, None]
            )
            rows, columns = np.nonzero(is_best & (likeness > MATCH))
            sides = ((truth, columns), (found, rows))
            values.append(np.stack([np.column_stack([each.boxes, each.scores])[kept] for each, kept in sides]))
            unmatched += sum(int((np.delete(each.scores, kept) >= self.cuts.counts).sum()) for each, kept in sides)
        return Matched(np.concatenate(values, axis=1), BOX_FIELDS, unmatched)

    def field_classes(self, count: int) -> np.ndarray:
        """A row holds a box and perhaps an objectness, the classes' scores, and then any part."""
        extra = self.decoder.extra.columns if isinstance(self.decoder, Yolo | Rows) else 0
        classes, first = np.full(count, UNREAD if self.decoder.part else NO_CLASS), count - self.class_count - extra
        classes[: max(first, 0)] = NO_CLASS if first in (4, 5) else classes[0]
        if 0 < self.class_count <= count and (first in (4, 5) or count == self.class_count):
            classes[first:] = UNREAD
            classes[first : first + self.class_count] = np.arange(self.class_count)
        return classes

    def field_title(self, output: Output, count: int, number: int) -> str:
        decoder = self.decoder
        extra = decoder.extra if isinstance(decoder, Yolo | Rows) else Extra()
        if output in extra.prototypes:
            return "the masks"
        if not extra.part or count not in output.shape or count < extra.columns + 5 or number < count - extra.columns:
            return ""
        if extra.part != KEYPOINTS:
            return "the masks" if extra.part == MASKS else "the angles"
        return f"the keypoints' {'confidences' if (number - count) % extra.each == 2 else 'places'}"

    def labelled_classes(self, truth: np.ndarray) -> set[int]:
        return {number for objects in truth for number in objects.classes.tolist()}

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        """On the boxes that count: a missing box costs its score, and a match how far its score and place are off."""
        signal = noise = 0.0
        for own, wanted in zip(mine.rows[theirs.finite], theirs.rows[theirs.finite], strict=True):
            found, truth = facing(own.above(self.cuts.faint), wanted.above(self.cuts.faint))
            likeness = likenesses(found, truth) * (found.classes[:, None] == truth.classes)
            apart = np.abs(found.scores[:, None] - truth.scores) + (1 - likeness) * truth.scores
            for boxes, nearest in ((truth, apart.min(axis=0, initial=1)), (found, apart.min(axis=1, initial=1))):
                noise += np.square(np.minimum(nearest, boxes.scores)[boxes.scores >= self.cuts.counts]).sum() / 2
            signal += np.square(truth.above(self.cuts.counts).scores).sum()
        return np.array([[signal], [noise if mine.finite[theirs.finite].all() else np.nan]])

    @property
    def class_count(self) -> int:
        return self.decoder.class_count

    def class_names(self, given: Any) -> list[str] | None:
        return box_classes.own_names(self.decoder, given)

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        return box_classes.read_boxes(data, names, offset, self.decoder, self.highest)

    def label_readings(self, data: Dataset, names: list[str]) -> Iterator[tuple[int, list[str]]]:
        """NMS in a graph hides how the classes are numbered."""
        if not names and not self.class_count:
            yield from ((0, list(each)) for each in box_classes.NUMBERINGS.values())

    def errors(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        pairs = (
            (box_classes.labelled_classes(found, label), label)
            for found, label in zip(predictions.rows, truth, strict=True)
        )
        return np.array([sum(mistakes(found, label, self.cuts.counts)[1:]) for found, label in pairs], np.int32)

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """Like an F1 in which a box weighs its score and its overlap. Classes play no part: their order may be open."""
        merits = np.zeros(len(truth))
        for row, (found, label) in enumerate(zip(predictions.rows, truth, strict=True)):
            found, wanted = facing(found.above(self.cuts.faint / 2), label)
            quality = np.clip(2 * overlaps(found, wanted) - 0.9, 0, 1)
            backing = (quality * np.sqrt(found.scores)[:, None])[:, ~wanted.ignored].max(axis=0, initial=0)
            false = found.scores[quality.max(axis=1, initial=0) == 0]
            merits[row] = backing.sum() / max(len(backing) + np.square(false).sum(), 1)
        return merits

    def confusions(self, predictions: Predictions, truth: np.ndarray) -> list[np.ndarray]:
        pairs = []
        for found, label in zip(predictions.rows, truth, strict=True):
            found, wanted = facing(found.above(self.cuts.counts), label)
            boxes, objects = np.nonzero(overlaps(found, wanted) >= MATCH)
            objects, best = np.unique(objects, return_index=True)
            pairs.append(np.column_stack([wanted.classes[objects], found.classes[boxes[best]]]))
        return pairs

    def error_counts(self, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
        counts: Counter[tuple[int, str]] = Counter()
        for found, label in zip(predictions.rows, expected, strict=True):
            counts += box_errors(box_classes.labelled_classes(found, label), label, self.cuts.counts)
        return counts

    def export(self, form: str, picks: Sequence[Pick], answers: Iterable[Any], names: list[str]) -> dict[str, bytes]:
        images = []
        for pick, answer in zip(picks, answers, strict=True):
            boxes = answer.above(self.cuts.counts).in_source()
            width, height = answer.frame.source
            images.append(Exported(pick, width, height, boxes.boxes, boxes.scores, boxes.classes))
        return export_boxes(form, images, names or [str(number) for number in range(self.class_count)])

    def objections(self, predictions: Predictions, truth: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """The surest box that the label lacks. An object that is not found is more often the model's own mistake."""
        scores, reasons = np.zeros(len(truth)), [""] * len(truth)
        for row, (found, label) in enumerate(zip(predictions.rows, truth, strict=True)):
            if surest := surest_false_box(box_classes.labelled_classes(found, label), label, self.cuts.counts):
                scores[row], number, kind = surest
                reasons[row] = f"the model finds {class_name(number, names)} ({scores[row]:.2f}) {_UNBACKED[kind]}"
        return scores, reasons

    def doubt(self, clean: Predictions, mutated: Sequence[Predictions]) -> np.ndarray:
        """The mistakes alone would favour crowded images, so their share of the boxes counts too."""
        rows = zip(clean.rows, *(each.rows for each in mutated), strict=True)
        count, share = np.array([likely_mistakes(own, others, self.cuts.counts) for own, *others in rows]).T
        return np.asarray(count * share)

    def explain_doubt(self, doubt: float) -> str:
        return f"its boxes are unsure, or do not survive weak mutations (doubt {doubt:.2g})"

    def is_flat(self, predictions: Predictions) -> bool:
        """The same boxes on every image. Finding nothing on a few is no fault."""
        first, *others = (row.above(self.cuts.counts) for row in predictions.rows)
        return len(first) > 0 and all(
            len(each) == len(first) and np.allclose(each.scores, first.scores, atol=0.01) for each in others
        )

    def contents(self, predictions: Predictions) -> np.ndarray:
        best = np.zeros((len(predictions), self.class_count), np.float32)
        for scores, row in zip(best, predictions.rows, strict=True):
            counted = (row.scores >= self.cuts.counts) & (row.classes < len(scores))
            np.maximum.at(scores, row.classes[counted], row.scores[counted])
        return best

    def count(self, predictions: Predictions) -> np.ndarray:
        return np.array([sum(int((row.scores >= self.cuts.counts).sum()) for row in predictions.rows)])

    def warnings(self, figures: Figures, names: list[str]) -> Iterator[str]:
        if figures.images and not figures.counts.any():
            yield f"The model finds nothing in any of the {figures.images:,} images. {_REMEDY}"
        elif finds_nothing_right("AP50", figures.values.get("ap50", 1), figures.labelled):
            yield f"AP50 is only {figures.values['ap50']:.1%}. Check --classes, and the preprocessing."

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        return finds_nothing_right("AP50", figures.values.get("ap50", 1), figures.labelled)

    def finds_nothing(self, counts: np.ndarray) -> Note | None:
        words = f"it finds nothing in any image, at the threshold {self.cuts.counts:g}"
        return None if counts.any() else notes.fault("no_detections", 0, 1, words, _REMEDY)

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        if not isinstance(answer, dict):
            return "NaN" if answer is None else class_name(int(np.ravel(answer)[0]), names)
        optional = set(answer.get("ignored", ()))
        counts = Counter(number for position, number in enumerate(answer["classes"]) if position not in optional)
        parts = [f"{count} {class_name(number, names)}" for number, count in counts.most_common(4)]
        return ", ".join([*parts, *["…"] * (len(counts) > 4)]) or "nothing"

    def draw(self, pixels: np.ndarray, prediction: Any, names: list[str]) -> np.ndarray:
        return draw_boxes(pixels, prediction.above(self.cuts.counts), names)

    def sketch(self, prediction: Any, answer: Any, names: list[str]) -> Sketch:
        boxes = facing(prediction, answer)[1].above(self.cuts.counts).in_source()
        words = self.name({"classes": boxes.classes[~boxes.ignored].tolist()}, names)
        return Sketch(words, strokes_of(boxes[~boxes.crowd], prediction.frame.source, names))

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        found, truth = facing(failure.predictions.rows[0], failure.expected)
        assert found.frame is not None
        # Faint boxes only excuse others.
        truth = replace(truth, ignored=truth.ignored | (truth.scores < self.cuts.sure), region=found.frame.region())
        change, shown = worst_change(found, truth, self.cuts), found.above(self.cuts.counts)
        clean = failure.clean.without_labels().above(self.cuts.counts)
        saved = (
            to_plain(truth, with_masks=True),
            to_plain(shown) if failure.predictions.finite[0] else None,
            to_plain(clean),
        )
        if not len(change.box) or not failure.predictions.finite[0]:
            return Breakage(*saved, "NaN", "lost")
        number = int(change.box.classes[0])
        name = class_name(number, names)
        words = (
            f"{change.kind} {'of ' * (change.kind == self.decoder.part)}{name}"
            if change.other_class is None
            else f"{name} → {class_name(change.other_class, names)}"
        )
        before = change.box.seen_through(clean.frame)
        score = f"{name} {change.box.scores[0]:.2f}"
        captions = (
            ("", f"new: {score}") if change.kind == "spurious" else (score, words.replace("→", "as"))
        )  # the font has no arrow
        pictures = (
            draw_boxes(failure.source, clean, names, before, captions[0]),
            draw_boxes(failure.mutant, shown, names, change.box, captions[1]),
        )
        size = size_of(float(areas(change.box.boxes)[0] / areas(found.frame.region()[None])[0]))
        return Breakage(*saved, words, change.kind, number, size, pictures)

    def _change(self, found: Boxes, expected: Any) -> Change:
        return worst_change(*facing(found.above(self.cuts.faint / 5), expected), self.cuts)
