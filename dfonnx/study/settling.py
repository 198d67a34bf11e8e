"""Finding the preprocessing that nothing declares, by racing the usual recipes on labelled images."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, ModelError, SettingsError
from dfonnx.feeding import race, usual
from dfonnx.feeding.recipe import FIT, NUMBERS, ORDER, SIZE, VERIFIED, Recipe
from dfonnx.feeding.usual import unknown_preprocessing
from dfonnx.measures.table import title_of
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.subject import Subject
from dfonnx.study.label_readings import Reading, confusions, spread_order
from dfonnx.study.study import Study, Tried
from dfonnx.study.trials import Entrant, Track
from dfonnx.tasks.abilities import distinct
from dfonnx.tasks.misfit import fitting_order

Redescribe = Callable[[Recipe], Subject]  # the model again, under this recipe where nothing else says
# In standard errors, the lead by which a classifier's fit wins. Little makes one likelier than another beforehand.
EVEN = 1.0
MOST_REORDERED = 50  # classes


def open_parts(subject: Subject, data: Dataset) -> set[str]:
    """Those that could change what the model sees of this data."""
    feed = subject.feed
    parts = set(feed.unknown)
    if len(usual.scalings(feed)) > 1 and not feed.preprocess:
        parts.add(ORDER)
    if not feed.recipe.source_of(FIT) and (SIZE in parts or data.shape[:2] != feed.frame.shape[:2]):
        parts.add(FIT)
    return parts


def find_recipe(
    study: Study[ModelSettings],
    subject: Subject,
    redescribe: Redescribe,
    data: Dataset,
    readings: Sequence[Reading],
    parts: Collection[str],
) -> Recipe:
    """What the labels show of these open `parts`, which is nothing where they cannot tell any recipes apart.

    Raises where they could, and no usual recipe fits them.
    """
    labels = readings[0].labels
    order = spread_order(study, data, labels)
    if len(order) < 2 or len(distinct(study.task, labels.values[order])) == 1:
        return Recipe()
    track = Track(study, data, order, [each.labels for each in readings])
    winner = _race(track, subject, redescribe, parts)
    is_verified = track.verifies(winner)
    if not is_verified and subject.feed.unknown and (reordered := _reordered(track, readings[0])):
        track = reordered
        winner = _race(track, subject, redescribe, parts)
        is_verified = track.verifies(winner)
    if not is_verified:
        if not subject.feed.unknown or all(each.is_inert for each in track.entrants):
            return Recipe()
        raise unknown_preprocessing(subject.name, subject.feed, _no_fit(track, winner), study.settings)
    if NUMBERS in parts and (why := _doubt(track, winner)):
        raise unknown_preprocessing(subject.name, subject.feed, why, study.settings)
    others = sorted((each for each in track.entrants if each is not winner), key=lambda each: -each.tried)
    study.recorder.tried = [Tried(each.name, each.subject.feed, track.score(each)) for each in (winner, *others)]
    recipe = winner.subject.feed.recipe
    return Recipe.of({name: recipe.values[name] for name, each in recipe.sources.items() if each == VERIFIED}, VERIFIED)


def _race(track: Track, subject: Subject, redescribe: Redescribe, parts: Collection[str]) -> Entrant:
    """One part after another: the normalisation, which matters most, then the size, and then the fit."""
    sized, size_name = subject, ""
    own = track.source_sizes(subject)
    if SIZE in parts:
        first = min(own) if len(own) == 1 and max(min(own)) <= max(usual.SCENE_SIDES) else subject.feed.frame.shape[:2]
        sizes = dict(_at_sizes(redescribe, usual.sizes(first, subject.task.draws)))
        start = next(iter(sizes.values()))
        found = _best_scaling(track, start, parts).subject.feed.recipe.only(NUMBERS, ORDER)
        entrants = [Entrant(name, each.under(found)) for name, each in sizes.items()]
        size_name = track.best(entrants).name
        sized = sizes[size_name]
    winner = _best_scaling(track, sized, parts)
    winner.name += f", {size_name}" * bool(size_name)
    if FIT not in parts or own == {sized.feed.frame.shape[:2]}:
        return winner
    task = subject.task
    choices = usual.fits(sized.feed.frame.shape, task.usual_fit) if task.may_crop else usual.scene_fits(task.usual_fit)
    # With the default fit, the winner has run already.
    entrants = [
        replace(winner, name=each.name, subject=each.subject) if each.subject.feed.frame == sized.feed.frame else each
        for each in _entrants(winner.subject, choices, f"{winner.name}, ")
    ]
    track.entrants.remove(winner)
    return track.best(entrants) if task.draws else track.best(entrants, EVEN)


def _best_scaling(track: Track, subject: Subject, parts: Collection[str]) -> Entrant:
    is_open = NUMBERS in parts or ORDER in parts
    choices = usual.scalings(subject.feed) if is_open else {"as given": {}}
    winner = track.best(_entrants(subject, usual.likeliest_first(choices, subject.feed, subject.task.draws)))
    return track.best([winner, *_entrants(subject, usual.variants(subject.feed, winner.name))])


def _entrants(subject: Subject, choices: usual.Choices, prefix: str = "") -> list[Entrant]:
    return [Entrant(prefix + name, subject.under(Recipe.of(options, VERIFIED))) for name, options in choices.items()]


def _at_sizes(redescribe: Redescribe, sizes: usual.Choices) -> list[tuple[str, Subject]]:
    """The model at each of these sizes at which it runs."""
    found = []
    for name, options in sizes.items():
        with suppress(ModelError, SettingsError):
            found.append((name, redescribe(Recipe.of(options, VERIFIED))))
    return found


def _reordered(track: Track, reading: Reading) -> Track | None:
    """With the labels in the order that some recipe's answers fit. In a wrong order, the right recipe does worst."""
    study, labels = track.study, reading.labels
    if not study.task.exclusive or study.task.class_count > MOST_REORDERED:
        return None
    for entrant in (each for each in track.entrants if not each.is_inert):
        with suppress(DataError, ModelError):
            (pairs,) = confusions(study, entrant.subject, track.data, [reading])
            enough = len(pairs) >= race.FIRST * len(np.unique(pairs[:, 0])) // 2
            if enough and (order := fitting_order(pairs, study.task.class_count)) is not None:
                return Track(study, track.data, track.order, [replace(labels, values=order[labels.values])])
    return None


