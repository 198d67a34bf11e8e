"""From files and arrays to upright uint8 pixels at the model's input size."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from dfonnx.data.dataset import Images

MAX_PIXELS = 2 * 89_478_485  # where Pillow stops
FITTED = "dfonnx-fitted"  # a PNG with this note is at a model's input size, and must not be cropped again
# Not all that Pillow knows: some of its formats start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")

warnings.filterwarnings("ignore", module=r"PIL\.")  # about large images and odd metadata, from any thread


@dataclass(frozen=True)
class Frame:
    """The size of a model's input, and how an image meets it."""

    height: int
    width: int
    channels: int
    fit: str = "stretch"
    resize: int | None = None
    pad_value: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


def decode(images: Images, frame: Frame) -> tuple[np.ndarray, dict[int, str]]:
    """NHWC pixels, and for each position that could not be read, the reason."""
    in_place = frame.resize in (None, min(frame.height, frame.width))
    if isinstance(images, np.ndarray) and images.shape[1:] == frame.shape and in_place:
        return np.require(images, requirements=["C", "W"]), {}
    pixels, problems = np.zeros((len(images), *frame.shape), np.uint8), {}
    for position, source in enumerate(images):
        try:
            pixels[position] = np.asarray(_fit(open_upright(source), frame)).reshape(frame.shape)
        except UnidentifiedImageError:
            problems[position] = "it is empty, or not an image"
        except Image.DecompressionBombError:
            problems[position] = f"it is over the limit of {MAX_PIXELS:,} pixels"
        except Exception as cause:  # Pillow's decoders raise nearly anything on a damaged file
            problems[position] = getattr(cause, "strerror", None) or f"it is truncated or damaged ({cause})"
    return pixels, problems


def open_upright(source: Path | bytes | np.ndarray) -> Image.Image:
    if isinstance(source, np.ndarray):
        return Image.fromarray(source[..., 0] if source.shape[2] == 1 else source)
    Image.init()
    known = [name for name in FORMATS if name in Image.OPEN]
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=known) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    return image


def encode_png(pixels: np.ndarray, *, fitted: bool = False) -> bytes:
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    if fitted:
        notes.add_text(FITTED, "yes")
    open_upright(pixels).save(file, "PNG", pnginfo=notes, compress_level=3)
    return file.getvalue()


def _eight_bit(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    # convert() would clip these at 255.
    values = np.nan_to_num(np.asarray(image, np.float32))
    top = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255 if values.max() > 1 else 1
    return Image.fromarray(np.rint(np.clip(values * (255 / top), 0, 255)).astype(np.uint8))


def _fit(image: Image.Image, frame: Frame) -> Image.Image:
    size, mode = (frame.width, frame.height), "L" if frame.channels == 1 else "RGB"
    fitted, image = FITTED in image.info, _eight_bit(image)
    image = image if image.mode == mode else image.convert(mode)
    if frame.fit == "stretch" or fitted:
        return image.resize(size, Image.Resampling.BILINEAR)
    width, height = image.size
    if frame.fit == "letterbox":
        factor = min(frame.width / width, frame.height / height)
        inner = max(1, round(width * factor)), max(1, round(height * factor))
        canvas = Image.new(mode, size, (frame.pad_value,) * frame.channels)
        corner = (frame.width - inner[0]) // 2, (frame.height - inner[1]) // 2
        canvas.paste(image.resize(inner, Image.Resampling.BILINEAR), corner)
        return canvas
    # The sizes are rounded as torchvision's Resize and CenterCrop round them.
    factor = max((frame.resize or 0) / min(width, height), frame.width / width, frame.height / height)
    outer = max(frame.width, int(width * factor + 1e-9)), max(frame.height, int(height * factor + 1e-9))
    if outer[0] * outer[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    left, top = round((outer[0] - frame.width) / 2), round((outer[1] - frame.height) / 2)
    return image.resize(outer, Image.Resampling.BILINEAR).crop((left, top, left + frame.width, top + frame.height))
