"""Data that is given as a Python object: telling its kinds apart, and reading lists of paths."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dfonnx.data.formats import arrays
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.item_labels import raw_labels
from dfonnx.data.formats.objects import read_object
from dfonnx.data.images.depth import find_scale
from dfonnx.data.images.items import is_image, is_path, is_tensor, split_item, to_numpy
from dfonnx.errors import DataError, some

NAME = "the data"


def read_memory(source: Any, limit: int | None, *, labelled: bool, bit_depth: int | None) -> Draft:
    """With `labelled`, the items' own labels are read, and the limit may be applied already."""
    labels = None
    if _is_images_and_labels(source):
        source, labels = source
    if _is_column(source):
        source = source.tolist()
    labelled = labelled and labels is None
    if _is_array(source):
        dataset = arrays.from_arrays(NAME, to_numpy(source) if is_tensor(source) else source, bit_depth=bit_depth)
    elif isinstance(source, list | tuple) and all(map(_names_a_file, source)):
        dataset = _read_paths(source, limit, labelled=labelled, bit_depth=bit_depth)
    else:
        _check_indexable(source)
        dataset = read_object(NAME, source, limit, labelled=labelled, bit_depth=bit_depth)
    if labels is not None:
        dataset.labels, dataset.label_source = arrays.as_labels(NAME, labels, len(dataset)), NAME
    return dataset


def _is_images_and_labels(source: Any) -> bool:
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    return not (is_path(source[0]) or isinstance(source[0], bytes | Image.Image))


def _is_column(source: Any) -> bool:
    """An array or a pandas Series of paths or other objects."""
    return getattr(source, "ndim", 0) == 1 and getattr(getattr(source, "dtype", None), "kind", "") in ("O", "U", "T")


def _is_array(source: Any) -> bool:
    """An array, or a list that makes one."""
    if not isinstance(source, list | tuple):
        return hasattr(source, "__array__") or hasattr(source, "__array_interface__") or isinstance(source, memoryview)
    if not source:
        return True
    first = source[0]
    if isinstance(first, list | tuple):
        return _is_nested_numbers(first)
    if not hasattr(first, "shape") or (is_tensor(first) and first.requires_grad):
        return False
    # Stacking uint8 with floats from 0 to 1 would turn the latter black.
    mixes_scales = len({"float" in str(getattr(image, "dtype", "")) for image in source}) > 1
    return not mixes_scales and all(getattr(image, "shape", None) == first.shape for image in source)


def _is_nested_numbers(item: Sequence[Any]) -> bool:
    """Rows of pixels, and not an (image, label) pair."""
    if not item or is_path(item[0]) or isinstance(item[0], bytes | Image.Image | Mapping):
        return False
    if is_image(item[0]):
        # The planes of one image. Two of them would rather be an image and its mask.
        return len(item) > 2 and all(np.shape(part) == np.shape(item[0]) for part in item[1:])
    return all(hasattr(part, "__len__") and not isinstance(part, str) for part in item)


def _names_a_file(item: Any) -> bool:
    return is_path(item) or (isinstance(item, list | tuple) and len(item) > 0 and is_path(item[0]))


def _read_paths(items: Sequence[Any], limit: int | None, *, labelled: bool, bit_depth: int | None) -> Draft:
    pairs = [split_item(f"item {row} of {NAME}", item, labelled=labelled) for row, item in enumerate(items)]
    kept = pairs[:limit] if labelled else pairs
    paths = [Path(path) for path, _ in kept]
    within_limit = paths[:limit]
    if paths[0].is_dir():
        raise DataError(f"{NAME} lists the folder {paths[0]}. Give one folder without a list, or a list of its files.")
    dataset = Draft(NAME, paths, [path.as_posix() for path in paths], files=within_limit)
    dataset.scale = find_scale(NAME, within_limit, bit_depth)
    dataset.labels, dataset.label_source = raw_labels(NAME, [label for _, label in kept]), NAME
    return dataset


def _check_indexable(source: Any) -> None:
    kind = type(source).__name__
    if hasattr(source, "dataset") and hasattr(source, "batch_size") and not hasattr(source, "__getitem__"):
        raise DataError(f"{NAME} is a {kind}, which gives batches and may shuffle them. Pass its .dataset instead.")
    if isinstance(source, Mapping) and 0 not in source:
        raise DataError(
            f"{NAME} is a {kind} with the keys {some(source)}, and not one data set. "
            "Choose a split, such as data['test'], or give (images, labels)."
        )
    # The iterable data sets of PyTorch have a __getitem__ that only raises, and they may have a length.
    owners = [parent for parent in type(source).__mro__ if "__getitem__" in vars(parent)]
    is_stub = bool(owners) and owners[0].__module__ == "torch.utils.data.dataset" and owners[0].__name__ == "Dataset"
    if is_stub or not owners or not hasattr(source, "__len__"):
        raise DataError(
            f"{NAME}, of type {kind}, cannot be read by row number, and dfonnx reads an image more than once. Give a "
            "path, an array, or a data set with __len__ and __getitem__. From a stream, make a list: "
            "list(itertools.islice(data, 1000))."
        )
    if isinstance(source, bytes | bytearray):
        raise DataError(f"{NAME} is the bytes of one file. Give its path, or a list of encoded images.")
