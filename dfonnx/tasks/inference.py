"""Working out a model's task, and finding a saved run's by its name."""

from typing import Any

from dfonnx.errors import some
from dfonnx.options.techniques import TASKS
from dfonnx.runs.result import Answer
from dfonnx.tasks.abilities import Trainable
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import choosing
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


def other_kind(task: Task, clues: Clues) -> dict[str, Any]:
    """The options that name the task which these clues show beyond doubt, unless that is of this one's kind."""
    known, doubt = infer_task(clues)
    if known.kind == task.kind or doubt or is_unknown(known):
        return {}
    return {"task": known.kind, "decoder": clues.settings.decoder or known.settings().get("decoder")}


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
    return issubclass(_kind(task), Trainable)


def alternatives(task: Task, clues: Clues) -> list[dict[str, Any]]:
    """Options under which the model might be better understood, for `init` to try."""
    is_open = is_unknown(task) and not (clues.settings.task or clues.settings.tolerance)
    return [{"decoder": decoder.name} for decoder in choosing.fitting(clues)] if is_open else []


def reason_for(task: Task, clues: Clues) -> str:
    if clues.settings.task:
        return "--task says so"
    if named := clues.metadata.get("task"):
        return f"its metadata says {named}"
    return f"its output {some(task.outputs, 3)} {task.looks}"


def is_unknown(task: Task) -> bool:
    return task.kind == "tensor"
