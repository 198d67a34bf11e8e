"""Small PNGs for a run's report, also with a model's answers drawn on them."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from dfonnx.data.images.decode import encode_png, open_upright
from dfonnx.geometry import Transform

SMALL, EXACT = 160, 64
_RAMP = np.array([(12, 8, 40), (90, 22, 110), (190, 55, 82), (248, 142, 14), (252, 252, 180)])

SIDE, GAP = 320, 6


def thumbnail(pixels: np.ndarray) -> bytes:
    image = open_upright(pixels)
    image.thumbnail((SMALL, SMALL))
    return encode_png(np.atleast_3d(np.asarray(image)))


def false_colour(shares: np.ndarray) -> np.ndarray:
    """From rows and columns of numbers from 0 to 1."""
    steps = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(shares, steps, channel) for channel in _RAMP.T], axis=-1).astype(np.uint8)


def heat_map(shares: np.ndarray) -> bytes:
    return thumbnail(false_colour(shares))


def side_by_side(panels: Sequence[np.ndarray]) -> bytes:
    """One PNG of colour images, each small enough for a report."""
    images = [open_upright(panel).convert("RGB") for panel in panels]
    for image in images:
        image.thumbnail((SIDE, SIDE))
    height = max(image.height for image in images)
    padded = [
        np.pad(np.asarray(each), [(0, height - each.height), (0, GAP), (0, 0)], constant_values=255) for each in images
    ]
    return encode_png(np.hstack(padded)[:, :-GAP])


def tiled(images: Sequence[np.ndarray], columns: int, side: int) -> bytes:
    """One PNG with the images in rows, each in a square of this side."""
    sheet = Image.new("RGB", (columns * (side + 2) - 2, -(-len(images) // columns) * (side + 2) - 2), (128,) * 3)
    for at, pixels in enumerate(images):
        way = Image.Resampling.NEAREST if max(pixels.shape[:2]) < side else Image.Resampling.BILINEAR
        sheet.paste(
            open_upright(pixels).resize((side, side), way), (at % columns * (side + 2), at // columns * (side + 2))
        )
    return encode_png(np.asarray(sheet))


def outlined(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Enlarged, so that the box's line hides nothing."""
    factor = max(1, SMALL // max(pixels.shape[:2]))
    image = open_upright(pixels.repeat(factor, axis=0).repeat(factor, axis=1)).convert("RGB")
    ImageDraw.Draw(image).rectangle(
        (factor * box - [0, 0, 1, 1]).tolist(), outline=(255, 40, 40), width=max(image.size) // 80
    )
    return np.asarray(image)


def compact(pixels: np.ndarray, side: int) -> tuple[str, bytes]:
    """A file's suffix and its content. A tiny image stays exact, and a photo becomes a JPEG of at most this side."""
    if max(pixels.shape[:2]) <= EXACT:
        return "png", encode_png(pixels)
    image = open_upright(np.ascontiguousarray(pixels))
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.save(file := io.BytesIO(), "jpeg", quality=75)
    return "jpg", file.getvalue()


def upright_part(pixels: np.ndarray, fit: Transform, side: int) -> np.ndarray:
    """The photo in its own proportions, from the pixels that it was fitted to. What they cut away is black."""
    box = np.rint(fit.points(np.array([(0, 0), fit.source]))).astype(int).ravel().tolist()
    width, height = (max(round(side * each / max(fit.source)), 1) for each in fit.source)
    part = open_upright(pixels).crop((*box[:2], max(box[2], box[0] + 1), max(box[3], box[1] + 1)))
    return np.atleast_3d(np.asarray(part.resize((width, height), Image.Resampling.BILINEAR)))
