"""Running the health checks."""

from collections.abc import Iterable
from dataclasses import replace

from dfonnx.notes import Note
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import HEALTH_CHECKS
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import Exam
from dfonnx.study.outcomes import Outcomes
from dfonnx.study.study import Study


def examine(
    study: Study[ModelSettings],
    subject: Subject,
    outcomes: Outcomes | None = None,
    kinds: Iterable[str] = HEALTH_CHECKS,
) -> list[Note]:
    """The findings of these health checks or, without `outcomes`, of those that need no data."""
    exam = Exam(study, subject, outcomes)
    for check in (HEALTH_CHECKS[kind] for kind in kinds if not subject.is_recorded):  # each gives it new images
        if outcomes is not None or not check.needs_data:
            exam.findings += check.load()(exam)
    role = "baseline" if exam.is_baseline else "candidate"
    return [replace(each, model=role) for each in exam.findings]


def signs_of_chance(study: Study[ModelSettings]) -> list[Note]:
    """The failing findings by which the model may answer one image in two ways."""
    return [each for each in examine(study, study.subject, kinds=("training_mode", "random")) if each.fails]
