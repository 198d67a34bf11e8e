"""Images of more than 8 bits: finding one scale for a data set, and reducing them by it."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ImageFile

from dfonnx.data.codecs import READABLE_SUFFIXES, TIFF_SIGNATURES, Unreadable, open_image
from dfonnx.data.dataset import Scale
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


def darkness(name: str, high: float, white: int, *, given: bool) -> list[str]:
    """A warning if the brightest value lies far below white. A depth that the user gave is doubted far less."""
    if white <= 1 or (white <= 255 and not given) or not 0 < high <= white / (255 if given else 4):
        return []
    return [
        f"The brightest value found in {name} is {high:g}, but white is taken to be {white:,}, so the images are "
        f"read as dark. If they use fewer bits, say so, such as with --bit-depth {_bits(high)}."
    ]


def find_scale(name: str, sources: Sequence[Path | bytes], bit_depth: int | None) -> tuple[Scale, list[str]]:
    """One scale for all these files, and warnings about it."""
    ranges = _survey(sources)
    if bit_depth:
        high = max((high for _, high in ranges.values()), default=0)
        check_depth(name, high, bit_depth)
        scale = Scale(white_of(bit_depth), white_of(bit_depth))
    elif "open" in ranges:
        scale = Scale(open_white=_usual_white(name, *ranges["open"]))
    else:
        scale = Scale()
    warnings = []
    for kind, (low, high) in ranges.items():
        white = (scale.open_white if kind == "open" else scale.white_16) or WHITE_16
        warnings += darkness(name, high, white, given=bool(bit_depth))
        if low < -1e-3 or high > white * 1.001:
            warnings.append(f"{name} holds values from {low:g} to {high:g}. They are clipped to 0-{white}.")
    return scale, warnings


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
    white = next(white for white in (1, 255, WHITE_16) if high <= white * OVERSHOOT)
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
            # A 16-bit file's values decide only a warning, so some files are enough.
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
    return "colour" if image.tile and _DEEP_COLOUR.fullmatch(str(_arguments(image.tile[0])[0])) else None


def _arguments(tile: ImageFile._Tile) -> tuple[object, ...]:
    """What Pillow hands its decoder. The layout of the bytes comes first."""
    return tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)


def _values(source: Path | bytes, image: ImageFile.ImageFile, kind: str) -> np.ndarray:
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    if kind != "colour":
        return values
    # Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one.
    with open_image(source) as again:
        again.tile = [_byte_swapped(tile) for tile in again.tile]
        return (values * 256 + np.asarray(again))[..., :3]


def _byte_swapped(tile: ImageFile._Tile) -> ImageFile._Tile:
    layout, *rest = _arguments(tile)
    channels, _, order = str(layout).partition(";16")
    is_little = order == "L" or (order == "N" and sys.byteorder == "little")
    swapped = f"{channels};16{'B' if is_little else 'L'}"
    return tile._replace(args=(swapped, *rest) if isinstance(tile.args, tuple) else swapped)
