"""Working out a model's task."""

from __future__ import annotations

from dfonnx.errors import some
from dfonnx.settings.techniques import TASKS
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.task import Task


def infer_task(clues: Clues) -> tuple[Task, str]:
    """The task that --task names, or else the first in the table that recognises the model, and any doubt of it."""
    kind: type[Task]
    if clues.settings.task:
        kind, doubt = TASKS[clues.settings.task].load(), ""
    else:
        guesses = ((each, each.guess(clues)) for each in (entry.load() for entry in TASKS.values()))
        kind, doubt = next((each, doubt) for each, doubt in guesses if doubt is not None)
    task = kind.build(clues)
    rivals = [output for output in clues.useful if output.is_vector and output.size != task.outputs[0].size]
    if len(task.outputs) == 1 and rivals and task.by_position:
        names, chosen = some(output.name for output in clues.useful), task.outputs[0].name
        doubt = f"Of the outputs {names}, '{chosen}' is taken as the answer. Say which it is with --output. {doubt}"
    return task, doubt.strip()
