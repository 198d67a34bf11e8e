"""Images and arrays that are not uint8: finding which value stands for white, and reducing them by it."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageFile

from dfonnx.data.images.codecs import READABLE_SUFFIXES, TIFF_SIGNATURES, Unreadable, open_image
from dfonnx.errors import DataError

WHITE_16 = 65535
SURVEYED = 256  # how many files are opened whatever their names
OVERSHOOT = 1.25  # resizing a float image leaves values a little outside its range
_DEEP_SUFFIXES = {".tif", ".tiff", ".pgm", ".pnm", ".pfm"}
_DEEP_COLOUR = re.compile(r"(RGB[AX]?);16([BLN])")


def white_of(bit_depth: int) -> int:
    return (1 << bit_depth) - 1


def check_depth(name: str, high: float, bit_depth: int) -> None:
    if high > white_of(bit_depth) * 1.001:
        raise DataError(
            f"{name} holds values up to {high:g}, but --bit-depth {bit_depth} ends at {white_of(bit_depth):,}. "
            f"Use --bit-depth {_bits(high)} or more."
        )


def check_fills_16_bits(name: str, high: float) -> None:
    """Cameras keep 10, 12 or 14 bits in 16, and nothing in the file tells those from dark images."""
    if 0 < high <= WHITE_16 / 4:
        raise DataError(
            f"{name} holds 16-bit images whose brightest value is only {high:g}, so the value of white is unknown. "
            f"Say how many bits they use, such as --bit-depth {_bits(high)}, or --bit-depth 16 if they really are dark."
        )


def check_not_black(name: str, high: float, bit_depth: int) -> None:
    if bit_depth > 1 and 0 < high <= white_of(bit_depth) / 255:
        raise DataError(
            f"{name} holds values up to {high:g}, so with --bit-depth {bit_depth} every image would be black. "
            f"Use --bit-depth {_bits(high)}."
        )


def find_scale(name: str, sources: Sequence[Path | bytes], bit_depth: int | None) -> Scale:
    """One scale for all these files."""
    ranges = _survey(sources)
    open_white = _usual_white(name, *ranges["open"]) if "open" in ranges and not bit_depth else None
    for kind, (low, high) in ranges.items():
        if low < min(high * (1 - OVERSHOOT), -1e-3):
            raise DataError(
                f"{name} holds values from {low:g} to {high:g}, and those under 0 would be lost. "
                "Save the images with pixels from 0, as the model saw them in training."
            )
        if bit_depth:
            check_depth(name, high, bit_depth)
            check_not_black(name, high, bit_depth)
        elif kind == "16" or open_white == WHITE_16:
            check_fills_16_bits(name, high)
    return Scale(white_of(bit_depth), white_of(bit_depth)) if bit_depth else Scale(open_white=open_white)


def deep_values(source: Path | bytes, image: ImageFile.ImageFile, scale: Scale) -> np.ndarray | None:
    """The uint8 pixels of an image that is not loaded yet, or None if Pillow's own reading is right."""
    kind = _kind(image)
    if kind is None or (kind == "colour" and scale.white_16 == WHITE_16):
        return None
    white = {"open": scale.open_white, "declared": WHITE_16}.get(kind, scale.white_16)
    if white is None:
        raise Unreadable("its pixels are floats or 32-bit, and their scale is unknown; give it with --bit-depth")
    values = _values(source, image, kind)
    if values.max() > white * OVERSHOOT:
        raise Unreadable(f"it holds values up to {values.max():g}, and white is {white:,}; set --bit-depth")
    return np.rint(np.clip(values * (255 / white), 0, 255)).astype(np.uint8)


def _bits(high: float) -> int:
    return max(1, math.ceil(high).bit_length())


def _usual_white(name: str, low: float, high: float) -> int:
    if high > WHITE_16 * OVERSHOOT:
        raise DataError(f"{name} holds values up to {high:g}. Say how many bits they use with --bit-depth.")
    white = next((white for white in (1, 255) if high <= white * (1 if high.is_integer() else OVERSHOOT)), WHITE_16)
    if high < 8 and (low < 1 - OVERSHOOT or (white > 1 and not high.is_integer())):
        raise DataError(
            f"{name} holds values from {low:.3g} to {high:.3g}, so it is already normalised. "
            "Save raw pixels (0-255 or 0-1), and give the normalisation with --mean and --std."
        )
    return white


