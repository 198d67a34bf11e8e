"""--limit and --sample: keeping some of a data set's inputs."""

from dataclasses import replace

import numpy as np

from dfonnx.data.dataset import Dataset, Files, RawLabels
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.tables.cells import as_number

_NO_LABEL = -1


def cut(dataset: Dataset, limit: int | None, sample: int | None, seed: int) -> Dataset:
    """The first `limit` inputs, and of those `sample` at random."""
    first = min(limit or len(dataset), len(dataset))
    count, labels = min(sample or first, first), dataset.labels
    if count == len(dataset):
        return dataset
    groups = np.full(len(dataset), _NO_LABEL) if labels is None or isinstance(labels, Annotations) else _groups(labels)
    kept = np.arange(count) if count == first else _draw(groups[:first], count, seed)
    return replace(keep(dataset, kept), uncut=dataset)


def keep(dataset: Dataset, kept: np.ndarray) -> Dataset:
    """The inputs at these sorted indices."""
    images, labels, are_first = dataset.images, dataset.labels, kept[-1] == len(kept) - 1
    if are_first:
        images = images[: len(kept)]  # a slice leaves a mapped array on the disk
    else:
        images = Files((images[index] for index in kept), dataset.scale) if isinstance(images, list) else images[kept]
    if isinstance(labels, list):
        labels = [labels[index] for index in kept]
    elif labels is not None:
        labels = labels.take(kept) if isinstance(labels, Annotations) else labels[kept]
    return replace(
        dataset,
        images=images,
        labels=labels,
        ids=dataset.ids and [dataset.ids[index] for index in kept],
        rows=dataset.rows[kept] if dataset.rows is not None else None if are_first else kept,
        columns={title: [cells[index] for index in kept] for title, cells in dataset.columns.items()},
        audit=None if dataset.audit is None else dataset.audit[kept],
    )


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
