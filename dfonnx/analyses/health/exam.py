"""What a health check looks at. A check is `check(exam) -> Iterable[Finding]`, listed in settings/techniques.py."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import onnx

from dfonnx.analyses.common.study import Study
from dfonnx.graph.editor import with_outputs
from dfonnx.graph.tracing import live_nodes
from dfonnx.results.base import Finding
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.sessions import Session, open_session, running
from dfonnx.runtime.subject import Subject, sample_images
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.shared import ModelSettings
from dfonnx.settings.techniques import HEALTH_CHECKS
from dfonnx.tasks.task import Task

SAMPLE = 8


class Exam:
    def __init__(self, study: Study[ModelSettings], subject: Subject, outcomes: Record | None = None) -> None:
        """`outcomes` are the clean answers on the whole data, for the checks that need data."""
        self.study, self.subject, self.outcomes = study, subject, outcomes
        self.is_baseline = subject is not study.subject
        self.findings: list[Finding] = []  # of the checks that stand earlier in the table

    @property
    def task(self) -> Task:
        return self.subject.task if self.is_baseline else self.study.task

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        """Those that the model's answer depends on."""
        return live_nodes(self.subject.flat, [output.tensor for output in self.subject.outputs])

    @cached_property
    def session(self) -> Session:
        model = self.subject.model
        proto = with_outputs(model.proto, [output.tensor for output in self.subject.outputs])
        with running(model.name):
            return open_session(proto.SerializeToString(), model.folder)

    @cached_property
    def images(self) -> np.ndarray:
        """A few of the data's images, from all over it. Without data, made-up ones."""
        if self.outcomes is None:
            return sample_images(self.subject.feed, 3)
        return self.read(spread(self.outcomes["index"], SAMPLE))

    @cached_property
    def outputs(self) -> np.ndarray:
        return self.run(self.images)

    def read(self, indices: np.ndarray) -> np.ndarray:
        lane = Lane(self.subject.station(), self.study.data)
        return np.asarray(self.study.pipeline.run(_pixels, [lane], indices)["pixels"])

    def run(self, pixels: np.ndarray) -> np.ndarray:
        """The untouched model's outputs, for each image alone."""
        engine = self.subject.station().engine()
        return np.concatenate([engine.observe(image[None]).outputs[0] for image in pixels])

    def found(self, *kinds: str) -> bool:
        return any(finding.kind in kinds and finding.fails for finding in self.findings)


def examine(
    study: Study[ModelSettings], subject: Subject, outcomes: Record | None = None, kinds: Iterable[str] = HEALTH_CHECKS
) -> list[Finding]:
    """The findings of these health checks or, without `outcomes`, of those that need no data."""
    exam = Exam(study, subject, outcomes)
    for check in (HEALTH_CHECKS[kind] for kind in kinds):
        if outcomes is not None or not check.needs_data:
            exam.findings += check.load()(exam)
    role = "baseline" if exam.is_baseline else "candidate"
    return [Finding(each.kind, each.node, each.message, each.fails, role) for each in exam.findings]


def spread(indices: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the indices, evenly spaced, because data is often sorted by class."""
    return indices[np.unique(np.linspace(0, len(indices) - 1, count).astype(int))]


def relative_gap(outputs: np.ndarray, others: np.ndarray) -> float:
    """The largest difference as a share of the largest value. Values that are not finite are another check's matter."""
    usable = np.isfinite(outputs) & np.isfinite(others)
    gaps = np.abs(outputs[usable].astype(np.float64) - others[usable])
    return float(gaps.max(initial=0) / max(np.abs(outputs[usable]).max(initial=0), 1e-30))


def _pixels(unit: Unit) -> Record:
    return {"pixels": unit.pixels}
