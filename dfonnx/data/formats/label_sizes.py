"""Refusing boxes and masks that were drawn on another view of their photo."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.yolo import UNIT_SIZE
from dfonnx.data.images.codecs import open_image
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.labels.brush import Painting
from dfonnx.errors import DataError

_TOLERANCE = 0.02  # of the proportions, besides the rounding to whole pixels

Size = tuple[float, float]


def check_sizes(dataset: Dataset) -> None:
    """Labels are stretched to their photo, which mends a resize, but not a turn or a crop."""
    labels, images = dataset.labels, dataset.images
    if not isinstance(labels, Annotations) or not isinstance(images, list | np.ndarray):
        return
    for index in range(len(images)):
        sizes = _label_sizes(labels, index, dataset.label_source)
        photo = _upright_size(images[index]) if sizes else None
        for source, size in sizes:
            if photo and size and _differ(size, photo):
                is_turned = not _differ(size, (photo[1], photo[0]))
                remedy = (
                    "One of them is turned, as by the photo's EXIF orientation, which some labelling tools ignore. "
                    "Turn the labels upright, or remove that orientation from the photo."
                    if is_turned
                    else "Give the photo as it was labelled, without a crop or a stretch, or label it again."
                )
                raise DataError(
                    f"{source} is for an image of {size[0]:g} x {size[1]:g} pixels, but {dataset.id(index)} has "
                    f"other proportions: {photo[0]:g} x {photo[1]:g}. {remedy}"
                )


def _label_sizes(labels: Annotations, index: int, source: str) -> list[tuple[str, Size | None]]:
    """What to call each of the image's labels that has a size, and that size."""
    objects = labels.objects[index] if labels.objects else None
    mask = labels.masks[index] if labels.masks else None
    sizes: list[tuple[str, Size | None]] = []
    if objects and objects.size not in (None, UNIT_SIZE):
        sizes.append((f"An annotation in {source}", objects.size))
    if isinstance(mask, Painting):
        sizes.append((f"An annotation in {source}", mask.size))
    elif mask:
        sizes.append((f"The mask {mask}", _upright_size(mask)))
    return sizes


def _upright_size(source: Path | bytes | np.ndarray) -> Size | None:
    if isinstance(source, np.ndarray):
        return source.shape[1], source.shape[0]
    with suppress(Exception), open_image(source) as image:  # a damaged file is reported when it is decoded
        # Pillow decodes a whole PNG to look for EXIF that is not in its header.
        has_exif = "exif" in image.info
        is_turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_turned else image.size
    return None


def _differ(first: Size, second: Size) -> bool:
    ratio = (first[0] / first[1]) / (second[0] / second[1])
    return max(ratio, 1 / ratio) > 1 + _TOLERANCE + 1 / min(*first, *second)
