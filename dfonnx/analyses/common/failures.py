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


def picture_paths(index: int) -> list[str]:
    """Where a failure's pixels go, its source's, and the two with the answers drawn on them."""
    drawn = [f"pictures/failure-{index:06d}-{when}.png" for when in ("before", "after")]
    return [f"failures/{index:06d}.png", f"sources/{index:06d}.png", *drawn]


def label_files(failures: Sequence[Failure], task: Task) -> dict[str, bytes]:
    """What makes the failures folder a labelled data set."""
    cells = {PurePosixPath(failure.image).name: task.label_cells(failure.right_answer) for failure in failures}
    rows = [[name, *label] for name, label in cells.items() if label]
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

    @property
    def channels(self) -> int:
        """Of the input that the failures were made for."""
        sides = dict(zip(self.result["input"]["layout"], self.result["input"]["shape"], strict=False))
        return int(self.result["settings"].get("channels") or sides.get("C", 1))

    def expected(self, task: Task, *, clean: bool = False) -> np.ndarray | None:
        """The right answers, or None where that is whatever the model says on the source.

        In a run with a baseline they are the baseline's answers on the mutants, unless `clean` asks for the sources'.
        """
        task.require_same(self.result["task"], f"{self.folder}")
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
