"""From files and arrays to upright uint8 pixels at the model's input size."""

from __future__ import annotations

import errno
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from dfonnx.data.codecs import Unreadable, check_one_page, open_image
from dfonnx.data.dataset import Files, Images, Scale
from dfonnx.data.depth import deep_values
from dfonnx.errors import PlatformError

MAX_PIXELS = 2 * 89_478_485  # where Pillow stops
FITTED = "dfonnx-fitted"  # a PNG with this note is at a model's input size, and must not be cropped again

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
    scale = images.scale if isinstance(images, Files) else Scale()
    for position, source in enumerate(images):
        try:
            pixels[position] = np.asarray(_fit(open_upright(source, scale), frame)).reshape(frame.shape)
        except Unreadable as reason:
            problems[position] = str(reason)
        except Image.DecompressionBombError:
            problems[position] = f"it is over the limit of {MAX_PIXELS:,} pixels"
        except Exception as cause:  # Pillow's decoders raise nearly anything on a damaged file
            if _is_out_of_memory(cause):
                # Skipping a sound image would make the result depend on what else the machine is doing.
                name = source if isinstance(source, Path) else "an image"
                raise PlatformError(
                    f"No memory was left while decoding {name}. Use fewer --threads, or smaller images."
                ) from None
            problems[position] = getattr(cause, "strerror", None) or f"it is truncated or damaged ({cause})"
    return pixels, problems


def open_upright(source: Path | bytes | np.ndarray, scale: Scale | None = None) -> Image.Image:
    """With at most 8 bits a channel."""
    if isinstance(source, np.ndarray):
        return Image.fromarray(source[..., 0] if source.shape[2] == 1 else source)
    with open_image(source) as image:
        check_one_page(image)
        reduced = deep_values(source, image, scale or Scale())
        image.load()
        upright: Image.Image = image
        if reduced is not None:
            upright = Image.fromarray(reduced)
            upright.info = {key: value for key, value in image.info.items() if key != "transparency"}
        ImageOps.exif_transpose(upright, in_place=True)
    return upright


def encode_png(pixels: np.ndarray, *, fitted: bool = False) -> bytes:
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    if fitted:
        notes.add_text(FITTED, "yes")
    open_upright(pixels).save(file, "PNG", pnginfo=notes, compress_level=3)
    return file.getvalue()


def _is_out_of_memory(cause: Exception) -> bool:
    from_system = getattr(cause, "errno", None) == errno.ENOMEM
    return isinstance(cause, MemoryError) or from_system or str(cause).startswith("out of memory")


def _fit(image: Image.Image, frame: Frame) -> Image.Image:
    size, mode = (frame.width, frame.height), "L" if frame.channels == 1 else "RGB"
    fitted = FITTED in image.info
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
