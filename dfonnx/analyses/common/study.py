"""What every analysis starts from: inputs that never change, an executor to run jobs on them, and a recorder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dfonnx.analyses.common.models import Models
from dfonnx.analyses.common.recorder import Recorder
from dfonnx.analyses.common.targets import protect
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels import Labels
from dfonnx.data.sampling import keep
from dfonnx.feeding.recipe import SIZE, Recipe
from dfonnx.graph.layers import Layer
from dfonnx.mutations import keyed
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
    models: Models
    baseline: Subject | None
    reference: Dataset | None  # unless there is none, or it is a profile

    @property
    def task(self) -> Task:
        return self.subject.task

    @property
    def subjects(self) -> list[Subject]:
        return [self.subject, *filter(None, [self.baseline])]

    @property
    def doubt(self) -> str:
        """Why an answer that the task calls changed may not be one, and the remedy. Labels that fit settle a task."""
        return " ".join(filter(None, ["" if self.labels else self.subject.doubt, self.task.unset()]))

    def under(self, recipe: Recipe) -> Self:
        """With this recipe for the parts of the preprocessing that are still open."""
        models = self.models.under(recipe)
        subject, baseline = self.subject.under(recipe), self.baseline and self.baseline.under(recipe)
        # What a model gave on made-up images holds for any fit, but not for other values or another size.
        pairs = zip(self.subjects, filter(None, (subject, baseline)), strict=True)
        if recipe.source_of(SIZE) or any(not old.feed.gives_the_same(new.feed) for old, new in pairs):
            subject, baseline = models.described()
        return replace(self, models=models, subject=subject, baseline=baseline)

    def on_rows(self, rows: np.ndarray) -> Self:
        """With only these inputs, which must be sorted."""
        data = replace(self.data)
        keep(data, rows)
        return replace(self, data=data, labels=label_rows(self.labels, rows))

    def sampled(self, count: int) -> Self:
        """For a trial on a few inputs, of which the result keeps nothing."""
        rows = keyed.sample(self.shared.seed, "trial", np.arange(len(self.data)), count)
        return replace(self.on_rows(rows), recorder=Recorder())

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
        self.recorder.inputs += inputs
        protect(self.settings, self.recorder.inputs, names)
