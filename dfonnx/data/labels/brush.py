"""Masks as Label Studio's brush saves them: for each region, the run lengths of an RGBA picture, packed as bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.errors import DataError

_CHANNELS = 4
_LENGTH_BITS = (3, 4, 8, 16)  # each run says which of these widths its length has
_LONGEST = 1 << _LENGTH_BITS[-1]


@dataclass(frozen=True, eq=False)
class Painting:
    """The regions of one image, which stay packed until they are needed. A later one covers an earlier one."""

    strokes: Sequence[tuple[str, bytes]]  # each region's class and packed pixels
    size: tuple[float, float] | None  # width and height; None where nothing is painted
    source: str

    def region(self, packed: bytes) -> np.ndarray:
        assert self.size
        width, height = map(int, self.size)
        try:
            alpha = _unpack(packed, width * height * _CHANNELS).reshape(height, width, _CHANNELS)[..., -1]
        except (ValueError, IndexError, OverflowError):
            raise DataError(f"{self.source} has a brush region that is damaged. Export it again.") from None
        return np.asarray(alpha > alpha.max() / 2)  # the brush's edge is soft


def pack(region: np.ndarray) -> list[int]:
    """A boolean [y, x] array as the bytes of a result's `rle`."""
    pixels = region.ravel()
    starts = np.flatnonzero(np.concatenate([[True], pixels[1:] != pixels[:-1]]))
    lengths = np.diff(starts, append=len(pixels)) * _CHANNELS
    parts = [f"{len(pixels) * _CHANNELS:032b}", f"{8 - 1:05b}", *(f"{bits - 1:04b}" for bits in _LENGTH_BITS)]
    for painted, length in zip(pixels[starts].tolist(), lengths.tolist(), strict=True):
        for done in range(0, length, _LONGEST):
            # A repeated value, the widest kind of length, the length, the value.
            parts.append(f"1{3:02b}{min(length - done, _LONGEST) - 1:016b}{255 * painted:08b}")
    return list(np.packbits(np.frombuffer("".join(parts).encode(), np.uint8) == ord("1")).tobytes())


def _unpack(packed: bytes, count: int) -> np.ndarray:
    bits, at = (np.unpackbits(np.frombuffer(packed, np.uint8)) + ord("0")).tobytes(), 0

    def read(width: int) -> int:
        nonlocal at
        at += width
        return int(bits[at - width : at], 2)

    if read(32) != count:
        raise ValueError("another size than its image")
    value_bits = read(5) + 1
    length_bits = [read(4) + 1 for _ in _LENGTH_BITS]
    values, done = np.zeros(count, np.uint8), 0
    while done < count:
        repeats = read(1)
        length = read(length_bits[read(2)]) + 1
        values[done : done + length] = read(value_bits) if repeats else [read(value_bits) for _ in range(length)]
        done += length
    return values
