"""--limit and --sample: keeping some of a data set's inputs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dfonnx.data.annotations import Annotations
from dfonnx.data.cells import as_number
from dfonnx.data.dataset import Dataset, Files, RawLabels

_NO_LABEL = -1


def cut(dataset: Dataset, limit: int | None, sample: int | None, seed: int) -> None:
    """Keep the first `limit` inputs, and of those `sample` at random. `dataset` is changed."""
    first = min(limit or len(dataset), len(dataset))
    count = min(sample or first, first)
    if count == len(dataset):
        return
    if dataset.labels is None or isinstance(dataset.labels, Annotations):
        groups = np.full(len(dataset), _NO_LABEL)
    else:
        groups = _groups(dataset.labels)
    dataset.uncut_labels = max(dataset.uncut_labels, int(groups.max()) + 1)
    dataset.uncut = replace(dataset)
    keep(dataset, np.arange(count) if count == first else _draw(groups[:first], count, seed))


def keep(dataset: Dataset, kept: np.ndarray) -> None:
    """Keep the inputs at these sorted indices. `dataset` is changed."""
    are_first = kept[-1] == len(kept) - 1
    if dataset.rows is not None:
        dataset.rows = dataset.rows[kept]
    elif not are_first:
        dataset.rows = kept
    if are_first:
        dataset.images = dataset.images[: len(kept)]  # a slice leaves a mapped array on the disk
    elif isinstance(dataset.images, list):
        dataset.images = Files((dataset.images[index] for index in kept), dataset.scale)
    else:
        dataset.images = dataset.images[kept]
    dataset.ids = dataset.ids and [dataset.ids[index] for index in kept]
    dataset.audit = None if dataset.audit is None else dataset.audit[kept]
    if isinstance(dataset.labels, np.ndarray):
        dataset.labels = dataset.labels[kept]
    elif isinstance(dataset.labels, Annotations):
        dataset.labels = dataset.labels.take(kept)
    elif dataset.labels is not None:
        dataset.labels = [dataset.labels[index] for index in kept]


def count_labels(labels: RawLabels) -> int:
    return int(_groups(labels).max(initial=_NO_LABEL)) + 1


def _groups(labels: RawLabels) -> np.ndarray:
    """A number from 0 for each different label."""
    if isinstance(labels, np.ndarray):
        rows = labels.reshape(len(labels), -1)
        known = ~np.isnan(rows).any(axis=1)
        groups = np.full(len(rows), _NO_LABEL)
        groups[known] = np.unique(rows[known], axis=0, return_inverse=True)[1].ravel()
        return groups
    numbers: dict[float | str, int] = {}
    group_of: dict[str | None, int] = {None: _NO_LABEL}
    for text in dict.fromkeys(labels):
        if text is not None:
            value = as_number(text)  # 3 and 3.0 are one label
            group_of[text] = numbers.setdefault(text if value is None else value, len(numbers))
    return np.array([group_of[text] for text in labels], int)


def _draw(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Sorted indices. Each group keeps its share, because equal shares would change the accuracy of uneven data."""
    random = np.random.default_rng(seed)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = random.permutation(len(groups))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    group = groups[order]
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[group]
    # Each group's members stand at even steps between 0 and 1, so any cut takes the same share of every group.
    turn = (rank + random.random(len(sizes))[group]) / sizes[group]
    if len(sizes) <= count:
        turn[rank == 0] -= 1  # there is room for every class, however rare
    return np.sort(order[np.argsort(turn)[:count]])
