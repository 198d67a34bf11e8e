"""Saved failures: how they lie in a run folder, and reading them back."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError
from dfonnx.runs import folders
from dfonnx.tasks.task import Task, require_same

LABELS = "failures/labels.csv"


@dataclass(frozen=True)
class Saved:
    """A fuzz run's failures."""

    folder: Path
    result: dict[str, Any]
    images: Dataset
    sources: Dataset

    @property
    def entries(self) -> list[dict[str, Any]]:
        return list(self.result["failures"])

    @property
    def channels(self) -> int:
        """Of the input that the failures were made for."""
        sides = dict(zip(self.result["input"]["layout"], self.result["input"]["shape"], strict=False))
        return int(self.result["settings"].get("channels") or sides.get("C", 1))

    def expected(self, task: Task, *, clean: bool = False) -> np.ndarray | None:
        """The right answers, or None where that is whatever the model says on the source.

        In a run with a baseline they are the baseline's answers on the mutants, unless `clean` asks for the sources'.
        """
        require_same(task, self.result["task"], self.folder)
        if task.relative and not (self.result["baseline"] or clean):
            return None
        answers = [entry["expected"] for entry in self.entries]
        if clean:
            answers = [
                old if e.get("clean") is None else e["clean"] for old, e in zip(answers, self.entries, strict=True)
            ]
        expected = task.revive(answers)
        if expected is None:
            raise DataError(
                f"{self.folder} holds disagreements between tensors, which only the baseline can judge. "
                f"Compare the two models on {self.folder / 'failures'}."
            )
        return expected


def load_failures(run: str | os.PathLike[str]) -> Saved:
    folder, result = folders.load_run(run, "fuzz")
    datasets = []
    try:
        for key in ("image", "source"):
            paths = [folders.inside(folder, entry[key]) for entry in result["failures"]]
            for entry, path in zip(result["failures"], paths, strict=True):
                if path is None or not path.is_file():
                    raise DataError(f"{folder} lacks the saved failure {entry[key]}. Copy the whole run folder.")
            ids = [str(entry["id"]) for entry in result["failures"]]
            datasets.append(Dataset(str(folder), [path for path in paths if path], ids, files=[folder]))
        _ = (
            result["task"],
            result["baseline"],
            result["input"],
            [(e["expected"], e["description"]) for e in result["failures"]],
        )
    except (KeyError, TypeError):
        raise DataError(f"{folder / folders.RESULT} is damaged: its failures are incomplete. Fuzz again.") from None
    return Saved(folder, result, *datasets)
