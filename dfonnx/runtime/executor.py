"""The pipeline: cutting the inputs into batches, handing them to workers, and merging the results in index order."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels import Labels
from dfonnx.errors import DataError, SettingsError, install_hint
from dfonnx.runtime import devices
from dfonnx.runtime.batches import Job, R, Reply, Request, label_rows
from dfonnx.runtime.merging import Merger
from dfonnx.runtime.program import Program
from dfonnx.runtime.variants import Variant
from dfonnx.runtime.workers import CallingThread, Threads, Workers
from dfonnx.settings.shared import ModelSettings

# Bounds on what one worker is given at a time.
MOST_BYTES = 512 << 20  # of feature maps made, not kept: about half a second's work
FEWEST_BYTES = 32 << 20  # under this, handing work over costs more than evening out the workers gains
MOST_INPUTS = 4096
MOST_STATISTICS = 600_000  # maps times passes: each keeps three numbers until the job ends
MOST_OUTPUTS = 2_000_000  # output values times passes, which are kept until the job ends too
DEFAULT_MEMORY = 8 << 30
GPU_THREADS = 4  # enough to decode while the GPU works


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Source:
    """A model, and the images that it is fed."""

    variant: Variant
    data: Dataset


class Executor:
    """It runs jobs, and counts what they cost and what they could not read."""

    def __init__(self, settings: ModelSettings, scheduler: str | None = None, strict: bool = False) -> None:
        self.settings, self.scheduler, self.strict = settings, scheduler, strict
        self.passes = self.batch = self.threads = 0
        self.non_finite: Counter[str | None] = Counter()  # passes that gave NaN or infinity, by the subject's key
        self.places: set[tuple[str, str]] = set()
        self.deadline = math.inf  # on the monotonic clock; past it, a run raises OutOfTime
        self.on_gpu = not (scheduler or settings.provider) and devices.choose_device(settings.device) == "cuda"
        self.on_gpu |= not scheduler and (settings.provider or "").lower().startswith("cuda")
        self._workers: Workers | None = _connect(scheduler) if scheduler else None
        self._bounded: dict[tuple[Variant, int], Variant] = {}
        self._skipped: defaultdict[Dataset, dict[int, str]] = defaultdict(dict)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def skipped(self, data: Dataset) -> dict[int, str]:
        """Why each unreadable image was, once it has been tried."""
        return self._skipped.get(data, {})

    def run(
        self,
        job: Job[R],
        sources: Mapping[str, Source],
        indices: np.ndarray | None = None,
        *,
        step: str = "",
        passes: int = 1,
        labels: Labels | None = None,
        given: Mapping[str, np.ndarray] | None = None,
        keeps_maps: bool = False,
        counted: bool = True,
    ) -> R:
        """The job's merged results, over those of the inputs that can be read.

        `labels` and `given` have a row for each index. `passes` is about how many forward passes the job spends on
        one. `keeps_maps` says that it holds a copy of a batch's maps, which counts against --max-memory. A probe
        that is no part of the analysis is not `counted`.
        """
        workers = self._workers_for([source.variant for source in sources.values()])
        # An engine has two buffers of maps. A job that keeps maps needs a third, and room to work on it.
        sources = self._within_memory(sources, workers.count * (4 if keeps_maps else 2))
        first = next(iter(sources.values())).data
        indices = np.arange(len(first)) if indices is None else indices
        whole = Request(job, indices, {}, labels, given or {})
        merger = Merger(len(indices))
        for reply, done in self._stream(whole, sources, workers, passes):
            self._note(reply, sources, counted)
            if reply.count:
                merger.add(reply.result, reply.count)
            if step and self.settings.progress:
                self.settings.progress(step, done, len(indices))
        if not merger.rows:
            data = next((source.data for source in sources.values() if self.skipped(source.data)), first)
            example = next((f": {data.id(index)}: {reason}" for index, reason in self.skipped(data).items()), "")
            raise DataError(f"No image of {data.name} can be read{example}. Check the files.")
        result: R = merger.result()
        return result

    def _stream(
        self, whole: Request[R], sources: Mapping[str, Source], workers: Workers, passes: int
    ) -> Iterator[tuple[Reply[R], int]]:
        """Each reply in index order, and how many inputs are done with it."""
        variants = {name: source.variant for name, source in sources.items()}
        sizes = self._sizes(list(sources.values()), len(whole.indices), workers.count, passes)
        pending: deque[tuple[Callable[[], Reply[R]], int]] = deque()
        start = 0
        while pending or start < len(whole.indices):
            while start < len(whole.indices) and len(pending) < 3 * workers.count:
                part = slice(start, start := start + next(sizes))
                pending.append((workers.submit(_cut(whole, sources, part), variants), start))
            wait, done = pending.popleft()
            yield wait(), done
            if pending and time.monotonic() > self.deadline:
                raise OutOfTime

    def _sizes(self, sources: Sequence[Source], count: int, workers: int, passes: int) -> Iterator[int]:
        programs = [source.variant.program for source in sources]
        batch = self.batch = max(program.capacity(self.on_gpu) for program in programs)
        cost = passes * sum(program.weight for program in programs)
        maps = sum(tap.shape[0] for program in programs for tap in program.taps)
        outputs = sum(output.size for program in programs for output in program.task.outputs)
        most = min(MOST_INPUTS, MOST_BYTES // cost, MOST_STATISTICS // (passes * maps or 1))
        most = max(batch, min(most, MOST_OUTPUTS // (passes * outputs or 1)) // batch * batch)
        most = min(most, max(-(-count // workers), programs[0].step or 1))
        while count:
            most = min(most, *(source.data.most_at_once or most for source in sources))  # it falls as images are seen
            # The parts shrink towards the end, so that the workers finish together.
            share = -(-count // (2 * workers * batch)) * batch
            yield (size := min(most, max(share, FEWEST_BYTES // cost), count))
            count -= size

    def _workers_for(self, variants: Sequence[Variant]) -> Workers:
        workers: Workers = CallingThread()
        if self.scheduler or all(variant.runner.any_thread for variant in variants):
            self._workers = self._workers or Threads(self._thread_count([variant.program for variant in variants]))
            workers = self._workers
        self.threads = max(self.threads, workers.count)
        return workers

    def _within_memory(self, sources: Mapping[str, Source], copies: int) -> Mapping[str, Source]:
        """At a batch size at which all models' buffers, on all threads, fit --max-memory together."""
        if not self.settings.max_memory or self.scheduler:
            return sources
        variants = dict.fromkeys(source.variant for source in sources.values())
        batch = max(1, int(self.settings.max_memory) // (copies * sum(each.program.weight for each in variants)))
        # Buffers live as long as their variant, so dropping the last step's frees them.
        self._bounded = {(each, batch): self._bounded.get((each, batch)) or _narrowed(each, batch) for each in variants}
        return {name: replace(source, variant=self._bounded[source.variant, batch]) for name, source in sources.items()}

    def _note(self, reply: Reply[R], sources: Mapping[str, Source], counted: bool) -> None:
        self.places |= reply.places
        for name, source in sources.items():
            if counted:
                self.passes += reply.counts[name][0]
                self.non_finite[source.variant.program.subject] += reply.counts[name][1]
            for index, reason in reply.problems[name].items():
                if self.strict:
                    where = f"{source.data.id(index)} in {source.data.name}"
                    raise DataError(f"{where}: {reason}. Remove it, or drop --strict.")
                self._skipped[source.data][index] = reason

    def _thread_count(self, programs: Sequence[Program]) -> int:
        cores = devices.usable_cores()
        wanted = self.settings.threads or (min(cores, GPU_THREADS) if self.on_gpu else cores)
        each = sum(2 * program.weight * program.capacity(self.on_gpu) for program in programs)
        if self.settings.max_memory and each > int(self.settings.max_memory) * len(programs):
            raise SettingsError(
                f"--max-memory is too small: one thread's buffers take {-(-each >> 20)}MB. Raise it, "
                "or set a smaller --size."
            )
        return max(1, min(wanted, int(self.settings.max_memory or DEFAULT_MEMORY) // each))


def _cut(whole: Request[R], sources: Mapping[str, Source], part: slice) -> Request[R]:
    indices = whole.indices[part]
    taken = {data: data.take(indices) for data in dict.fromkeys(source.data for source in sources.values())}
    parts = {name: (taken[source.data], source.variant.program.feed.frame) for name, source in sources.items()}
    given = {name: rows[part] for name, rows in whole.given.items()}
    return Request(whole.job, indices, parts, label_rows(whole.labels, part), given)


def _narrowed(variant: Variant, batch: int) -> Variant:
    """For at most `batch` images, unless the model fixes their number."""
    program = variant.program
    most = program.step or batch
    return variant.with_program(batch=min(program.batch, most), gpu_batch=min(program.gpu_batch, most))


def _connect(address: str) -> Workers:
    try:
        from dfonnx.runtime.cluster import Cluster
    except ImportError:
        raise SettingsError(f"--scheduler needs Dask distributed. {install_hint('cluster')}") from None
    return Cluster(address)
