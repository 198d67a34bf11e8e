"""A model whose output hardly depends on the image."""

from collections.abc import Iterator

import numpy as np

from dfonnx.feeding.feed import sample_images
from dfonnx.geometry import Fitted
from dfonnx.notes import Note, finding
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import Exam
from dfonnx.study.snapshots import predict_on
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import distinct
from dfonnx.tasks.predictions import Predictions

FEWEST_OTHERS = 5  # images that should get another answer, before one answer for all is a fault


def check(exam: Exam) -> Iterator[Note]:
    assert exam.outcomes
    answers = exam.outcomes.of(exam.is_baseline).answers
    counts = np.zeros(0) if answers is None else distinct(exam.task, answers)
    if counts.size and counts.max() < 0.95 * counts.sum():
        return
    flatness = _one_output(exam)
    if effect := flatness or (_one_answer(exam, int(counts.sum())) if counts.size == 1 else ""):
        name = exam.task.outputs[0].name
        yield finding(
            "constant",
            name,
            f"the {'output' if flatness else 'answer of'} '{name}' hardly depends on the image: {effect}",
            "Such a model looks robust, and is useless. "
            "The usual cause is wrong preprocessing, such as pixels from 0 to 1 for a model that takes 0 to 255. "
            "Otherwise check the weights, the quantizers' ranges and any threshold.",
            fails=True,
        )


def ignores_the_image(study: Study[ModelSettings], subject: Subject, seen: Predictions) -> bool:
    """Images of one kind may rightly give one output, so the model must also ignore some that are nothing like them."""
    usable, task = seen[seen.finite], subject.task
    if not len(usable) or not task.is_flat(usable):
        return False
    noise = sample_images(subject.feed, 2)
    pixels = np.concatenate([noise, np.zeros_like(noise[:1]), np.full_like(noise[:1], 255)])
    unlike = predict_on(study, subject.untouched, Fitted.as_they_are(pixels), counted=False)
    return bool(unlike.finite.all()) and task.is_flat(type(usable).join([usable, unlike]))


def _one_output(exam: Exam) -> str:
    pair = exam.predict(exam.images[[0, -1]])  # as a rule, two images are enough to show a difference
    if pair.finite.all() and not exam.task.is_flat(pair):
        return ""
    is_deaf = ignores_the_image(exam.study, exam.subject, exam.predict(exam.images))
    return "your images, noise, black and white all give nearly the same values" * is_deaf


def _one_answer(exam: Exam, count: int) -> str:
    assert exam.outcomes
    labels, index = exam.study.labels, exam.outcomes.index
    labelled = distinct(exam.task, labels.values[index][labels.known[index]]) if labels else np.zeros(0)
    others = int(labelled.sum() - labelled.max(initial=0))
    if others < FEWEST_OTHERS:
        return ""
    return f"all {count:,} images get the same answer, though {others:,} of them lie outside the commonest class"
