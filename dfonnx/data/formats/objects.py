"""Anything with `__len__` and `__getitem__`, such as a PyTorch or Hugging Face data set. Few items are read here."""

from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.item_labels import Offer, class_names, lists_classes, offered_labels, raw_labels
from dfonnx.data.images.depth import find_scale
from dfonnx.data.images.items import Label
from dfonnx.data.images.reader import Items, Reader

SURVEYED = 12  # items that tell the scale, the size, and whether there are labels
SURVEYED_IF_BLANK = 64
READ_TWICE = 3
CONFIRMED_CLASSES = 32


def read_object(name: str, source: Any, limit: int | None, *, labelled: bool, bit_depth: int | None) -> Draft:
    """Only the first `limit` items are looked at. Without `labelled` all rows stay, for other labels to match."""
    total = len(source)
    count = min(limit or total, total)
    reader = Reader(name, source, labelled=labelled, bit_depth=bit_depth)
    dataset = Draft(name, Items(reader, range(count if labelled else total)))
    if not count:
        return dataset
    seen, files = _survey(reader, count)
    offer = offered_labels(source) if labelled else None
    is_renumbered = getattr(source, "target_transform", None) is not None
    if offer and not reader.has_labels:
        dataset.warnings.append(
            f"The items of {name} have no label, so {offer.place} is not read. To use it, pass it as labels=."
        )
        offer = None
    elif offer:
        is_renumbered = not _confirm(reader, offer, seen, count)
        offer = None if is_renumbered else offer
    # The names belong to the numbers that the data set stores, and not to those that a transform makes of them.
    dataset.class_names = [] if is_renumbered else class_names(source)
    if labelled:
        _add_labels(dataset, reader, offer, seen)
    reader.settle_scale()
    if files:
        dataset.scale = find_scale(name, files, bit_depth)
    return dataset


def _spread(start: int, stop: int, count: int) -> list[int]:
    """Up to `count` rows at even steps, with the first and the last."""
    return sorted(set(np.linspace(start, stop - 1, count).astype(int).tolist()))


def _survey(reader: Reader, count: int) -> tuple[dict[int, Label], list[Path | bytes]]:
    """The labels of a few rows, and those of their images that are files."""
    seen: dict[int, Label] = {}
    files: list[Path | bytes] = []
    for row in _spread(0, count, SURVEYED):
        image, seen[row] = reader.survey(row)
        if not isinstance(image, np.ndarray):
            files.append(image)
    for row in _spread(0, count, SURVEYED_IF_BLANK):
        # Nothing but 0 and 1 may be black images on any scale.
        if row not in seen and 0 <= reader.values.high <= 1 and not reader.values.fractional:
            seen[row] = reader.survey(row)[1]
    for row in list(seen)[:READ_TWICE]:
        if reader.survey(row)[1] != seen[row]:
            raise reader.changing("labels")
    return seen, files


def _confirm(reader: Reader, offer: Offer, seen: dict[int, Label], count: int) -> bool:
    """Whether the items have the offered labels. A target_transform may change one class only, so each is tried."""
    if any(label != offer.labels[row] for row, label in seen.items()):
        return False
    examples = {label: row for row, label in enumerate(offer.labels[:count])}
    for label in seen.values():
        examples.pop(label, None)
    return all(reader.label(row) == label for label, row in list(examples.items())[:CONFIRMED_CLASSES])


def _add_labels(dataset: Draft, reader: Reader, offer: Offer | None, seen: dict[int, Label]) -> None:
    count = len(dataset)
    if offer:
        known = offer.labels
        reader.shortcut = offer.place
    elif reader.has_labels:
        known = [seen[row] if row in seen else reader.label(row) for row in range(count)]
    else:
        return
    reader.labels = known[:count]
    listed = lists_classes(reader.source)
    dataset.labels = raw_labels(dataset.name, reader.labels, listed=listed)
    if dataset.labels is not None:
        dataset.label_source, dataset.label_names = dataset.name, dataset.class_names
