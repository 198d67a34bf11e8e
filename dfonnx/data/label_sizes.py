"""Noticing boxes and masks that were drawn on another view of their photo."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from PIL import ExifTags

from dfonnx.data.annotations import Annotations
from dfonnx.data.brush import Painting
from dfonnx.data.codecs import open_image
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.yolo import UNIT_SIZE
from dfonnx.errors import some

_SURVEYED = 256
_TOLERANCE = 1.05  # rounding after a resize changes the proportions a little


def check_sizes(dataset: Dataset) -> None:
    """Labels are stretched to their photo, which mends a resize, but not a turn or a crop."""
    labels, images = dataset.labels, dataset.images
    if not isinstance(labels, Annotations) or not isinstance(images, list):
        return
    odd = []
    for index in range(0, len(images), -(-len(images) // _SURVEYED)):
        with suppress(Exception):  # a damaged file is reported when it is decoded
            sizes = _label_sizes(labels, index)
            if any(_differ(size, _upright_size(images[index])) for size in sizes):
                odd.append(dataset.id(index))
    if odd:
        dataset.warn(
            f"The labels in {dataset.label_source} are for images of other proportions than {some(odd)}, and are "
            "stretched to fit. Check that the photos were not cropped, or turned by EXIF, after labelling."
        )


def _label_sizes(labels: Annotations, index: int) -> list[tuple[float, float]]:
    objects = labels.objects[index] if labels.objects else None
    mask = labels.masks[index] if labels.masks else None
    sizes = [objects.size] if objects and objects.size and objects.size != UNIT_SIZE else []
    if isinstance(mask, Painting):
        return [*sizes, mask.size] if mask.size else sizes
    return [*sizes, _upright_size(mask)] if mask else sizes


def _upright_size(source: Path | bytes) -> tuple[float, float]:
    with open_image(source) as image:
        # Pillow decodes a whole PNG to look for EXIF that is not in its header.
        has_exif = "exif" in image.info
        is_turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_turned else image.size


def _differ(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return not 1 / _TOLERANCE <= (first[0] / first[1]) / (second[0] / second[1]) <= _TOLERANCE
