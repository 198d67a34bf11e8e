"""A batch's wrong or changed images, each with its answers and a picture, made while its pixels are at hand."""

from collections import Counter
from typing import Any

import numpy as np

from dfonnx.data.images.pictures import EXACT, compact, upright_part
from dfonnx.measures.slips import Slip, Slips
from dfonnx.measures.tally import agreement_of, is_graded, worth_of
from dfonnx.runs.mistakes import Mistake, Said
from dfonnx.runtime.batches import Batch
from dfonnx.tasks.abilities import Drawn, Labelled
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.dense.planes import Dense
from dfonnx.tasks.detection.drawing import class_name
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.sketching import Sketch
from dfonnx.tasks.task import Task

SIDE, DRAWN_SIDE = 160, 288
_WEIGHTS = {"lost": 3, "changed": 2, "wrong": 1, "wrong in both": 1, "won": 0}


def confusion_of(batch: Batch, clean: Predictions, baseline: Predictions | None) -> Counter[tuple[int, int]]:
    task, labels = batch.model.task, batch.labels
    if not task.exclusive or (labels is None and baseline is None):
        return Counter()
    if labels is not None:
        expected, known = labels.values, labels.counted
    else:
        assert batch.baseline and baseline is not None
        expected, known = batch.baseline.task.answers(baseline), baseline.finite
    known = known & clean.finite
    return Counter(zip(expected[known].astype(int).tolist(), task.answers(clean)[known].tolist(), strict=True))


def slips_of(batch: Batch, clean: Predictions, baseline: Predictions | None) -> Slips:
    task = batch.model.task
    labels = batch.labels if isinstance(task, Labelled) and not task.collective else None
    if batch.names is None or (labels is None and baseline is None):
        return Slips()
    answers = {"label": labels.values} if labels else {}
    known = labels.known if labels else np.zeros(len(clean), bool)
    is_wrong, was_wrong, is_changed = _wrong(task, clean, batch), *np.zeros((2, len(clean)), bool)
    if batch.baseline and baseline is not None:
        answers["baseline"] = theirs = batch.baseline.task.answers(baseline)
        was_wrong, is_changed = (
            _wrong(batch.baseline.task, baseline, batch),
            ~(task.correct(clean, theirs) & baseline.finite),
        )
        if is_graded(task):  # a picture may be within the tolerance, and still look different
            is_changed |= agreement_of(task).by_image(agreement_of(task).update(clean, theirs)) < task.sound_agreement
    answers["candidate"] = task.answers(clean)
    kinds = np.select(
        [is_wrong & (baseline is None), is_wrong & was_wrong, is_wrong, was_wrong, is_changed],
        ["wrong", "wrong in both", "lost", "won", "changed"],
        "",
    )
    slips = [
        _slip(
            batch,
            clean[row : row + 1],
            row,
            str(kinds[row]),
            {whose: each[row : row + 1] for whose, each in answers.items() if whose != "label" or known[row]},
        )
        for row in np.flatnonzero(kinds != "").tolist()
    ]
    return Slips(len(slips), slips, sum(each.size for each in slips))


def _wrong(task: Task, predictions: Predictions, batch: Batch) -> np.ndarray:
    wrong, labels = np.zeros(len(predictions), bool), batch.labels
    if labels and isinstance(task, Labelled) and not task.collective and labels.known.any():
        wrong[labels.known] = task.errors(predictions[labels.known], labels.values[labels.known]) > 0
    return wrong


def _slip(batch: Batch, own: Predictions, row: int, kind: str, answers: dict[str, np.ndarray]) -> Slip:
    """Each of `answers` is an array of one, and the first is what was expected."""
    task, names, index = batch.model.task, batch.names or [], int(batch.indices[row])
    (first, expected), pictures, said = next(iter(answers.items())), {}, []

    def attached(name: str, pixels: np.ndarray) -> str:
        suffix, content = compact(pixels, DRAWN_SIDE if task.draws else SIDE)
        pictures[file := f"pictures/mistake-{index}{name}.{suffix}"] = content
        return file

    for whose, (answer,) in answers.items():
        sketch = _sketch(task, own.rows[0], answer, names)
        picture = None if sketch.picture is None else attached(f"-{whose}", sketch.picture)
        said.append(Said(whose, sketch.words, sketch.strokes, picture))
    if isinstance(task, Dense) and "baseline" in answers:
        said.append(
            Said(
                "difference", "", picture=attached("-difference", task.difference(own.rows[0], answers["baseline"][0]))
            )
        )
    pixels, classes, errors, cells = batch.model.pixels[row], [], [], []
    if isinstance(task, Drawn):
        counts = +task.error_counts(own, expected)
        classes, errors = (
            sorted({class_name(number, names) for number, _ in counts}),
            sorted({each for _, each in counts}),
        )
        pixels = upright_part(pixels, batch.model.images.transform(row), DRAWN_SIDE)
    elif isinstance(task, Classifier):
        numbers = task.plain(expected[0])
        classes = (
            [] if numbers is None else [task.name(each, names) for each in np.array(numbers, int, ndmin=1).tolist()]
        )
    if not task.draws and max(pixels.shape) > EXACT:  # without any padding
        left, top, right, bottom = np.rint(batch.model.images.transform(row).region()).astype(int)
        pixels = pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
    if first == "label" and isinstance(task, Labelled) and not task.draws:
        cells = task.label_cells(task.plain(expected[0]))
    cell = ";".join(map(str, cells)) if len(cells) == 1 or (cells and isinstance(task, Classifier)) else None
    mistake = Mistake("", index, kind, said, classes, errors, picture=attached("", pixels), label_cell=cell)
    # Nearly every scene has some error in both models, so the one that changed most says more than the hardest.
    judge = "baseline" if task.draws and kind == "wrong in both" else first
    return Slip(_WEIGHTS[kind] + _shortfall(task, own, answers[judge], judge == "label"), mistake, pictures)


def _sketch(task: Task, prediction: Any, answer: Any, names: list[str]) -> Sketch:
    if isinstance(task, Drawn):
        return task.sketch(prediction, answer, names)
    return Sketch("" if task.collective else task.name(task.plain(answer), names))


def _shortfall(task: Task, own: Predictions, expected: np.ndarray, is_label: bool) -> float:
    """From 0 to just under 1. It is rounded, so that no batch size changes the order."""
    if not own.finite[0]:
        return 0.999
    if task.draws:
        metric = agreement_of(task)
        value = 1 - (worth_of(task, own, expected) if is_label else metric.by_image(metric.update(own, expected)))[0]
    else:
        value = 1 - 1 / (1 + max(-task.margin(own, expected)[0], 0))
    return round(min(float(value), 0.999), 4)
