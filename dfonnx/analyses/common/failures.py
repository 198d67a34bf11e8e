"""Saved failures: how they lie in a run folder, and reading them back."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dfonnx import runs
from dfonnx.data.cells import write_rows
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.folders import FAILURES_MARK
from dfonnx.errors import DataError
from dfonnx.results.inputs import Failure
from dfonnx.tasks.task import Task

LABELS = "failures/labels.csv"


def picture_paths(index: int) -> tuple[str, str]:
    """Where a failure's pixels go, and its source's."""
    return f"failures/{index:06d}.png", f"sources/{index:06d}.png"


def label_files(failures: Sequence[Failure], task: str) -> dict[str, bytes]:
    """What makes the failures folder a labelled data set."""
    rows: list[list[object]] = []
    for failure in failures:
        answer = failure.right_answer
        if answer is not None:
            cells: Any = answer if task == "regression" else [answer]
            several = (
                [";".join(map(str, answer)) or "none"] if task == "multilabel" and isinstance(answer, list) else None
            )
            rows.append([PurePosixPath(failure.image).name, *(several or cells)])
    if not rows:
        return {}
    header = ["label"] if len(rows[0]) == 2 else [f"output{number}" for number in range(len(rows[0]) - 1)]
    note = b"dfonnx reads labels.csv in this folder without --labels.\n"
    return {LABELS: write_rows([["file", *header], *rows]), f"failures/{FAILURES_MARK}": note}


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

    def expected(self, task: Task, *, clean: bool = False) -> np.ndarray | None:
        """The right answers, or None where that is whatever the model says on the source.

        In a run with a baseline they are the baseline's answers on the mutants, unless `clean` asks for the sources'.
        """
        if self.result["task"] != task.kind:
            raise DataError(f"{self.folder} fuzzed a {self.result['task']} task, not {task.kind}. Set --task to match.")
        answers = [entry["expected"] for entry in self.entries]
        if clean:
            answers = [
                old if e.get("clean") is None else e["clean"] for old, e in zip(answers, self.entries, strict=True)
            ]
        if task.kind == "tensor" and self.result["baseline"]:
            raise DataError(
                f"{self.folder} holds disagreements between tensors, which only the baseline can judge. "
                f"Use dfonnx compare BASELINE MODEL {self.folder / 'failures'}."
            )
        if not task.classes:
            return np.array(answers, np.float32) if self.result["baseline"] else None
        indices = [np.array(answer, int, ndmin=1) for answer in (0 if answer is None else answer for answer in answers)]
        if max((int(index.max(initial=0)) for index in indices), default=0) >= task.classes:
            raise DataError(
                f"{self.folder} expects classes that this model, with {task.classes}, lacks. Check the model."
            )
        if task.kind == "multilabel":
            return np.array([np.isin(np.arange(task.classes), index) for index in indices], np.int8)
        return np.array([index[0] for index in indices], int)


def load_failures(run: str | os.PathLike[str]) -> Saved:
    folder, result = runs.load_run(run, "fuzz")
    datasets = []
    try:
        for key in ("image", "source"):
            paths = [runs.inside(folder, entry[key]) for entry in result["failures"]]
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
        raise DataError(f"{folder / runs.RESULT} is damaged: its failures are incomplete. Fuzz again.") from None
    return Saved(folder, result, *datasets)