def _survey(sources: Sequence[Path | bytes]) -> dict[str, tuple[float, float]]:
    """The lowest and highest value in files with an "open" range, and in those of "16" bits."""
    ranges: dict[str, tuple[float, float]] = {}
    step = -(-len(sources) // SURVEYED)
    for position, source in enumerate(sources):
        is_spot_check = position % step == 0
        if not is_spot_check and not _may_be_open(source):
            continue
        with suppress(Exception), open_image(source) as image:  # a damaged file is reported when it is decoded
            kind = _kind(image)
            # Some 16-bit files are enough to show whether they use all their bits.
            if kind == "open" or (kind in ("grey", "colour") and is_spot_check):
                group = "open" if kind == "open" else "16"
                values = _values(source, image, kind)
                low, high = ranges.get(group, (math.inf, -math.inf))
                ranges[group] = min(low, float(values.min())), max(high, float(values.max()))
    return ranges


def _may_be_open(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith((*TIFF_SIGNATURES, b"P2", b"P5", b"Pf"))
    suffix = source.suffix.lower()
    return suffix in _DEEP_SUFFIXES or suffix not in READABLE_SUFFIXES


def _kind(image: ImageFile.ImageFile) -> str | None:
    """None for 8 bits; "grey" or "colour" for 16; "open" where the type does not say what white is."""
    if image.mode.startswith("I;16"):
        return "grey"
    if image.mode == "I" and image.format == "PPM":
        # Pillow stretches a PGM that declares a smaller maximum to 16 bits, so such a file has its own scale.
        maximum = _arguments(image.tile[0])[-1]
        return "declared" if isinstance(maximum, int) and 255 < maximum < WHITE_16 else "open"
    if image.mode in ("I", "F"):
        return "open"
    if image.mode == "RGB" and image.format == "PPM":
        return "colour" if _arguments(image.tile[0])[-1] == WHITE_16 else None
    return "colour" if image.tile and _DEEP_COLOUR.fullmatch(str(_arguments(image.tile[0])[0])) else None


def _arguments(tile: ImageFile._Tile) -> tuple[object, ...]:
    """What Pillow hands its decoder. The layout of the bytes comes first."""
    return tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)


def _values(source: Path | bytes, image: ImageFile.ImageFile, kind: str) -> np.ndarray:
    if kind == "colour" and image.format == "PPM":
        return _ppm_values(source, image)
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    if kind != "colour":
        return values
    # Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one.
    with open_image(source) as again:
        again.tile = [_byte_swapped(tile) for tile in again.tile]
        return (values * 256 + np.asarray(again))[..., :3]


def _ppm_values(source: Path | bytes, image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow rounds a PPM to 8 bits, but not a PGM. So its samples are read as a PGM of three times the width."""
    content = source if isinstance(source, bytes) else source.read_bytes()
    header = f"{'P2' if content.startswith(b'P3') else 'P5'} {3 * image.width} {image.height} {WHITE_16}\n"
    with open_image(header.encode() + content[image.tile[0].offset :]) as grey:
        return np.asarray(grey, np.float32).reshape(image.height, image.width, 3)


def _byte_swapped(tile: ImageFile._Tile) -> ImageFile._Tile:
    layout, *rest = _arguments(tile)
    channels, _, order = str(layout).partition(";16")
    is_little = order == "L" or (order == "N" and sys.byteorder == "little")
    swapped = f"{channels};16{'B' if is_little else 'L'}"
    return tile._replace(args=(swapped, *rest) if isinstance(tile.args, tuple) else swapped)


@dataclass(frozen=True)
class Scale:
    """The value that stands for white, in files of more than 8 bits."""

    white_16: int = 65535
    open_white: int | None = None  # for floats, 32-bit integers and PGM, whose type does not say it


@dataclass(frozen=True)
class ValueRange:
    """What some images hold. The default stands for no image."""

    low: float = math.inf
    high: float = -math.inf
    fractional: bool = False
    is_uint16: bool = False

    @classmethod
    def of(cls, name: str, stack: np.ndarray) -> ValueRange:
        low, high = float(stack.min()), float(stack.max())
        if not math.isfinite(low + high):
            raise DataError(f"{name} holds NaN or infinite pixels. Remove those images.")
        start = stack[:64]
        # Fractions tell something only in a narrow range, and looking for them takes a copy.
        fractional = stack.dtype.kind == "f" and high < 8 and bool((start != np.rint(start)).any())
        return cls(low, high, fractional, stack.dtype.kind == "u" and stack.dtype.itemsize == 2)

    def join(self, other: ValueRange) -> ValueRange:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return ValueRange(low, high, self.fractional or other.fractional, self.is_uint16 or other.is_uint16)

    def white(self, name: str, bit_depth: int | None) -> int:
        if self.low < -1e-3 or (self.fractional and 1.001 < self.high < 8):
            raise DataError(
                f"{name} holds values from {self.low:.3g} to {self.high:.3g}, so it is already normalised. "
                "Give raw pixels (0-255 or 0-1), and the normalisation with --mean and --std "
                "(in Python, mean= and std=, or preprocess=)."
            )
        if bit_depth:
            check_depth(name, self.high, bit_depth)
            return white_of(bit_depth)
        if self.high <= 255.001:
            return 1 if self.high <= 1.001 else 255
        if self.is_uint16:
            check_fills_16_bits(name, self.high)
            return WHITE_16
        raise DataError(
            f"{name} holds values up to {self.high:g}. Say how many bits they use with --bit-depth, "
            "or scale the pixels to 0-255 or 0-1."
        )


def to_eight_bit(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.rint(values.astype(np.float32) * (255 / white))
    return np.asarray(np.minimum(scaled, 255), np.uint8)
