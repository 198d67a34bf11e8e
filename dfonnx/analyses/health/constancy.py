"""A model whose output hardly depends on the image."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dfonnx.analyses.health.exam import Exam
from dfonnx.results.base import Finding
from dfonnx.runtime.subject import sample_images
from dfonnx.tasks.task import finite

FEWEST_OTHERS = 5  # images that should get another answer, before one answer for all is a fault


def check(exam: Exam) -> Iterator[Finding]:
    if effect := _one_output(exam) or _one_answer(exam):
        name = exam.subject.outputs[0].name
        yield Finding(
            "constant",
            name,
            f"The output '{name}' hardly depends on the image: {effect}. Such a model looks robust, and is useless. "
            "The usual cause is wrong preprocessing, such as pixels from 0 to 1 for a model that takes 0 to 255: "
            "dfonnx init MODEL DATA finds the right one. Otherwise check the weights and the quantizers' ranges.",
            fails=True,
        )


def _one_output(exam: Exam) -> str:
    """Images of one kind may rightly give one output, so the model must also ignore some that are nothing like them."""
    usable = exam.outputs[finite(exam.outputs)]
    if not len(usable) or not exam.task.is_flat(usable):
        return ""
    noise = sample_images(exam.subject.feed, 2)
    unlike = exam.run(np.concatenate([noise, np.zeros_like(noise[:1]), np.full_like(noise[:1], 255)]))
    if finite(unlike).all() and exam.task.is_flat(np.concatenate([usable, unlike])) and not _varies(exam):
        return "your images, noise, black and white all give nearly the same values"
    return ""


def _varies(exam: Exam) -> bool:
    answers = _answers(exam)
    return answers is not None and bool((answers != answers[0]).any(axis=1).mean() > 0.05)


def _one_answer(exam: Exam) -> str:
    answers, labels = _answers(exam), exam.study.labels
    assert exam.outcomes is not None
    if answers is None or labels is None or (answers != answers[0]).any() or answers.min() < 0:
        return ""
    rows = exam.outcomes["index"][labels.known[exam.outcomes["index"]]]
    truth = labels.values[rows].reshape(len(rows), -1)
    others = int((truth != answers[0]).any(axis=1).sum())
    if others < FEWEST_OTHERS or (truth == truth[0]).all():
        return ""
    return f"all {len(answers):,} images get the same answer, and {others:,} of them have another label"


def _answers(exam: Exam) -> np.ndarray | None:
    assert exam.outcomes is not None
    if not exam.task.classes:
        return None
    answers = exam.outcomes["base_answer" if exam.is_baseline else "answer"]
    return np.asarray(answers.reshape(len(answers), -1))
