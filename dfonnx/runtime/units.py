"""A unit of work: some inputs and a job, which a thread or a cluster's worker carries out alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.data.dataset import Images
from dfonnx.data.decode import Frame, decode
from dfonnx.runtime.engine import Engine, Station


@dataclass(frozen=True)
class Total:
    """A job's result that is combined over units. A plain array has a row for each input, and is joined."""

    value: np.ndarray
    combine: np.ufunc = np.add


@dataclass(frozen=True)
class Unit:
    """What a job sees: the inputs that could be read, with an engine and their pixels for each lane."""

    indices: np.ndarray
    engines: list[Engine]
    images: list[np.ndarray]
    given: Mapping[str, np.ndarray]

    @property
    def engine(self) -> Engine:
        return self.engines[0]

    @property
    def pixels(self) -> np.ndarray:
        return self.images[0]


Record = dict[str, Any]
Job = Callable[[Unit], Record]


@dataclass(frozen=True)
class Order:
    job: Job
    indices: np.ndarray
    shards: list[tuple[Images, Frame]]
    given: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Delivery:
    record: Record
    problems: list[dict[int, str]]  # for each lane, by index
    passes: int
    non_finite: list[int]  # for each lane, how many of its outputs held NaN or infinity
    places: set[tuple[str, str]]  # where inference ran, and where the kernels did


def carry_out(order: Order, stations: Sequence[Station]) -> Delivery:
    engines = [station.engine() for station in stations]
    distinct = {(id(images), frame): images for images, frame in order.shards}
    done = {key: decode(images, key[1]) for key, images in distinct.items()}
    decoded = [done[id(images), frame] for images, frame in order.shards]
    lost = sorted({position for _, problems in decoded for position in problems})
    kept = np.delete(np.arange(len(order.indices)), lost) if lost else slice(None)
    given = {name: rows[kept] for name, rows in order.given.items()}
    unit = Unit(order.indices[kept], engines, [pixels[kept] for pixels, _ in decoded], given)
    before = sum(engine.passes for engine in set(engines))
    record = order.job(unit) | {"index": unit.indices} if len(unit.indices) else {}
    return Delivery(
        record,
        [{int(order.indices[position]): reason for position, reason in problems.items()} for _, problems in decoded],
        sum(engine.passes for engine in set(engines)) - before,
        [engine.take_non_finite() for engine in engines],
        {(engine.device, engine.backend.memory) for engine in engines},
    )
