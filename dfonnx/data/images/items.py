"""One item of a user's data set: finding its image and its label, whichever library made them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from dfonnx.data.images.codecs import FORMATS
from dfonnx.errors import DataError, some

IMAGE_ENTRIES = ("image", "img", "pixel_values")
LABEL_ENTRIES = ("label", "labels", "fine_label", "target", "class")
_CHANNELS = (1, 3, 4)
_PLAIN_MODES = ("L", "RGB", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")  # their arrays hold brightness

Source = Path | bytes | np.ndarray  # an array is [height, width, channel]
Label = float | str | tuple[float | str, ...] | None


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach") and hasattr(value, "cpu")


def to_numpy(value: Any) -> np.ndarray:
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value  # NumPy has no such type
    return np.asarray(value)


def is_image(value: Any) -> bool:
    """Whether it is plainly one image. Nested lists of numbers may be anything."""
    return is_path(value) or isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) >= 2


def label_entry(item: Any) -> str | None:
    """The key under which a mapping has its label."""
    return next((key for key in LABEL_ENTRIES if key in item), None) if isinstance(item, Mapping) else None


def has_label(item: Any) -> bool:
    """Whether the item has a place for a label, even an empty one."""
    return label_entry(item) is not None or (_is_group(item) and len(item) > 1)


def _is_group(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) > 0 and (isinstance(item, tuple) or is_image(item[0]))


def split_item(name: str, item: Any, *, labelled: bool) -> tuple[Any, Label]:
    """The image as it came, and the label if one is wanted."""
    if isinstance(item, Mapping):
        key = next((key for key in IMAGE_ENTRIES if key in item), None)
        if key is None:
            raise DataError(f"{name} has the entries {some(item)}, and no image among them. Name that entry 'image'.")
        entry = label_entry(item) if labelled else None
        return item[key], as_label(name, item[entry], in_mapping=True) if entry else None
    if not _is_group(item):
        return item, None
    if labelled and len(item) > 2:
        raise DataError(
            f"{name} has {len(item)} parts, so it is unclear which is the label. "
            "Give (image, label), or use labels= or unlabelled=True to read only the first part."
        )
    return item[0], as_label(name, item[1]) if labelled and len(item) == 2 else None


def as_label(name: str, value: Any, *, in_mapping: bool = False) -> Label:
    """Plain Python values, which compare equal whichever library held them."""
    if hasattr(value, "tolist") and getattr(value, "ndim", 0) <= 1:
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, int | float):
        is_blank = in_mapping and isinstance(value, int) and value == -1  # how Hugging Face marks an unlabelled row
        return None if is_blank or value != value else value
    if isinstance(value, list | tuple):
        entries = [as_label(name, entry) for entry in value]
        plain = tuple(entry for entry in entries if isinstance(entry, int | float | str))
        if None in entries:
            return None
        if len(plain) == len(entries):
            return plain
    raise DataError(
        f"The label of {name}, of type {type(value).__name__}, is no number, name or flat row of them. "
        "Give such labels, or ignore them with unlabelled=True."
    )


def as_source(name: str, image: Any) -> Source:
    """A file, its bytes, or a copy of the pixels: a data set may fill the same buffer for its next item."""
    if isinstance(image, Mapping) and (image.get("bytes") or image.get("path")):
        image = image.get("bytes") or image["path"]  # a Hugging Face image that is not decoded
    if is_path(image):
        return Path(image).absolute()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return _unread_file(image) or _pillow_pixels(name, image)
    return _array_pixels(name, image)


def _unread_file(image: Image.Image) -> Path | None:
    """The file of an image that is only opened. Loading it would leave its pixels in the user's list for good."""
    filename = getattr(image, "filename", "")
    is_untouched = getattr(image, "tile", None) and not image.tell() and not getattr(image, "decoderconfig", ())
    if is_untouched and image.format in FORMATS and os.path.isfile(filename):
        return Path(os.fsdecode(filename)).absolute()
    return None


def _pillow_pixels(name: str, image: Image.Image) -> np.ndarray:
    try:
        upright = ImageOps.exif_transpose(image)
    except (OSError, ValueError) as cause:
        raise DataError(f"{name} is an image that is closed or damaged ({cause}). Give its path or bytes.") from None
    if upright.mode not in _PLAIN_MODES:
        upright = upright.convert("RGB")
    return np.atleast_3d(np.array(upright))


def _array_pixels(name: str, image: Any) -> np.ndarray:
    try:
        array = to_numpy(image)
    except (ValueError, TypeError):
        array = np.empty((), object)
    if array.dtype.kind not in "buif" or array.ndim == 0:
        raise DataError(
            f"{name} has a value of type {type(image).__name__} where an image should be. "
            "Give a PIL image, a path, encoded bytes, an array or a tensor."
        )
    shape = list(array.shape)
    if array.ndim == 2:
        array = array[..., None]
    # Where both ends could be the channels, each library's habit decides.
    elif array.ndim == 3 and shape[0] in _CHANNELS and (shape[2] not in _CHANNELS or is_tensor(image)):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in _CHANNELS or not array.size:
        raise DataError(
            f"{name} has the shape {shape}, which is not one image. "
            "Give [H, W], [H, W, C] or [C, H, W], with 1 or 3 channels and no batch axis."
        )
    return np.array(array, order="C")
