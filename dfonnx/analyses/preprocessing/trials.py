"""Scoring recipes: all of them on a few images, and then the best on many."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.analyses.common.opening import read_labels
from dfonnx.analyses.common.study import Study, Tallied, tally
from dfonnx.analyses.preprocessing.recipes import Recipe, recipes
from dfonnx.data.labels import Labels, text_order_doubt
from dfonnx.errors import DataError, ModelError
from dfonnx.mutations import keyed
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.settings.commands import InitSettings

# How many recipes go into each round, and on how many images.
ROUNDS = ((None, 100), (6, 2000))
# A detector or segmenter is slower, and one image says more. Its first round tries a single fit.
SPATIAL_FIRST, SPATIAL_KEPT = 12, 3
SPATIAL_ROUNDS = ((None, 40), (4, 300))


@dataclass(frozen=True)
class Reading:
    """One way to turn the labels into outputs."""

    labels: Labels | None
    offset: int
    classes: list[str]  # where it needs the model's classes listed
    names: list[str]


@dataclass(frozen=True)
class Tried:
    recipe: Recipe
    reading: Reading
    score: float


def readings_of(study: Study[InitSettings]) -> list[Reading]:
    """The labels may need an offset or an order that is not known yet. The plainest come first, and win a tie."""
    data, offset, readings, errors = study.data, study.settings.label_offset, [], []
    others = list(study.task.label_readings(data, study.names)) if data.labels is not None else []
    for shift, classes in [(0, []), *(each for each in others if not (offset and each[0]))]:
        # What is wrong with another reading is no news.
        own = replace(data, warnings=[]) if shift or classes else data
        try:
            labels, names = read_labels(
                replace(study, names=classes or study.names), own, -offset if classes else shift
            )
        except DataError as error:
            errors.append(error)
            continue
        if labels:
            readings.append(Reading(labels, 0 if classes else offset + shift, classes, names))
        if classes and (doubt := text_order_doubt(data, len(classes))):  # this command settles it
            data.warnings = [warning for warning in data.warnings if not warning.startswith(doubt)]
    if errors and not readings:
        raise errors[0]
    return readings


def try_all(study: Study[InitSettings], readings: Sequence[Reading]) -> list[Tried]:
    """The best first. Without labels they are scored by the model's own assurance, if its task has one."""
    labels = readings[0].labels
    sample = keyed.shuffled(
        study.settings.seed, "init", np.flatnonzero(labels.known) if labels else np.arange(len(study.data))
    )
    entrants, rounds = list(recipes(study)), SPATIAL_ROUNDS if study.task.draws else ROUNDS
    ranked: list[Tried] = []
    if study.task.draws:
        ranked = _round(
            study, [each for each in entrants if each.fit == entrants[0].fit], readings, sample[:SPATIAL_FIRST]
        )
        kept = {each.recipe.numbers for each in ranked[:SPATIAL_KEPT]}
        entrants, ranked = [each for each in entrants if each.numbers in kept], ranked[SPATIAL_KEPT:]
    ranked = _round(study, entrants, readings, sample[: rounds[0][1]]) + ranked
    (most, images), seen = rounds[1], rounds[0][1]
    if len(sample) > seen:
        finalists = [each.recipe for each in ranked[:most]]
        ranked[:most] = _round(study, [each for each in entrants if each in finalists], readings, sample[:images])
    best = ranked[0]
    replace(study, labels=best.reading.labels).run(_tally, _sources(study, best.recipe), np.sort(sample[:images]))
    return ranked


def _round(
    study: Study[InitSettings], entrants: Sequence[Recipe], readings: Sequence[Reading], sample: np.ndarray
) -> list[Tried]:
    return sorted((_try(study, recipe, readings, sample) for recipe in entrants), key=lambda each: -each.score)


def _try(study: Study[InitSettings], recipe: Recipe, readings: Sequence[Reading], sample: np.ndarray) -> Tried:
    given = {str(number): each.labels.values[sample] for number, each in enumerate(readings) if each.labels}
    try:
        rows = study.executor.run(_measure, _sources(study, recipe), sample, given=given, step="Trying recipes")
    except ModelError:  # fed so wrongly, its outputs make no sense to the task
        return Tried(recipe, readings[0], 0.0)
    metric = next(iter(study.task.metrics.values()))
    scores = [(metric.compute(each) or 0.0) if given else float(each.mean()) for each in rows]
    return Tried(recipe, readings[int(np.argmax(scores))], max(scores))


def _sources(study: Study[InitSettings], recipe: Recipe) -> dict[str, Source]:
    return {MODEL: Source(study.subject.untouched.with_program(feed=recipe.feed), study.data)}


def _measure(batch: Batch) -> list[np.ndarray]:
    """The leading metric's rows under each reading of the labels."""
    task, clean = batch.model.task, batch.model.predict()
    metric = next(iter(task.metrics.values()))
    return [metric.update(clean, labels) for labels in batch.given.values()] or [task.assurance(clean)]


def _tally(batch: Batch) -> Tallied:
    return Tallied(tally=tally(batch, batch.model.predict()))
