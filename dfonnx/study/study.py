"""What every analysis starts from: inputs that never change, an executor to run jobs on them, and a recorder."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels
from dfonnx.data.sampling import keep
from dfonnx.feeding.feed import Feed
from dfonnx.feeding.recipe import SIZE, Recipe
from dfonnx.graph.copies import is_retrained
from dfonnx.graph.editor import Editor
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.flow import Flow
from dfonnx.graph.weight_share import coverage_warnings
from dfonnx.measures.tally import Tally
from dfonnx.mutations import keyed
from dfonnx.mutations.space import Space
from dfonnx.notes import Note, Weight
from dfonnx.options.shared import ModelSettings, Settings
from dfonnx.runs.result import Answer
from dfonnx.runtime.batches import EVERY, MAPS, MODEL, Batch, Job, R, label_rows
from dfonnx.runtime.executor import Executor, Source
from dfonnx.runtime.merging import total
from dfonnx.runtime.subject import Subject
from dfonnx.study.models import Models
from dfonnx.study.protecting import protect
from dfonnx.study.slips import confusion_of, slips_of
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task
from dfonnx.tasks.tolerant import unset_tolerance

S = TypeVar("S", bound=ModelSettings, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Tallied:
    """The result of a job that has seen the clean images. `Study.run` takes the clean accuracy from it."""

    tally: Tally = total()


def tally(batch: Batch, clean: Predictions, baseline: Predictions | None = None) -> Tally:
    counted = Tally.of(batch.model.task, clean, batch.labels)
    return replace(counted, confusion=confusion_of(batch, clean, baseline), slips=slips_of(batch, clean, baseline))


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
        return " ".join(filter(None, ["" if self.labels else self.subject.doubt, unset_tolerance(self.task)]))

    @cached_property
    def is_retrained(self) -> bool:
        """The model has weights of its own, so its differences from the baseline are no damage to look for."""
        mine, theirs = self.subject.graph, self.baseline and self.baseline.graph
        return bool(
            mine and theirs and not (mine.is_rounded or theirs.is_rounded) and is_retrained(mine.model, theirs.model)
        )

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
        return replace(self, data=keep(self.data, rows), labels=label_rows(self.labels, rows))

    def sampled(self, count: int) -> Self:
        """For a trial on a few inputs, of which the result keeps nothing."""
        rows = keyed.sample(self.shared.seed, "trial", np.arange(len(self.data)), count)
        return replace(self.on_rows(rows), recorder=Recorder(is_trial=True))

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
        count = len(self.data if indices is None else indices)
        is_shown = self.settings.out and not self.recorder.is_trial and count > self.recorder.tally.inputs
        result = self.executor.run(
            job, sources, indices, labels=labels, names=self.names if is_shown else None, **options
        )
        if isinstance(result, Tallied):
            self.recorder.count(result.tally)
        return result

    def warn(self, warning: str) -> None:
        self.recorder.notes.append(Note("warning", warning))

    def narrow(self, caveat: str) -> None:
        """Say what a verdict does not cover."""
        self.recorder.notes.append(Note("caveat", caveat, weight=Weight.CAVEAT))

    def name_of(self, answer: Answer) -> str:
        return self.task.name(answer, self.names)

    def protect(self, inputs: Iterable[Path], names: Sequence[str] = ()) -> None:
        self.recorder.inputs += inputs
        protect(self.settings, self.recorder.inputs, names)


@dataclass(frozen=True)
class Tried:
    """A recipe that was raced."""

    name: str
    feed: Feed
    score: float  # the task's leading metric, on the images that it ran on


@dataclass
class Recorder:
    started: float = field(default_factory=time.perf_counter)
    notes: list[Note] = field(default_factory=list)
    resolved: dict[str, Any] = field(default_factory=dict)  # what the analysis chose for options that were left open
    attachments: dict[str, bytes] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)  # of the largest clean pass so far
    inputs: list[Path] = field(default_factory=list)  # the files that are read, which no output may replace
    data_path: Path | None = None  # unless the images are in memory
    tried: list[Tried] = field(default_factory=list)  # the winner first
    search_passes: int = 0  # spent on settling the preprocessing
    unmatched: list[str] = field(default_factory=list)  # the labels' class names that the model has no class for
    is_trial: bool = False  # nothing of it is kept
    other_data: list[Dataset] = field(default_factory=list)

    def attach(self, name: str, content: bytes) -> str:
        self.attachments[name] = content
        return name

    def said(self, weight: Weight) -> list[str]:
        return list(dict.fromkeys(note.words for note in self.notes if note.weight is weight))

    def count(self, tally: Tally) -> None:
        self.tally = max(self.tally, tally, key=lambda each: each.inputs)


def report_weights_outside_layers(study: Study[ModelSettings]) -> None:
    subject = study.subject
    if subject.graph and subject.all_layers:
        flow = Flow(Editor(subject.graph.flat), subject.feed.image.name)
        for warning in coverage_warnings(flow, {name for layer in subject.all_layers for name in layer.nodes}):
            study.warn(warning)
