"""Reading a user's data set item by item, and checking each item against what was seen before."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.images.depth import ValueRange, check_not_black, to_eight_bit
from dfonnx.data.images.items import Label, Source, as_source, has_label, split_item
from dfonnx.errors import DataError

PART_BYTES = 32 << 20
_REMEMBERED = 1024  # how many items keep a checksum, to notice that they change


class Reader:
    """The only caller of the user's `__getitem__`. It catches nothing from there, and keeps no pixels."""

    def __init__(self, name: str, source: Any, *, labelled: bool, bit_depth: int | None) -> None:
        self.name, self.source, self.labelled, self.bit_depth = name, source, labelled, bit_depth
        self.values = ValueRange()  # of the arrays that are not uint8
        self.has_labels = False
        self.labels: Sequence[Label] = ()  # by row, once they are known
        self.shortcut = ""  # the attribute or column that gave the labels, if the items did not
        self._white: int | None = None
        self._largest = 1
        self._checksums: dict[int, int] = {}

    @property
    def most_at_once(self) -> int:
        return max(1, PART_BYTES // self._largest)

    def label(self, row: int) -> Label:
        return split_item(self._item_name(row), self.source[row], labelled=self.labelled)[1]

    def survey(self, row: int) -> tuple[Source, Label]:
        """The item as it is. Its values count towards the data set's scale."""
        image, label = self._read(row)
        if isinstance(image, np.ndarray) and image.dtype != np.uint8:
            self.values = self.values.join(ValueRange.of(self._item_name(row), image[None]))
            if self.values.low < 0:
                self.values.white(self.name, self.bit_depth)  # refuses now, and not after a pass over all the items
        return image, label

    def settle_scale(self) -> None:
        if self.values != ValueRange():
            self._white = self.values.white(self.name, self.bit_depth)
            if self.bit_depth and self.values.fractional:  # whole numbers may be a few dark items among bright ones
                check_not_black(self.name, self.values.high, self.bit_depth)

    def image(self, row: int) -> Source:
        """The item's image, with arrays as uint8."""
        image, label = self._read(row)
        if row < len(self.labels) and label != self.labels[row]:
            # A steady difference means that the shortcut misled, and not that the labels are drawn at random.
            if self.shortcut and all(self.label(row) == label for _ in range(3)):
                raise DataError(
                    f"{self._item_name(row)} has the label {label}, but {self.shortcut} says {self.labels[row]}. "
                    "Make them agree, or give the right labels with labels=."
                )
            raise self.changing("labels")
        if isinstance(image, np.ndarray) and image.dtype != np.uint8:
            return self._on_scale(row, image)
        return image

    def changing(self, what: str) -> DataError:
        return DataError(
            f"{self.name} gives other {what} each time an item is read, so results cannot be repeated or compared. "
            "Turn off its random augmentation."
        )

    def _read(self, row: int) -> tuple[Source, Label]:
        name = self._item_name(row)
        item = self.source[row]
        self.has_labels = self.has_labels or has_label(item)
        given, label = split_item(name, item, labelled=self.labelled)
        image = as_source(name, given)
        if not isinstance(image, Path):
            self._largest = max(self._largest, len(image) if isinstance(image, bytes) else image.size)
        if row in self._checksums or len(self._checksums) < _REMEMBERED:
            checksum = _checksum(image)
            if self._checksums.setdefault(row, checksum) != checksum:
                raise self.changing("pixels")
        return image, label

    def _on_scale(self, row: int, image: np.ndarray) -> np.ndarray:
        name = self._item_name(row)
        own = ValueRange.of(name, image[None])
        needed = self.values.join(own).white(name, self.bit_depth)
        if self._white is None:
            self.values, self._white = own, needed
        if needed > self._white:
            raise DataError(
                f"{name} holds values up to {own.high:g}, but the items that were read first end at {self._white}. "
                f"Put all images on one scale. If the first ones are only dark, give bit_depth={needed.bit_length()}."
            )
        if self._white > 1 and own.fractional and own.high <= 1.001 and not self.bit_depth:
            raise DataError(
                f"{name} lies between 0 and 1, but other items go up to {self._white:,}. Put all images on one scale. "
                f"If this one really is black, give bit_depth={self._white.bit_length()}."
            )
        return to_eight_bit(image, self._white)

    def _item_name(self, row: int) -> str:
        return f"item {row} of {self.name}"


class Items:
    """Some rows of a user's data set. Choosing among them reads nothing."""

    def __init__(self, reader: Reader, rows: range | np.ndarray) -> None:
        self.reader, self.rows = reader, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | np.ndarray) -> Items:
        if isinstance(chosen, slice):
            return Items(self.reader, self.rows[chosen])
        return Items(self.reader, np.array([self.rows[index] for index in chosen], int))

    def read(self, index: int) -> Source:
        return self.reader.image(int(self.rows[index]))  # some data sets refuse NumPy's integers


def _checksum(image: Source) -> int:
    if isinstance(image, Path):
        return zlib.crc32(os.fsencode(image))
    return zlib.crc32(image if isinstance(image, bytes) else image.data)
