"""Mask images: pairing them with photos, and reading their values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import list_files
from dfonnx.data.formats.pairing import pair_by_stem, set_labels
from dfonnx.data.images.codecs import open_image
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.labels.known_classes import VOC_21
from dfonnx.errors import DataError

VOID = 255


def mask_files(dataset: Draft, folder: Path) -> list[str]:
    """The images in `folder` that are not the data's own photos."""
    sources = dataset.images if isinstance(dataset.images, list) else []
    photos = {_place(source) for source in sources if isinstance(source, Path)}
    return [
        file for file in (*list_files(folder), *list_files(folder, [".npy"])) if _place(folder / file) not in photos
    ]


def attach(dataset: Draft, folder: Path, files: Sequence[str]) -> None:
    set_labels(dataset, folder, pair_masks(dataset, folder, files))


def pair_masks(dataset: Draft, folder: Path, files: Sequence[str]) -> Annotations:
    paths = [path.absolute() if path else None for path in pair_by_stem(dataset, folder, files, endings=True)]
    return Annotations(masks=paths, all_masks=[path for path in paths if path])


def read_values(path: Path) -> np.ndarray:
    """The number at each pixel: a palette index, a grey value, or the class of one of VOC's colours."""
    try:
        with open_image(path) as image:
            is_lossy = image.format == "JPEG"
            upright = ImageOps.exif_transpose(image)
            pixels = np.asarray(upright if len(upright.getbands()) == 1 else upright.convert("RGBA"))
    except MemoryError:
        raise
    except Exception as cause:  # Pillow's decoders raise nearly anything on a damaged file
        raise DataError(f"The mask {path} cannot be read: {cause}. Save it again as PNG.") from None
    if is_lossy:
        raise DataError(f"The mask {path} is a JPEG, whose compression changes the classes. Export the masks as PNG.")
    if pixels.dtype.kind == "f" and (pixels != np.rint(pixels)).any():
        raise DataError(f"The mask {path} holds fractions. Save the class index of each pixel.")
    return _from_colours(path, pixels) if pixels.ndim == 3 else pixels.astype(np.int32)


def _place(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _voc_colour(index: int) -> int:
    """As 0xRRGGBB. The index's bits are dealt to red, green and blue in turn, from their highest bits down."""
    return sum(1 << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8) if index >> bit & 1)


_VOC_CLASSES = {_voc_colour(index): index for index in (*range(len(VOC_21)), VOID)}


def _from_colours(path: Path, pixels: np.ndarray) -> np.ndarray:
    red, green, blue, alpha = np.moveaxis(pixels.astype(np.int32), 2, 0)
    if alpha.min() != alpha.max():
        raise DataError(f"The mask {path} is partly transparent. Save it as a grey or palette PNG of class indices.")
    packed = red << 16 | green << 8 | blue
    colours = np.unique(packed)
    foreign = [colour for colour in colours.tolist() if colour not in _VOC_CLASSES]
    if not foreign:
        indices = np.array([_VOC_CLASSES[colour] for colour in colours.tolist()], np.int32)
        return indices[np.searchsorted(colours, packed)]
    if (red == green).all() and (red == blue).all():
        return red
    raise DataError(
        f"The mask {path} has the colour #{foreign[0]:06x}, which is not one of Pascal VOC's. "
        "Save it as a grey or palette PNG of class indices."
    )
