"""The pipeline: cutting the inputs into batches, handing them to workers, and merging the results in index order."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, SettingsError, install_hint
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime import devices
from dfonnx.runtime.batches import Job, R, Reply, Request, label_rows
from dfonnx.runtime.gpu.sizes import Gpu, batch_sizes
from dfonnx.runtime.merging import Merger
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.providers import Place, Placement
from dfonnx.runtime.variants import Variant
from dfonnx.runtime.workers import CallingThread, Threads, Workers

# Bounds on what one worker is given at a time.
MOST_BYTES = 512 << 20  # of feature maps made, not kept: about half a second's work
FEWEST_BYTES = 32 << 20  # under this, handing work over costs more than evening out the workers gains
MOST_INPUTS = 4096
MOST_STATISTICS = 600_000  # maps times passes: each keeps three numbers until the job ends
MOST_OUTPUTS = 2_000_000  # output values times passes, which are kept until the job ends too
DEFAULT_MEMORY = 8 << 30
# For a GPU the bound is the host's memory. A few batches let a thread prepare one while the GPU runs another.
GPU_BATCHES, GPU_HOST_BYTES = 4, 256 << 20
FEEDING_THREADS = 16  # more would mostly keep the interpreter's lock from the feeder
UNFED_THREADS = 4  # without a feeder, each takes its own memory on the GPU


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Source:
    """A model, and the images that it is fed."""

    variant: Variant
    data: Dataset


@dataclass(frozen=True)
class _Cut:
    """How many inputs a worker is given at a time."""

    batch: int
    most: int
    fewest: int


class Executor:
    """It runs jobs, and counts what they cost and what they could not read."""

    def __init__(self, settings: ModelSettings, scheduler: str | None = None, strict: bool = False) -> None:
        self.settings, self.scheduler, self.strict = settings, scheduler, strict
        self.passes = self.batch = self.threads = 0
        self.non_finite: Counter[str | None] = Counter()  # passes that gave NaN or infinity, by the subject's key
        self.places: set[Place] = set()
        self.deadline = math.inf  # on the monotonic clock; past it, a run raises OutOfTime
        if not (scheduler or settings.provider):
            Placement.of(settings).device()  # it refuses a GPU that is not there, before any work is done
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
        names: list[str] | None = None,
        serial: bool = False,
    ) -> R:
        """The job's merged results, over those of the inputs that can be read.

        `labels` and `given` have a row for each index. `passes` is about how many forward passes the job spends on
        one. `keeps_maps` says that it holds a copy of a batch's maps, which counts against --max-memory. A probe
        that is no part of the analysis is not `counted`. `names` are the classes', if the mistakes will be shown. A
        `serial` job takes one thread, and so one thread's memory.
        """
        if time.monotonic() > self.deadline:
            raise OutOfTime
        variants = [source.variant for source in sources.values()]
        workers = CallingThread() if serial and not self.scheduler else self._workers_for(variants)
        gpu, threads = _smallest_gpu(variants, workers), workers.count
        # An engine has two buffers of maps, and a feeder's serve all threads. A job that keeps maps needs a third, and
        # room to work on it.
        sources = self._within_memory(sources, 2 * (1 if gpu and gpu.fed else threads) + 2 * threads * keeps_maps)
        first = next(iter(sources.values())).data
        indices = np.arange(len(first)) if indices is None else indices
        whole = Request(job, indices, {}, labels, given or {}, names)
        merger = Merger(len(indices))
        programs = [source.variant.program for source in sources.values()]
        if gpu:
            cut = self._gpu_cut(programs, gpu, len(indices), threads, passes, keeps_maps)
        else:
            cut = _cpu_cut(programs, len(indices), threads, passes)
        sizes = _sizes(list(sources.values()), len(indices), threads, cut)
        for reply, done in self._stream(whole, sources, workers, sizes):
            self._note(reply, sources, counted)
            # Replies come in index order, so the last may be from before memory ran out.
            self.batch = min(self.batch, reply.batch) if merger.rows else reply.batch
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
        self, whole: Request[R], sources: Mapping[str, Source], workers: Workers, sizes: Iterator[int]
    ) -> Iterator[tuple[Reply[R], int]]:
        """Each reply in index order, and how many inputs are done with it."""
        variants = {name: source.variant for name, source in sources.items()}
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

    def _gpu_cut(
        self, programs: Sequence[Program], gpu: Gpu, count: int, workers: int, passes: int, keeps_maps: bool
    ) -> _Cut:
        """Whole batches, so that few are padded. A small job is shared out in middle ones, to be decoded sooner."""
        batch, middle, _ = max(batch_sizes(program, gpu.largest_batch(program)) for program in programs)
        allowed = min(GPU_HOST_BYTES, int(self.settings.max_memory or DEFAULT_MEMORY) // (2 * workers))
        held = sum(_host_bytes(program, passes, keeps_maps) for program in programs)
        share = -(-count // (workers * middle)) * middle
        most = max(min(GPU_BATCHES * batch, share, allowed // held), programs[0].step or 1)
        whole = next(size for size in (batch, middle, 1) if size <= most)
        return _Cut(batch, most // whole * whole, 0)

    def _workers_for(self, variants: Sequence[Variant]) -> Workers:
        workers: Workers = CallingThread()
        if self.scheduler or all(variant.runner.any_thread for variant in variants):
            self._workers = self._workers or Threads(self._thread_count(variants))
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

    def _thread_count(self, variants: Sequence[Variant]) -> int:
        cores, programs = devices.usable_cores(), [variant.program for variant in variants]
        gpu = _smallest_gpu(variants, CallingThread())
        if gpu:
            cores = min(cores, FEEDING_THREADS if gpu.fed else UNFED_THREADS)
        wanted = self.settings.threads or cores
        each = sum(2 * program.weight * (gpu.largest_batch(program) if gpu else program.batch) for program in programs)
        if self.settings.max_memory and each > int(self.settings.max_memory) * len(programs):
            raise SettingsError(
                f"--max-memory is too small: one thread's buffers take {-(-each >> 20)}MB. Raise it, "
                "or set a smaller --size."
            )
        if gpu and gpu.fed:  # its threads have no buffers of their own
            return wanted
        # A huge output is there several times over while it is read.
        each += sum(8 * output.size for program in programs for output in program.task.outputs if output.is_huge)
        return max(1, min(wanted, int(self.settings.max_memory or DEFAULT_MEMORY) // each))


def _smallest_gpu(variants: Sequence[Variant], workers: Workers) -> Gpu | None:
    """None if any model or any worker is on a CPU. That would take minutes over a GPU's share, and hold up the rest."""
    numbers = {variant.runner.gpu for variant in variants}
    gpus = [None] if None in numbers else [gpu for number in numbers for gpu in workers.gpus(number or 0)]
    return min(filter(None, gpus), key=lambda gpu: gpu.room, default=None) if all(gpus) else None


