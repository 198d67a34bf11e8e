"""Cutting the inputs into units, handing them to workers, and merging the results in index order."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.decode import Frame
from dfonnx.errors import DataError, SettingsError, install_hint
from dfonnx.runtime import devices
from dfonnx.runtime.engine import Station
from dfonnx.runtime.program import Program
from dfonnx.runtime.units import Delivery, Job, Order, Record, Total
from dfonnx.runtime.workers import Threads, Workers
from dfonnx.settings.shared import ModelSettings

UNIT_BYTES = 512 << 20  # of feature maps made, not kept: about half a second's work
SMALLEST_UNIT_BYTES = 32 << 20  # under this, handing a unit over costs more than evening out the workers gains
UNIT_INPUTS = 4096
UNIT_STATISTICS = 600_000  # maps times passes: each keeps three numbers until the unit ends
UNIT_OUTPUTS = 2_000_000  # output values times passes, which are kept until the unit ends too
DEFAULT_MEMORY = 8 << 30
GPU_THREADS = 4  # enough to decode while the GPU works


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Lane:
    """A model, and the images that it is fed."""

    station: Station
    data: Dataset
    fitted: bool = False  # they are at the input's size already

    @property
    def frame(self) -> Frame:
        frame = self.station.program.feed.frame
        return Frame(*frame.shape) if self.fitted else frame


class Pipeline:
    def __init__(self, settings: ModelSettings, scheduler: str | None = None, strict: bool = False) -> None:
        self.settings, self.scheduler, self.strict = settings, scheduler, strict
        self.passes = self.batch = 0
        self.non_finite: Counter[Station] = Counter()  # outputs that held NaN or infinity, in any pass
        self.deadline = math.inf  # on the monotonic clock; past it, a run raises OutOfTime
        self.places: set[tuple[str, str]] = set()
        self.on_gpu = not scheduler and devices.choose_device(settings.device) == "cuda"
        self._workers: Workers | None = _connect(scheduler) if scheduler else None
        self._bounded: dict[tuple[Station, int], Station] = {}

    @property
    def threads(self) -> int:
        return self._workers.count if self._workers else 0

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def run(
        self,
        job: Job,
        lanes: Sequence[Lane],
        indices: np.ndarray | None = None,
        *,
        step: str = "",
        passes: int = 1,
        given: Mapping[str, np.ndarray] | None = None,
        keeps_maps: bool = False,
    ) -> Record:
        """The job's results over these inputs, with `index` for those that could be read.

        `given` has a row for each index, and `passes` is about how many forward passes the job spends on one.
        `keeps_maps` says that the job holds a copy of each batch's maps, which counts against --max-memory.
        """
        self._workers = self._workers or Threads(self._thread_count([lane.station.program for lane in lanes]))
        # An engine has two buffers of maps. A job that keeps maps needs a third, and room to work on it.
        lanes = self._within_memory(lanes, copies=4 if keeps_maps else 2)
        indices = np.arange(len(lanes[0].data)) if indices is None else indices
        merged: Record = {}
        joined, filled = set(), 0
        for record in self._stream(job, lanes, indices, step, passes, given or {}):
            for name, value in record.items():
                if isinstance(value, Total):
                    merged[name] = value.combine(merged[name], value.value) if name in merged else value.value
                    continue
                if name not in joined:
                    joined.add(name)
                    merged[name] = np.empty((len(indices), *value.shape[1:]), value.dtype)
                merged[name][filled : filled + len(value)] = value
            filled += len(record.get("index", ()))
        if not filled:
            data = next((lane.data for lane in lanes if lane.data.skipped), lanes[0].data)
            first = next((f": {data.id(index)}: {reason}" for index, reason in data.skipped.items()), "")
            raise DataError(f"No image of {data.name} can be read{first}. Check the files.")
        return {name: value[:filled] if name in joined else value for name, value in merged.items()}

    def _stream(
        self,
        job: Job,
        lanes: Sequence[Lane],
        indices: np.ndarray,
        step: str,
        passes: int,
        given: Mapping[str, np.ndarray],
    ) -> Iterator[Record]:
        programs = [lane.station.program for lane in lanes]
        workers = self._workers
        assert workers is not None
        batch = self.batch = max(program.gpu_batch if self.on_gpu else program.batch for program in programs)
        cost = passes * sum(program.weight for program in programs)
        least, most = SMALLEST_UNIT_BYTES // cost, min(UNIT_INPUTS, UNIT_BYTES // cost)
        most = min(most, UNIT_STATISTICS // (passes * sum(tap.shape[0] for each in programs for tap in each.taps) or 1))
        outputs = sum(answer.size for program in programs for answer in program.answers)
        most = min(most, UNIT_OUTPUTS // (passes * outputs or 1))
        most = max(batch, most // batch * batch)
        pending: deque[tuple[Callable[[], Delivery], int]] = deque()
        start = 0
        while pending or start < len(indices):
            while start < len(indices) and len(pending) < 3 * workers.count:
                # Units shrink towards the end, so that the workers finish together.
                share = max(-(-(len(indices) - start) // (2 * workers.count * batch)) * batch, batch)
                size = min(most, max(share, least), max(-(-len(indices) // workers.count), programs[0].step or 1))
                part = slice(start, start := min(start + size, len(indices)))
                taken = {id(lane.data): lane.data.take(indices[part]) for lane in lanes}
                shards = [(taken[id(lane.data)], lane.frame) for lane in lanes]
                order = Order(job, indices[part], shards, {name: rows[part] for name, rows in given.items()})
                pending.append((workers.submit(order, [lane.station for lane in lanes]), start))
            wait, done = pending.popleft()
            yield self._receive(wait(), lanes)
            if step and self.settings.progress:
                self.settings.progress(step, done, len(indices))
            if pending and time.monotonic() > self.deadline:
                raise OutOfTime

    def _within_memory(self, lanes: Sequence[Lane], copies: int) -> Sequence[Lane]:
        """The lanes at a batch size at which all models' buffers, on all threads, fit --max-memory together."""
        if not self.settings.max_memory or self.scheduler:
            return lanes
        stations = dict.fromkeys(lane.station for lane in lanes)
        each_image = copies * self.threads * sum(station.program.weight for station in stations)
        batch = max(1, int(self.settings.max_memory) // each_image)
        # Buffers live as long as their station, so dropping the last step's stations frees them.
        self._bounded = {
            (station, batch): self._bounded.get((station, batch)) or _narrowed(station, batch) for station in stations
        }
        return [replace(lane, station=self._bounded[lane.station, batch]) for lane in lanes]

    def _receive(self, delivery: Delivery, lanes: Sequence[Lane]) -> Record:
        self.passes += delivery.passes
        self.places |= delivery.places
        originals = {twin: station for (station, _), twin in self._bounded.items()}
        for lane, count in zip(lanes, delivery.non_finite, strict=True):
            self.non_finite[originals.get(lane.station, lane.station)] += count
        for lane, problems in zip(lanes, delivery.problems, strict=True):
            lane.data.skipped |= problems
            for index, reason in problems.items() if self.strict else ():
                raise DataError(f"{lane.data.id(index)} in {lane.data.name}: {reason}. Remove it, or drop --strict.")
        return delivery.record

    def _thread_count(self, programs: Sequence[Program]) -> int:
        cores = devices.usable_cores()
        wanted = self.settings.threads or (min(cores, GPU_THREADS) if self.on_gpu else cores)
        each = sum(2 * program.weight * (program.gpu_batch if self.on_gpu else program.batch) for program in programs)
        if self.settings.max_memory and each > int(self.settings.max_memory) * len(programs):
            raise SettingsError(
                f"--max-memory is too small: one thread's buffers take {-(-each >> 20)}MB. Raise it, "
                "or set a smaller --size."
            )
        return max(1, min(wanted, int(self.settings.max_memory or DEFAULT_MEMORY) // each))


def _narrowed(station: Station, batch: int) -> Station:
    """The same session with buffers of its own, for at most `batch` images unless the model fixes their number."""
    program = station.program
    twin = station.fed_by(program.feed)
    if not program.step:
        twin.program = replace(program, batch=min(program.batch, batch), gpu_batch=min(program.gpu_batch, batch))
    return twin


def _connect(address: str) -> Workers:
    try:
        from dfonnx.runtime.cluster import Cluster
    except ImportError:
        raise SettingsError(f"--scheduler needs Dask distributed. {install_hint('cluster')}") from None
    return Cluster(address)
