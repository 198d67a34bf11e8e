"""The step in which two models' preprocessing differs at the highest cost, found by undoing each."""

from dataclasses import replace
from typing import Any

import numpy as np

from dfonnx.commands.compare.operators import EXPLAINS
from dfonnx.commands.compare.result import Origin
from dfonnx.errors import ModelError, SettingsError
from dfonnx.feeding.recipe import FILTER, FIT, GIVEN, NUMBERS, ORDER, PARTS, SIZE, Recipe
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.describing import describe
from dfonnx.runtime.subject import Subject
from dfonnx.study.snapshots import take_snapshot
from dfonnx.study.study import Study
from dfonnx.tasks.task import for_baseline

TITLES = {NUMBERS: "normalisation", ORDER: "channels' order", FIT: "fit", FILTER: "resize", SIZE: "size"}


def find_step(study: Study[ModelSettings], baseline: Subject, indices: np.ndarray) -> Origin | None:
    """None unless feeding the baseline as the candidate is fed gives most of their difference."""
    own, theirs = study.subject.feed.options, baseline.feed.options
    parts = [part for part, names in PARTS.items() if any(own.get(name) != theirs.get(name) for name in names)]
    if study.subject.feed.image.is_integer != baseline.feed.image.is_integer or study.subject.feed.preprocess:
        parts = [part for part in parts if part not in (NUMBERS, ORDER)]
    if not parts:
        return None
    wanted = take_snapshot(study, baseline, indices, counted=False).predictions

    def loss(undone: list[str]) -> float:
        options = own | {name: theirs.get(name) for part in undone for name in PARTS[part]}
        try:
            subject = _fed(study.subject, options)
        except (ModelError, SettingsError):  # the candidate may take one size only
            return np.inf
        found = take_snapshot(study, subject, indices, counted=False).predictions
        signal, noise = study.task.gaps(found, baseline.task, wanted)
        return float(np.nan_to_num(noise / np.maximum(signal, 1e-30), nan=1e6).sum())

    before, left = loss([]), loss(parts)
    if not left < (1 - EXPLAINS) * before:
        return None
    worst = max(parts, key=lambda part: loss([each for each in parts if each != part])) if len(parts) > 1 else parts[0]
    names = [name for name in PARTS[worst] if own.get(name) != theirs.get(name)]
    sides = [", ".join(f"{name} {_shown(each.get(name))}" for name in names) for each in (own, theirs)]
    words = (
        f"The cause is the preprocessing, and most of all the {TITLES[worst]}: the candidate has {sides[0]}, and the "
        f"baseline {sides[1]}. Feeding both alike removes {1 - left / before:.0%} of the difference."
    )
    return Origin("input", study.subject.feed.image.name, 0, None, words, 1 - left / before)


def _fed(subject: Subject, options: dict[str, Any]) -> Subject:
    if options["size"] != subject.feed.frame.shape[:2]:
        return describe(
            subject.require_graph("another size").model,
            replace(subject.settings, **options | for_baseline(subject.task)),
        )
    kept = {"preprocess": subject.feed.preprocess}
    return replace(subject, feed=replace(subject.feed, recipe=Recipe())).under(Recipe.of(options | kept, GIVEN))


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_shown, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