def _cpu_cut(programs: Sequence[Program], count: int, workers: int, passes: int) -> _Cut:
    batch = max(program.batch for program in programs)
    cost = passes * sum(program.weight for program in programs)
    maps = sum(tap.shape[0] for program in programs for tap in program.taps)
    outputs = sum(output.size for program in programs for output in program.task.outputs)
    most = min(MOST_INPUTS, MOST_BYTES // cost, MOST_STATISTICS // (passes * maps or 1))
    most = max(batch, min(most, MOST_OUTPUTS // (passes * outputs or 1)) // batch * batch)
    return _Cut(batch, min(most, max(-(-count // workers), programs[0].step or 1)), FEWEST_BYTES // cost)


def _host_bytes(program: Program, passes: int, keeps_maps: bool) -> int:
    """What a job holds for each input: every pass's pixels, statistics and outputs, and any maps with room to work."""
    values = sum(3 * tap.shape[0] for tap in program.taps) + sum(output.size for output in program.task.outputs)
    maps = 2 * keeps_maps * sum(tap.size for tap in program.taps)
    return passes * (math.prod(program.feed.frame.shape) + 4 * values) + 4 * maps


def _sizes(sources: Sequence[Source], count: int, workers: int, cut: _Cut) -> Iterator[int]:
    most = cut.most
    while count:
        most = min(most, *(source.data.most_at_once or most for source in sources))  # it falls as images are seen
        # The parts shrink towards the end, so that the workers finish together.
        share = -(-count // (2 * workers * cut.batch)) * cut.batch
        yield (size := min(most, max(share, cut.fewest), count))
        count -= size


def _cut(whole: Request[R], sources: Mapping[str, Source], part: slice) -> Request[R]:
    indices = whole.indices[part]
    taken = {data: data.take(indices) for data in dict.fromkeys(source.data for source in sources.values())}
    parts = {name: (taken[source.data], source.variant.program.feed.frame) for name, source in sources.items()}
    given = {name: rows[part] for name, rows in whole.given.items()}
    return Request(whole.job, indices, parts, label_rows(whole.labels, part), given, whole.names)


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
