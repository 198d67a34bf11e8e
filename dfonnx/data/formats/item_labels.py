"""The labels and class names that a user's data set offers without an image being read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.data.dataset import RawLabels
from dfonnx.data.images.items import LABEL_ENTRIES, Label, as_label
from dfonnx.errors import DataError


@dataclass(frozen=True)
class Offer:
    """Labels for every row, which the items have yet to confirm."""

    place: str
    labels: list[Label]


def offered_labels(source: Any) -> Offer | None:
    # This is only a shortcut. If it fails, the items are read, and any error in them comes to light there.
    with suppress(Exception):
        if column := _label_column(source):
            # A transform would be run on the lone column, and miss the images.
            plain = source.with_format(None) if hasattr(source, "with_format") else source
            return _offer(f"its column '{column}'", plain[column][:], len(source), in_mapping=True)
    for attribute in ("targets", "labels"):
        with suppress(Exception):
            if offer := _offer(f"its .{attribute}", getattr(source, attribute), len(source), in_mapping=False):
                return offer
    return None


def class_names(source: Any) -> list[str]:
    feature = _label_feature(source)
    names = getattr(getattr(feature, "feature", feature), "names", None)
    if names is None:
        names = getattr(source, "classes", None)
    if isinstance(names, np.ndarray):
        names = names.tolist()
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return list(names)
    return []


def lists_classes(source: Any) -> bool:
    """Whether a row of numbers names an image's classes. Otherwise it has a value for each output."""
    return hasattr(getattr(_label_feature(source), "feature", None), "names")


def raw_labels(name: str, labels: Sequence[Label], *, listed: bool = False) -> RawLabels | None:
    """None if no item has a label."""
    different = set(labels) - {None}
    if not different:
        return None
    if all(isinstance(label, int | float) for label in different):
        return np.array(labels, float)
    rows = [label for label in different if isinstance(label, tuple)]
    if not rows:
        return [None if label is None else str(label) for label in labels]
    if len(rows) < len(different):
        raise DataError(f"{name} gives some items one label and others a row of them. Give all in one form.")
    has_names = any(isinstance(entry, str) for row in rows for entry in row)
    if listed or has_names or len({len(row) for row in rows}) > 1 or not rows[0]:
        return [";".join(map(str, label)) + ";" if isinstance(label, tuple) else None for label in labels]
    blank = (np.nan,) * len(rows[0])
    return np.array([blank if label is None else label for label in labels], float)


def _offer(place: str, values: Any, count: int, *, in_mapping: bool) -> Offer | None:
    if isinstance(values, Mapping | str) or len(values) != count or getattr(values, "ndim", 1) > 2:
        return None
    plain = values.tolist() if hasattr(values, "tolist") else values
    return Offer(place, [as_label(place, value, in_mapping=in_mapping) for value in plain])


def _label_column(source: Any) -> str | None:
    features = getattr(source, "features", None)
    if not isinstance(features, Mapping):
        return None
    return next((key for key in LABEL_ENTRIES if key in features), None)


def _label_feature(source: Any) -> Any:
    column = _label_column(source)
    return source.features[column] if column else None
