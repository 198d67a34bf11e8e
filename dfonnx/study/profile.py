"""What a model does on known data, measured once and only as far as it is asked for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.errors import SettingsError
from dfonnx.graph.finders.finder import Layer
from dfonnx.options.shared import KnownSettings
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.merging import total
from dfonnx.study.neighbours import observe_features
from dfonnx.study.probabilities import Probabilities, condense
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks.abilities import Labelled
from dfonnx.tasks.classes.classifier import probabilities
from dfonnx.tasks.predictions import Predictions
from dfonnx_kernels.statistics import MEAN

S = TypeVar("S", bound=KnownSettings, covariant=True)


@dataclass(frozen=True)
class Traces(Tallied):
    """Inputs as the model sees them. An array that the task or the caller has no use for has no column."""

    index: np.ndarray
    finite: np.ndarray
    answers: np.ndarray
    errors: np.ndarray | None  # each input's mistakes, where there are labels. No ranking may read them
    probabilities: Probabilities
    features: np.ndarray

    @property
    def groups(self) -> np.ndarray:
        return self.probabilities.predicted


@dataclass(frozen=True)
class Extremes:
    """Each unit's lowest and highest value."""

    low: np.ndarray = total(np.minimum)
    high: np.ndarray = total(np.maximum)


class Profile(Generic[S]):
    def __init__(self, study: Study[S]) -> None:
        self.study, self.settings = study, study.settings

    @property
    def layers(self) -> list[Layer]:
        return self.study.subject.require_layers("coverage")

    @cached_property
    def reference(self) -> Dataset:
        if (data := self.study.reference) is None:
            raise SettingsError(
                f"{self.settings.reference} is a drift profile, and this needs the reference's images. Give those to "
                "--reference."
            )
        if data.files and self.study.data.files and data.files[-1].resolve() == self.study.data.files[-1].resolve():
            self.study.warn("--reference is the data itself. It should be other, known images.")
        return data

    @cached_property
    def extremes(self) -> Extremes:
        """On the reference."""
        return self.study.executor.run(_extremes, self.study.sources(self.layers, self.reference), step="Profiling")

    @cached_property
    def known(self) -> Traces:
        return self.trace(self.reference)

    @cached_property
    def tested(self) -> Traces:
        return self.trace(self.study.data)

    def trace(self, data: Dataset, *, features: bool = True) -> Traces:
        study = self.study
        sources = study.watching(study.subject.feature_layers if features else (), data)
        run = study.run if data is study.data else study.executor.run
        return run(_trace, sources, step="Running the model")


def traces_of(batch: Batch, clean: Predictions, features: np.ndarray | None = None) -> Traces:
    task, nothing = batch.model.task, np.zeros((len(clean), 0), np.float32)
    return Traces(
        batch.indices,
        clean.finite,
        nothing if task.bulky else task.answers(clean),
        task.errors(clean, batch.labels.values) if batch.labels and isinstance(task, Labelled) else None,
        condense(probabilities(task, clean)),
        nothing if features is None else features,
        tally=tally(batch, clean),
    )


def _trace(batch: Batch) -> Traces:
    return traces_of(batch, *observe_features(batch))


def _extremes(batch: Batch) -> Extremes:
    means = batch.model.observe().statistics[0, :, MEAN]
    usable = np.isfinite(means)
    return Extremes(means.min(axis=0, initial=np.inf, where=usable), means.max(axis=0, initial=-np.inf, where=usable))
