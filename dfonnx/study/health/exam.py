"""What a health check looks at. A check is `check(exam) -> Iterable[Note]`, listed in options/techniques.py."""

from functools import cached_property

import numpy as np
import onnx

from dfonnx.feeding.feed import sample_images
from dfonnx.geometry import Fitted
from dfonnx.graph.tracing import live_nodes
from dfonnx.notes import Note
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.runners.runner import Runner
from dfonnx.runtime.subject import Subject
from dfonnx.study.outcomes import Outcomes
from dfonnx.study.snapshots import fitted_images, predict_on
from dfonnx.study.study import Study
from dfonnx.tasks.clues import HUGE
from dfonnx.tasks.predictions import Predictions

SAMPLE = 8


class Exam:
    def __init__(self, study: Study[ModelSettings], subject: Subject, outcomes: Outcomes | None = None) -> None:
        """`outcomes` are the clean answers on the whole data, for the checks that need data."""
        self.study, self.subject, self.task, self.outcomes = study, subject, subject.task, outcomes
        self.is_baseline = subject is not study.subject
        self.findings: list[Note] = []  # of the checks that stand earlier in the table

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        """Those that the model's answer depends on. A function has none."""
        graph = self.subject.graph
        return live_nodes(graph.flat, [output.tensor for output in self.task.outputs]) if graph else []

    @cached_property
    def images(self) -> Fitted:
        """A few of the data's, from all over it. Without data, made-up ones."""
        if self.outcomes is None:
            return Fitted.as_they_are(sample_images(self.subject.feed, 3))
        return fitted_images(self.study, self.subject, spread(self.outcomes.index, SAMPLE))

    @cached_property
    def as_saved(self) -> Runner:
        return self.subject.as_saved()

    def predict(self, images: Fitted) -> Predictions:
        return predict_on(self.study, self.subject.untouched, images, counted=False)

    def outputs(self, pixels: np.ndarray) -> list[np.ndarray]:
        """What the task reads of one plain run, before it is decoded."""
        values = self.as_saved.run(self.subject.feed.inputs(pixels))
        return [values[output.tensor] for output in self.task.outputs]

    def found(self, *kinds: str) -> bool:
        return any(finding.kind in kinds and finding.fails for finding in self.findings)


def spread(indices: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the indices, evenly spaced, because data is often sorted by class."""
    return indices[np.unique(np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int))]


def relative_gap(outputs: np.ndarray, others: np.ndarray) -> float:
    """The largest difference as a share of the largest value. Values that are not finite are another check's matter."""
    if outputs.shape != others.shape:
        return np.inf
    outputs, others = (each.ravel()[:: 1 + each.size // HUGE * 6] for each in (outputs, others))
    usable = np.isfinite(outputs) & np.isfinite(others)
    gaps = np.abs(outputs[usable].astype(np.float64) - others[usable])
    return float(gaps.max(initial=0) / max(np.abs(outputs[usable]).max(initial=0), 1e-30))
