"""From files and arrays to upright uint8 pixels at the model's input size."""

import errno
import io
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from dfonnx.data.dataset import Files, Part
from dfonnx.data.images.codecs import Unreadable, check_one_page, open_image
from dfonnx.data.images.depth import Scale, deep_values
from dfonnx.data.images.fitting import MAX_PIXELS, Frame, fit_image
from dfonnx.errors import PlatformError
from dfonnx.geometry import Fitted

__all__ = ["Frame", "decode", "encode_png", "open_upright"]

FITTED = "dfonnx-fitted"  # a PNG with this note is at a model's input size, and must not be cropped again

warnings.filterwarnings("ignore", module=r"PIL\.")  # about large images and odd metadata, from any thread


def decode(part: Part, frame: Frame) -> tuple[Fitted, dict[int, str]]:
    """The images at the frame's size, and for each position that could not be read, the reason."""
    if isinstance(part, Fitted):
        return part, {}
    in_place = frame.resize in (None, min(frame.height, frame.width))
    if isinstance(part, np.ndarray) and part.shape[1:] == frame.shape and in_place:
        return Fitted.as_they_are(np.require(part, requirements=["C", "W"])), {}
    pixels, problems = np.zeros((len(part), *frame.shape), np.uint8), {}
    fits = Fitted.as_they_are(pixels).fits.copy()
    scale = part.scale if isinstance(part, Files) else Scale()
    for position, source in enumerate(part):
        try:
            image = open_upright(source, scale)
            image, fits[position] = fit_image(image, replace(frame, fit="stretch") if FITTED in image.info else frame)
            pixels[position] = np.asarray(image).reshape(frame.shape)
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
    return Fitted(pixels, fits), problems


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
