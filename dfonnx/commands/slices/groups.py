"""The groups that the user knows, such as cameras, and what a model won and lost in each."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
import scipy

from dfonnx.commands.slices.result import Change, Group
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, suggest
from dfonnx.measures.table import MEASURES
from dfonnx.measures.tally import metric_of
from dfonnx.options.shared import Settings
from dfonnx.study.outcomes import Outcomes, members
from dfonnx.study.study import Study
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.misfit import class_title

FOLDER, NONE = "folder", "(none)"
MOST_GROUPS = 1000
FEWEST_OF_A_CLASS = 5
CHANGED = 0.25  # of an image's measure, from which it counts as won or lost


def groupings(data: Dataset) -> dict[str, Sequence[str]]:
    """The table's further columns, and the images' folders less the one that is their class."""
    if not (data.ids and any("/" in each for each in data.ids)):
        return dict(data.columns)
    paths = [PurePosixPath(each).parent.parts for each in data.ids]
    bare = ["/".join(part for part in parts if part not in data.folders) for parts in paths]
    return {FOLDER: bare if any(bare) else ["/".join(parts) for parts in paths], **data.columns}


def group_names(study: Study[Settings]) -> np.ndarray | None:
    """Each input's, under --group-by. Names that differ only in case or spacing are one."""
    if not (title := getattr(study.settings, "group_by", None)):
        return None
    data, known = study.data, groupings(study.data)
    cells = known.get(title) or next((known[each] for each in known if _folded(each) == _folded(title)), None)
    if cells is None:
        remedy = suggest(title, known) if known else "Add it to the label table, or put each group in a folder."
        raise DataError(f"--group-by: {data.label_source or data.name} has no '{title}' to group by. {remedy}")
    if not study.labels:
        raise DataError(f"--group-by needs labels, and {data.name} has none that fit. Add --labels FILE.")
    spellings: dict[str, str] = {}
    names = np.array([spellings.setdefault(_folded(cell), cell) or NONE for cell in cells], object)
    if len(spellings) > MOST_GROUPS:
        raise DataError(f"--group-by: '{title}' has {len(spellings):,} different values. Name a column with a few.")
    return names


def group_rows(study: Study[Settings], seen: Outcomes) -> dict[str, np.ndarray]:
    """Which labelled rows each group has."""
    if (names := group_names(study)) is None or not study.labels:
        return {}
    names, known = names[seen.index], study.labels.counted[seen.index]
    return {name: known & (names == name) for name in sorted(set(names[known]))}


def scarce_classes(study: Study[Settings]) -> list[str]:
    """The classes that training on this data would make a classifier forget, with no held-out image to show it.

    A small fair sample of many classes has none, since its held-out images are of the other classes.
    """
    if not (study.labels and isinstance(task := study.task, Classifier) and task.exclusive):
        return []
    truth, classes = study.labels.values[study.labels.known], task.class_count
    counts = np.array([task.says(truth, at).sum() for at in range(classes)])
    scarce = np.flatnonzero(counts < FEWEST_OF_A_CLASS)
    absent, few = classes * scipy.special.pdtr([0, FEWEST_OF_A_CLASS - 1], len(truth) / classes)  # by chance
    is_fair = len(scarce) <= 2 * few + 0.01 * classes and np.count_nonzero(counts) >= 0.7 * (classes - absent)
    return [] if is_fair else [class_title(at, study.names) for at in scarce.tolist()]


def measure_groups(study: Study[Settings], seen: Outcomes) -> list[Group]:
    groups, leading = [], study.task.leading
    for name, rows in group_rows(study, seen).items():
        metric = metric_of(study.task)
        estimate = metric.estimate(seen.candidate.measured[leading][0][rows], seen.digests[rows])
        value, ends = (estimate.rate.value, [estimate.rate.low, estimate.rate.high]) if estimate else (None, None)
        before = metric.compute(seen.baseline.measured[leading][0][rows]) if seen.baseline else None
        groups.append(Group(name, int(rows.sum()), value, ends, before))
    sign = 1 if MEASURES[leading].higher_is_better else -1
    return sorted(groups, key=lambda each: np.inf if each.value is None else sign * each.value)


def measure_changes(study: Study[Settings], seen: Outcomes) -> list[Change]:
    if not (study.labels and seen.baseline) or seen.candidate.worth is None:
        return []
    classes = {class_title(at, study.names).removeprefix("class "): rows for at, rows in members(study, seen).items()}
    changes = [*_changes(seen, "group", group_rows(study, seen)), *_changes(seen, "class", classes)]
    return sorted(changes, key=lambda each: each.won - each.lost)


def _changes(seen: Outcomes, kind: str, parts: Mapping[str, np.ndarray]) -> Iterator[Change]:
    before, after = seen.of(baseline=True).worth, seen.candidate.worth
    assert before is not None and after is not None
    for name, rows in parts.items():
        old, new = before[rows], after[rows]
        won, lost = int((new - old >= CHANGED).sum()), int((old - new >= CHANGED).sum())
        yield Change(kind, name, len(old), won, lost, float(old.mean()), float(new.mean()))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
