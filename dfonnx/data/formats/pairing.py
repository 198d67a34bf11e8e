"""Finding the image that each annotation belongs to, and reporting what has no partner."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from dfonnx.data.formats.beside import MASK_ENDING, stem_of
from dfonnx.data.formats.draft import Draft
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.tables.names import match_files, plain
from dfonnx.errors import DataError, some


def count_partners(dataset: Draft, files: Sequence[str]) -> int:
    """Roughly how many of these files are named after an image."""
    return len(named_after(_ids(dataset), files))


def named_after(ids: Iterable[str], files: Sequence[str]) -> list[str]:
    """The files that have the stem of one of these images, whatever their folders."""
    stems = set(map(_folded_stem, ids))
    return [file for file in files if (name := _folded_stem(file)) in stems or MASK_ENDING.sub("", name) in stems]


def pair_by_name(dataset: Draft, source: Path, names: Sequence[str]) -> list[int | None]:
    """For each image, its place in `names`. Names with no image are added to `dataset.missing`."""
    return _by_image(dataset, source, names, match_images(dataset, source, names))


def match_images(dataset: Draft, source: Path, names: Sequence[str]) -> list[int | None]:
    """Each name's image. The copy of an array's row is named after its number."""
    return match_files(_ids(dataset), names if dataset.ids else [stem_of(name) for name in names], source)


def pair_by_stem(dataset: Draft, folder: Path, files: Sequence[str], *, endings: bool = False) -> list[Path | None]:
    """For each image, its file in `folder`. With `endings`, a_mask.png also belongs to a.jpg."""
    # One suffix on both sides, so that no dot inside a stem is taken for the start of one.
    stems = [f"{stem_of(id)}.*" for id in _ids(dataset)]
    known = {PurePosixPath(id).stem for id in _ids(dataset)}
    keys = []
    for stem in map(stem_of, files):
        has_ending = endings and PurePosixPath(stem).name not in known
        keys.append(f"{MASK_ENDING.sub('', stem) if has_ending else stem}.*")
    matches = match_files(stems, keys, folder)
    counts = Counter(stems)
    for file, index in zip(files, matches, strict=True):
        if index is not None and counts[stems[index]] > 1:
            twins = [dataset.id(at) for at, stem in enumerate(stems) if stem == stems[index]]
            raise DataError(f"{folder / file} could belong to any of {some(twins)}. Give each image its own name.")
    return [None if at is None else folder / files[at] for at in _by_image(dataset, folder, files, matches)]


def set_labels(dataset: Draft, source: Path, annotations: Annotations) -> None:
    dataset.set_labels(annotations, source)
    if dataset.audit is not None:  # a selection is meant to leave most images out
        return
    kinds = [labels for labels in (annotations.objects, annotations.masks) if labels is not None]
    if bare := [dataset.id(index) for index in range(len(dataset)) if all(each[index] is None for each in kinds)]:
        dataset.warn(
            f"{source} has no {annotations.kind} for {len(bare):,} images, which are unlabelled: {some(bare)}."
        )


def report_missing(dataset: Draft, source: Path, names: Sequence[str]) -> None:
    if names:
        dataset.missing = list(dict.fromkeys([*dataset.missing, *names]))
        dataset.warn(f"{source}: {len(names):,} entries have no image: {some(names)}.")


def _folded_stem(file: str) -> str:
    return PurePosixPath(plain(file)).stem.casefold()


def _ids(dataset: Draft) -> list[str]:
    return [dataset.id(index) for index in range(len(dataset))]


def _by_image(dataset: Draft, source: Path, names: Sequence[str], matches: list[int | None]) -> list[int | None]:
    places: dict[int, int] = {}
    for place, index in enumerate(matches):
        if index is not None and places.setdefault(index, place) != place:
            raise DataError(
                f"{source} annotates {dataset.id(index)} twice, as {names[places[index]]} and {names[place]}. "
                "Keep one, or give the labels of one split."
            )
    if not places:
        raise DataError(
            f"Nothing in {source} matches an image of {dataset.name}: it has {some(names, 2)}, and the images are "
            f"named like {dataset.id(0)}. Check that they belong together."
        )
    report_missing(dataset, source, [name for name, index in zip(names, matches, strict=True) if index is None])
    return [places.get(index) for index in range(len(dataset))]


def digest(rows: Sequence[Any]) -> str:
    """Of one image's exported answers. The letter keeps a spreadsheet from taking it for a number."""
    return "h" + hashlib.sha256(repr(rows).encode()).hexdigest()[:12]


def uncorrected(source: Path, way_out: str) -> DataError:
    return DataError(
        f"{source} holds the model's own answers, as select exported them, and they cannot judge it. "
        f"Correct them first. If a person has checked them and all are right, {way_out}."
    )


def are_scored(scores: Sequence[Any]) -> bool:
    """Whether these are the scores of predictions. Some public data sets give their labels a score of 0 or 1."""
    return None not in scores and any(score not in (0, 1) for score in scores)


def check_unscored(source: Path, scores: Sequence[Any]) -> None:
    """`scores` has one for each label, or None."""
    if are_scored(scores):
        raise DataError(
            f"Every label in {source} has a score, so these are a model's predictions. Give labels that a person made. "
            "If a person has checked these, remove the scores. To judge one model by another, use --baseline."
        )
