"""A saved answer in words, for a report that has no model to ask."""

from __future__ import annotations

from dfonnx.results.base import Answer
from dfonnx.settings.techniques import TASKS
from dfonnx.tasks.task import Task


def answer_name(answer: Answer, task: str, names: list[str]) -> str:
    return _kind(task).name(answer, names)


def is_drawn(task: str) -> bool:
    """Whether its answers are drawn on a run's pictures."""
    return _kind(task).draws


def _kind(task: str) -> type[Task]:
    kind: type[Task] = TASKS[task].load() if task in TASKS else Task
    return kind


def is_trainable(task: str) -> bool:
    """Whether `repair` takes it."""
    return task in TASKS and TASKS[task].load().losses is not Task.losses


def class_title(number: int, names: list[str]) -> str:
    """Such as "class cat". A name that stands twice in the list gives way to the number."""
    return f"class {names[number] if number < len(names) and names.count(names[number]) == 1 else number}"
