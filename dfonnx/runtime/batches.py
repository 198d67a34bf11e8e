"""A batch of work: some inputs and a job, which a thread or a cluster's worker carries out alike."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from dfonnx.data.dataset import Part
from dfonnx.data.images.decode import decode
from dfonnx.data.images.fitting import Frame
from dfonnx.data.labels.matching import Labels
from dfonnx.geometry import Fitted
from dfonnx.runtime.engine import Engine, Observation, View
from dfonnx.runtime.runners.providers import Place
from dfonnx.runtime.variants import Variant
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task

R = TypeVar("R")
Rows = slice | np.ndarray
EVERY = slice(None)
# The usual names of a job's models.
MODEL, BASELINE, MAPS = "model", "baseline", "maps"


@dataclass(frozen=True)
class BatchModel:
    """A model, and the batch's images at its input size."""

    engine: Engine
    images: Fitted

    @property
    def task(self) -> Task:
        return self.engine.program.task

    @property
    def pixels(self) -> np.ndarray:
        return self.images.pixels

    @property
    def digests(self) -> np.ndarray:
        """A number for each image, which only its copies share."""
        return np.array([zlib.crc32(each) << 32 | zlib.adler32(each) for each in map(bytes, self.pixels)], "u8")

    def observe(self, views: Sequence[View] = (None,), rows: Rows = EVERY, **options: Any) -> Observation:
        """The views hold only the chosen `rows`."""
        return self.engine.observe(self.images[rows], views, **options)

    def predict(self, view: View = None, rows: Rows = EVERY) -> Predictions:
        return self.observe([view], rows).predictions[0]


@dataclass(frozen=True)
class Batch:
    """What a job sees: the inputs that could be read. Every array has a row for each."""

    indices: np.ndarray
    models: Mapping[str, BatchModel]
    labels: Labels | None
    given: Mapping[str, np.ndarray]
    names: list[str] | None = None  # of the classes, if the batch's mistakes will be shown

    @property
    def model(self) -> BatchModel:
        return self.models[MODEL]

    @property
    def baseline(self) -> BatchModel | None:
        return self.models.get(BASELINE)

    def observe_clean(self, *, keep_maps: bool = False) -> tuple[Predictions, Observation]:
        """The model's own answers, and the watched maps. One run gives both, unless another variant watches."""
        seen = self.watched.observe(keep_maps=keep_maps)
        return seen.predictions[0] if self.watched is self.model else self.model.predict(), seen

    @property
    def watched(self) -> BatchModel:
        """The model with its maps exposed, which is often the model itself."""
        return self.models.get(MAPS, self.model)


Job = Callable[[Batch], R]


@dataclass(frozen=True)
class Request(Generic[R]):
    job: Job[R]
    indices: np.ndarray
    parts: Mapping[str, tuple[Part, Frame]]  # each model's images before they are decoded
    labels: Labels | None
    given: Mapping[str, np.ndarray]
    names: list[str] | None = None


@dataclass(frozen=True)
class Reply(Generic[R]):
    result: R | None  # None if no image could be read
    count: int
    problems: Mapping[str, dict[int, str]]  # for each model, by index
    counts: Mapping[str, tuple[int, int]]  # for each model: its passes, and those that gave NaN or infinity
    places: set[Place]
    batch: int  # the most images that a model could take at once


def carry_out(request: Request[R], variants: Mapping[str, Variant]) -> Reply[R]:
    engines = {name: variant.engine() for name, variant in variants.items()}
    # A GPU may round a pixel differently, and models that are compared must see the same mutants.
    on_host = not all(engine.can_render for engine in engines.values())
    for engine in engines.values():
        engine.renders_on_host = on_host
    distinct = {(id(part), frame): part for part, frame in request.parts.values()}
    done = {key: decode(part, key[1]) for key, part in distinct.items()}
    decoded = {name: done[id(part), frame] for name, (part, frame) in request.parts.items()}
    lost = sorted({position for _, problems in decoded.values() for position in problems})
    kept = np.delete(np.arange(len(request.indices)), lost) if lost else EVERY
    batch = Batch(
        request.indices[kept],
        {name: BatchModel(engines[name], images[kept]) for name, (images, _) in decoded.items()},
        label_rows(request.labels, kept),
        {name: rows[kept] for name, rows in request.given.items()},
        request.names,
    )
    result = request.job(batch) if len(batch.indices) else None
    problems = {
        name: {int(request.indices[position]): reason for position, reason in reasons.items()}
        for name, (_, reasons) in decoded.items()
    }
    counts = {name: engine.take_counts() for name, engine in engines.items()}
    places = {engine.place for engine in engines.values()}
    capacity = max(engine.maps.capacity for engine in engines.values())
    return Reply(result, len(batch.indices), problems, counts, places, capacity)


def label_rows(labels: Labels | None, rows: Rows) -> Labels | None:
    if labels is None:
        return None
    return Labels(labels.values[rows], labels.known[rows], None if labels.audit is None else labels.audit[rows])
