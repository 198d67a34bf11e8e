"""Running both models on a few images, and the baseline again with noise, to compare all that they give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import OutputNoise
from dfonnx.runtime.batches import BASELINE, MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.variants import Variant
from dfonnx.study import pairing
from dfonnx.study.outputs.fields import SAME, Fields
from dfonnx.study.study import Study
from dfonnx.tasks import tensor
from dfonnx.tasks.abilities import Matching
from dfonnx.tasks.clues import Output
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task

NOISE = 2.0  # grey levels, which is less than a camera's
FEWEST, USUAL, MOST = 8, 32, 256  # images
SHARE = 0.25  # of large data, so that a fault on a few of its images shows
MOST_VALUES = 8 << 20  # that are kept of one model's outputs on all of them
STRAY = 0.02  # the share of rows or integers that may differ by a near tie


@dataclass(frozen=True)
class Mismatch:
    """The share of an output's rows or integers that have no equal: in the candidate, and under noise."""

    share: float
    under_noise: float
    count: int

    @property
    def is_slight(self) -> bool:
        return self.share <= max(self.under_noise, STRAY, 1 / max(self.count, FEWEST))


@dataclass(frozen=True, eq=False)
class Compared:
    """One output of the candidate against its partner."""

    output: Output
    views: Sequence[Fields] = ()  # one for each axis along which its fields may lie. Integers have none
    mismatch: Mismatch | None = None
    titles: Sequence[str] = ()  # of the fields, where rows were matched first

    @cached_property
    def worst(self) -> Fields | None:
        return max(self.views, key=lambda each: each.ratios.max(), default=None)

    @property
    def ratio(self) -> float | None:
        return float(self.worst.ratios.max()) if self.worst else None

    @property
    def is_same(self) -> bool:
        return (self.ratio or 0) <= SAME and (self.mismatch is None or self.mismatch.is_slight)

    def title(self, fields: Fields, number: int) -> str:
        return self.titles[number] if self.titles else f"field {number}" if len(fields.ratios) > 1 else "all"


@dataclass(frozen=True)
class Comparison:
    outputs: Sequence[Compared]
    is_complete: bool  # it covers all that the task reads

    @property
    def is_same(self) -> bool:
        """Whether the candidate gives the baseline's outputs on these images."""
        return self.is_complete and all(each.is_same for each in self.outputs)

    @property
    def ratio(self) -> float | None:
        return max((each.ratio for each in self.outputs if each.ratio is not None), default=None)

    def table(self) -> list[OutputNoise]:
        return [
            OutputNoise(
                each.output.name,
                each.title(each.worst, int(each.worst.ratios.argmax())) if each.worst else "all",
                each.ratio,
            )
            for each in self.outputs
        ]


@dataclass(frozen=True)
class _Seen:
    candidate: Predictions
    baseline: Predictions
    noisy: Predictions


def raw_task(task: Task) -> Task:
    return tensor.Raw.of(task.outputs)


def shared_sample(study: Study[ModelSettings]) -> np.ndarray:
    """The inputs whose outputs the clean pass should keep. None unless the task reads all that is compared."""
    if not study.baseline:
        return np.zeros(0, int)
    pairs = pairing.paired_outputs(study.subject, study.baseline)
    is_read = pairs == list(zip(study.task.outputs, study.baseline.task.outputs, strict=False))
    is_whole = len(pairs) == len(study.task.outputs) == len(study.baseline.task.outputs)
    return _sample(study, pairs) if is_read and is_whole and not _needs_matching(study, pairs) else np.zeros(0, int)


