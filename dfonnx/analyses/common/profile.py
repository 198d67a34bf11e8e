"""What a model does on known data, measured once and only as far as it is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from dfonnx.analyses.common.neighbours import observe_features
from dfonnx.analyses.common.probabilities import Probabilities, condense
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.common.tallies import tally
from dfonnx.data.dataset import Dataset
from dfonnx.graph.layers import Layer
from dfonnx.runtime.units import Record, Total, Unit
from dfonnx.settings.commands import ReferenceSettings
from dfonnx.tasks.classes import Classifier
from dfonnx.tasks.task import Task, finite
from dfonnx_kernels.statistics import MEAN

S = TypeVar("S", bound=ReferenceSettings, covariant=True)


@dataclass(frozen=True)
class Traces:
    """Inputs as the model sees them. A task without classes has no `probabilities`, and a tensor task no `answers`."""

    index: np.ndarray
    finite: np.ndarray
    answers: np.ndarray
    probabilities: Probabilities
    features: np.ndarray

    @property
    def groups(self) -> np.ndarray:
        return self.probabilities.predicted

    def misclassified(self, truth: np.ndarray) -> np.ndarray:
        return np.asarray((self.answers != truth).reshape(len(truth), -1).any(axis=1))


class Profile(Generic[S]):
    def __init__(self, study: Study[S]) -> None:
        self.study, self.settings = study, study.settings

    @property
    def layers(self) -> list[Layer]:
        return self.study.subject.require_layers("coverage")

    @cached_property
    def reference(self) -> Dataset:
        settings = self.settings
        data = self.study.more_data(settings.reference, settings.reference_labels, unlabelled=False)
        if data.files and self.study.data.files and data.files[-1].resolve() == self.study.data.files[-1].resolve():
            self.study.warnings.append("--reference is the data itself. It should be other, known images.")
        return data

    @cached_property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's lowest and highest value on the reference."""
        record = self.study.pipeline.run(_extremes, [self.study.lane(self.layers, self.reference)], step="Profiling")
        return record["low"], record["high"]

    @cached_property
    def known(self) -> Traces:
        return self.trace(self.reference)

    @cached_property
    def tested(self) -> Traces:
        return self.trace(self.study.data)

    def trace(self, data: Dataset, *, features: bool = True) -> Traces:
        study = self.study
        lanes = study.watching(study.subject.layers[-1:] if features else (), data)
        run = study.run if data is study.data else study.pipeline.run
        return as_traces(run(partial(trace_unit, study.task), lanes, step="Running the model"))


def trace_unit(task: Task, unit: Unit) -> Record:
    outputs, features = observe_features(unit)
    return describe_outputs(task, outputs, unit) | {"features": features}


def describe_outputs(task: Task, outputs: np.ndarray, unit: Unit) -> Record:
    nothing = np.zeros((len(outputs), 0), np.float32)  # a slice would keep all of the outputs alive
    return {
        "tally": tally(task, outputs, unit),
        "finite": finite(outputs),
        "answers": nothing if task.kind == "tensor" else task.answers(outputs),
        **condense(task.probabilities(outputs) if isinstance(task, Classifier) else nothing),
        "features": nothing,
    }


def as_traces(record: Record) -> Traces:
    return Traces(record["index"], record["finite"], record["answers"], Probabilities.of(record), record["features"])


def _extremes(unit: Unit) -> Record:
    means = unit.engine.observe(unit.pixels).statistics[0, :, MEAN]
    usable = np.isfinite(means)
    return {
        "low": Total(means.min(axis=0, initial=np.inf, where=usable), np.minimum),
        "high": Total(means.max(axis=0, initial=-np.inf, where=usable), np.maximum),
    }
