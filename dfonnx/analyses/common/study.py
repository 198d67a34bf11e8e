"""What every analysis starts from: inputs that never change, an executor to run jobs on them, and a recorder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from dfonnx import runs
from dfonnx.analyses.common.recorder import Recorder
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels import Labels
from dfonnx.graph.layers import Layer
from dfonnx.mutations.space import Space
from dfonnx.results.base import Answer
from dfonnx.runtime.batches import EVERY, MAPS, MODEL, Batch, Job, R, label_rows
from dfonnx.runtime.executor import Executor, Source
from dfonnx.runtime.merging import total
from dfonnx.runtime.subject import Subject
from dfonnx.settings.shared import ModelSettings, Settings
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.tally import Tally
from dfonnx.tasks.task import Task

S = TypeVar("S", bound=ModelSettings, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Tallied:
    """The result of a job that has seen the clean images. `Study.run` takes the clean accuracy from it."""

    tally: Tally = total()


def tally(batch: Batch, clean: Predictions) -> Tally:
    return Tally.of(batch.model.task, clean, batch.labels)


@dataclass(frozen=True)
class Study(Generic[S]):
    """`opening.open_study` makes one, and `concluding.conclude` turns it into a result."""

    command: str
    settings: S
    shared: Settings  # the same, with the defaults of what the command does not take
    subject: Subject
    data: Dataset
    names: list[str]  # of the classes, if they are known
    labels: Labels | None
    space: Space
    executor: Executor
    recorder: Recorder

    @property
    def task(self) -> Task:
        return self.subject.task

    def sources(self, layers: Sequence[Layer] = (), data: Dataset | None = None) -> dict[str, Source]:
        """The model with these layers' maps exposed, or else untouched."""
        return {MODEL: Source(self.subject.exposing(layers), self.data if data is None else data)}

    def watching(self, layers: Sequence[Layer], data: Dataset | None = None) -> dict[str, Source]:
        """The model's true answers, and these maps. Exposing them changes a quantized model, which then runs twice."""
        graph = self.subject.graph
        if layers and graph and (graph.quantized or graph.placement.provider):
            return self.sources((), data) | {MAPS: self.sources(layers, data)[MODEL]}
        return self.sources(layers, data)

    def run(self, job: Job[R], sources: Mapping[str, Source], indices: np.ndarray | None = None, **options: Any) -> R:
        """Run a job over the study's own data, with each input's label."""
        labels = label_rows(self.labels, EVERY if indices is None else indices)
        result = self.executor.run(job, sources, indices, labels=labels, **options)
        if isinstance(result, Tallied):
            self.recorder.count(result.tally)
        return result

    def warn(self, warning: str) -> None:
        self.recorder.warnings.append(warning)

    def name_of(self, answer: Answer) -> str:
        return self.task.name(answer, self.names)

    def protect(self, inputs: Iterable[Path], names: Sequence[str] = ()) -> None:
        protect(self.settings, inputs, names)


def protect(settings: ModelSettings, inputs: Iterable[Path], names: Sequence[str] = ()) -> None:
    """Refuse now a run folder that could not be written later."""
    if settings.out:
        classes = [settings.classes] if isinstance(settings.classes, Path) else []
        runs.check_folder(Path(settings.out), [runs.RESULT, runs.REPORT, *names], [*inputs, *classes])