def _sample(study: Study[ModelSettings], pairs: Sequence[tuple[Output, Output]]) -> np.ndarray:
    values = sum(min(own.size, tensor.MOST_VALUES) for own, _ in pairs)
    wanted = min(max(round(SHARE * len(study.data)), USUAL), MOST)
    count = min(max(MOST_VALUES // max(values, 1), FEWEST), wanted)
    return keyed.sample(study.shared.seed, "outputs", np.arange(len(study.data)), count)


def _needs_matching(study: Study[ModelSettings], pairs: Sequence[tuple[Output, Output]]) -> bool:
    task, baseline = study.task, study.baseline
    assert baseline
    lines_up = set(task.outputs) <= {own for own, _ in pairs} and (
        not isinstance(task, Matching) or task.lines_up(baseline.task)
    )
    return task.draws and not (lines_up and study.subject.feed.frame == baseline.feed.frame)


def compare_outputs(study: Study[ModelSettings], raw: Mapping[int, tuple[Any, Any]] | None = None) -> Comparison:
    """`raw` is what the clean pass kept. Like the health checks' probes, further passes are not counted."""
    subject, baseline, task = study.subject, study.baseline, study.task
    assert baseline
    pairs, outputs = pairing.paired_outputs(subject, baseline), list[Compared]()
    sample = _sample(study, pairs)

    def run(mine: Variant, theirs: Variant) -> _Seen:
        sources = {MODEL: Source(mine, study.data), BASELINE: Source(theirs, study.data)}
        return study.executor.run(_observe, sources, sample, passes=3, counted=False)

    if _needs_matching(study, pairs):
        pairs = [pair for pair in pairs if pair[0] not in task.outputs]
        outputs += _matched(study, run(subject.untouched, baseline.untouched))
    covered = {own for own, _ in pairs} | (set(task.outputs) if outputs else set())
    if pairs:
        mine, theirs = zip(*pairs, strict=True)
        if raw:
            source = Source(baseline.untouched.with_program(task=raw_task(baseline.task), subject=None), study.data)
            noisy = study.executor.run(_under_noise, {MODEL: source}, np.array(sorted(raw)), counted=False).rows
            new, old = zip(*(raw[index] for index in sorted(raw)), strict=True)
        else:
            seen = run(subject.giving(tensor.Raw.of(mine)), baseline.giving(tensor.Raw.of(theirs)))
            old, new, noisy = tuple(seen.baseline.rows), tuple(seen.candidate.rows), seen.noisy.rows
        for number, own in enumerate(mine):
            columns = ([row[number] for row in each] for each in (old, new, noisy))
            outputs.append(_compared(own, theirs[number], *columns))
    return Comparison(outputs, set(task.outputs) <= covered)


def _observe(batch: Batch) -> _Seen:
    assert batch.baseline
    noisy = _noisy(batch.baseline.pixels, batch.indices)
    return _Seen(batch.model.predict(), *batch.baseline.observe([None, noisy]).predictions)


def _under_noise(batch: Batch) -> Predictions:
    return batch.model.predict(_noisy(batch.model.pixels, batch.indices))


def _noisy(pixels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    noise = np.stack([np.random.default_rng(index).normal(0, NOISE, pixels.shape[1:]) for index in indices])
    return np.asarray(np.clip(np.rint(pixels + noise), 0, 255), np.uint8)


def _compared(
    own: Output, other: Output, old: Sequence[np.ndarray], new: Sequence[np.ndarray], noisy: Sequence[np.ndarray]
) -> Compared:
    if own.ragged:
        return _ragged(own, old, new, noisy)
    before, after, shaken = (np.stack(each) for each in (old, new, noisy))
    if before.shape != after.shape:  # code that reads one by its axes would misread the other
        return Compared(own, mismatch=Mismatch(1.0, 0.0, before.size))
    if not (own.floating or other.floating):
        return Compared(own, mismatch=Mismatch((after != before).mean(), (shaken != before).mean(), before.size))
    before, after, shaken = (each.astype(np.float32) for each in (before, after, shaken))
    with np.errstate(invalid="ignore"):
        arrays = before, after, shaken - before
    return Compared(
        own, [Fields.of(*view) for view in zip(*(tensor.by_field(each, own) for each in arrays), strict=True)]
    )


def _ragged(
    output: Output, old: Sequence[np.ndarray], new: Sequence[np.ndarray], noisy: Sequence[np.ndarray]
) -> Compared:
    """Row by row, on the images for which both have as many."""

    def lined_up(others: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
        pairs = [np.stack(pair) for pair in zip(old, others, strict=True) if len(pair[0]) == len(pair[1])]
        return np.concatenate([np.zeros((2, 0, output.size)), *pairs], axis=1), len(old) - len(pairs)

    return _from_rows(output, lined_up(new), lined_up(noisy), len(old))


def _matched(study: Study[ModelSettings], seen: _Seen) -> Iterator[Compared]:
    """Where the outputs are sorted, or laid out differently in the two models, by what the task finds in them."""
    assert study.baseline
    mine, theirs = study.task, study.baseline.task
    if isinstance(mine, Matching) and isinstance(theirs, Matching):
        own, noisy = mine.matched(seen.candidate, seen.baseline), theirs.matched(seen.noisy, seen.baseline)
        rows = (own.values, own.unmatched), (noisy.values, noisy.unmatched)
        yield _from_rows(mine.outputs[0], *rows, own.values.shape[1] + own.unmatched, own.titles)


def _from_rows(
    output: Output, own: tuple[np.ndarray, int], noisy: tuple[np.ndarray, int], count: int, titles: Sequence[str] = ()
) -> Compared:
    """Each pair holds the values as [baseline or other, row, field], and how many of `count` have no partner."""
    (before, after), (calm, shaken) = (each[0][:, :, None].astype(np.float32) for each in (own, noisy))
    views = [Fields.of(before, after, shaken - calm)] if len(before) and len(calm) else []
    return Compared(output, views, Mismatch(own[1] / max(count, 1), noisy[1] / max(count, 1), count), titles)
