"""Working out a model's task."""

from __future__ import annotations

from dfonnx.errors import some
from dfonnx.settings.techniques import TASKS
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.task import Task


def infer_task(clues: Clues) -> tuple[Task, list[str]]:
    """The task that --task names, or else the first in the table that recognises the model, and what was assumed."""
    kind: type[Task]
    if clues.settings.task:
        kind, note = TASKS[clues.settings.task].load(), ""
    else:
        guesses = ((each, each.guess(clues)) for each in (entry.load() for entry in TASKS.values()))
        kind, note = next((each, note) for each, note in guesses if note is not None)
    task = kind.build(clues)
    notes = [note] if note else []
    if len(task.outputs) == 1 < len(clues.useful) and task.by_position:
        names, chosen = some(output.name for output in clues.useful), task.outputs[0].name
        notes.insert(0, f"Of the outputs {names}, '{chosen}' is taken as the answer. Change that with --output.")
    return task, notes
