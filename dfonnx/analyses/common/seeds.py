"""The inputs that a search starts from, and what counts as breaking one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dfonnx.analyses.common.neighbours import observe_features
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.common.tallies import tally
from dfonnx.data.dataset import Dataset
from dfonnx.graph.layers import Layer
from dfonnx.runtime.engine import View
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Job, Record, Unit
from dfonnx.settings.shared import Settings
from dfonnx.tasks.task import Task, finite

CLEAR = 1e-3  # a failure's margin is under minus this, so that it holds at any batch size and on any CPU
FEATURES = 64


@dataclass(frozen=True)
class Judge:
    """Measures a unit's mutants on the untouched model, which is its first lane. A baseline is its second."""

    task: Task
    baseline: Task | None

    def expected(self, unit: Unit) -> np.ndarray:
        """Tensors are too large to keep for every seed, so they are computed again."""
        if self.task.kind == "tensor" and not self.baseline:
            return np.asarray(unit.engine.observe(unit.pixels).outputs[0])
        return unit.given["expected"]

    def __call__(
        self, unit: Unit, view: View, expected: np.ndarray, rows: Any = slice(None), outputs: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The margins, the outputs and the right answers for some rows, whose mutants `view` holds."""
        outputs = unit.engine.observe(unit.pixels[rows], [view]).outputs[0] if outputs is None else outputs
        if not self.baseline:
            return self.task.margin(outputs, expected[rows]), outputs, expected[rows]
        theirs = unit.engines[1].observe(unit.images[1][rows], [view]).outputs[0]
        answers = self.baseline.answers(theirs)
        # Where the baseline is tied, or gives NaN, it has no answer to disagree with.
        sure = np.where(finite(theirs), self.baseline.margin(theirs, answers), -1)
        return np.maximum(self.task.margin(outputs, answers), -sure), outputs, answers


class Seeds:
    """The inputs that the model gets right, or all that have no label, as pixels at the model's input size."""

    def __init__(
        self,
        study: Study[Settings],
        baseline: Subject | None = None,
        *,
        features: bool = False,
        indices: np.ndarray | None = None,
    ) -> None:
        self.study, self.subjects = study, [study.subject, *([baseline] if baseline else [])]
        self.judge = Judge(study.task, baseline.task if baseline else None)
        lanes = study.watching(study.subject.layers[-1:] if features else ())
        lanes += [Lane(baseline.station(), study.data)] if baseline else []
        images: Any = study.data.images
        # An array at the input's size serves as it is.
        copy = [
            not isinstance(images, np.ndarray)
            or images.shape[1:] != each.feed.frame.shape
            or bool(each.feed.frame.resize)
            for each in self.subjects
        ]
        record = study.run(partial(_examine, self.judge, copy), lanes, indices, step="Finding seeds")
        self._rows = np.flatnonzero(record["seed"])
        self.index, self.margin, self.expected, self.features = (
            record[name][self._rows] for name in ("index", "margin", "expected", "features")
        )
        if any(copy):
            self._pixels = [record[f"pixels{n}"] if own else images[record["index"]] for n, own in enumerate(copy)]
        else:
            self._pixels, self._rows = [images] * len(copy), self.index

    def __len__(self) -> int:
        return len(self.index)

    def pixels(self, seeds: np.ndarray) -> np.ndarray:
        return np.asarray(self._pixels[0][self._rows[seeds]])

    def run(
        self,
        job: Job,
        seeds: np.ndarray,
        layers: Sequence[Layer] = (),
        given: Mapping[str, np.ndarray] | None = None,
        **options: Any,
    ) -> Record:
        """Run a job on some seeds. After the judge's lanes comes one for `layers`, if there are any."""
        data = [Dataset("the seeds", pixels) for pixels in self._pixels]
        lanes = [Lane(subject.station(), own, fitted=True) for subject, own in zip(self.subjects, data, strict=True)]
        lanes += [Lane(self.study.subject.station(layers), data[0], fitted=True)] if layers else []
        given = {"expected": self.expected[seeds], "input": self.index[seeds], **(given or {})}
        return self.study.pipeline.run(job, lanes, self._rows[seeds], given=given, **options)


def _examine(judge: Judge, copy: Sequence[bool], unit: Unit) -> Record:
    task, own = judge.task, slice(len(unit.engines) - bool(judge.baseline))
    outputs, features = observe_features(Unit(unit.indices, unit.engines[own], unit.images[own], {}), FEATURES)
    expected = task.answers(outputs)
    seed = finite(outputs)
    if "label" in unit.given and task.classes:
        seed &= task.correct(outputs, unit.given["label"]) | ~unit.given["known"]
    if judge.baseline:
        theirs = judge.baseline.answers(unit.engines[-1].observe(unit.images[-1]).outputs[0])
        seed &= task.correct(outputs, theirs)
    record = {
        "tally": tally(task, outputs, unit),
        "seed": seed,
        "margin": task.margin(outputs, expected),
        "expected": expected[:, :0] if task.kind == "tensor" else expected,
        "features": features,
    }
    return record | {f"pixels{n}": unit.images[-n] for n, wanted in enumerate(copy) if wanted}