def _doubt(track: Track, winner: Entrant) -> str:
    """Why the best usual normalisation may still not be the model's own."""
    subject, name = winner.subject, track.data.name
    darkest, brightest = track.levels(subject)
    if usual.restores_contrast(subject.feed, darkest, brightest):
        return (
            f"the labels of {name} cannot show it: the images hold only the levels {darkest} to {brightest}, and the "
            f"recipe that does best ({winner.name}) may merely restore their contrast"
        )
    for title, options in usual.neighbours(subject.feed).items():
        feed = replace(subject.feed, recipe=subject.feed.recipe.without(NUMBERS))
        rival = Entrant(title, replace(subject, feed=feed).under(Recipe.of(options, VERIFIED)))
        if race.betters(rival, winner, track.merits, len(track.order), race.FAR):
            return (
                f"on {name} it does clearly better with {title} than under the best usual recipe ({winner.name}). So "
                "its own recipe is an unusual one, or the images are unlike those that it was trained on"
            )
    return ""


def _no_fit(track: Track, best: Entrant) -> str:
    title = title_of(best.subject.task.leading)
    return (
        f"under no usual preprocessing do its answers clearly follow the labels of {track.data.name} (at best "
        f"{track.score(best):.0%} {title}, on {len(track.order[: best.tried]):,} images). The model may be broken, or "
        "the labels may be too few or not its own"
    )
