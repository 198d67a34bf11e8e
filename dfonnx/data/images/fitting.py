"""Bringing an image to a model's input size, and recording where its contents went."""

from dataclasses import dataclass

from PIL import Image

from dfonnx.data.images import opencv

MAX_PIXELS = 2 * 89_478_485  # where Pillow stops
FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
}

Pair = tuple[int, int]
FitRow = tuple[float, float, float, float, float, float]  # a row of `geometry.Fitted.fits`


@dataclass(frozen=True)
class Frame:
    """The size of a model's input, and how an image meets it."""

    height: int
    width: int
    channels: int
    fit: str = "stretch"
    resize: int | None = None
    pad_value: int = 0
    interpolation: str = "bilinear"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


def fit_image(image: Image.Image, frame: Frame) -> tuple[Image.Image, FitRow]:
    """The image in the frame's size and channels, and how it got there."""
    mode = "L" if frame.channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    size, corner = FITS[frame.fit](image.width, image.height, frame)
    if frame.fit == "crop" and size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    row = (image.width, image.height, size[0] / image.width, size[1] / image.height, *corner)
    way = frame.interpolation
    resized = image.resize(size, FILTERS[way]) if way in FILTERS else opencv.resize(image, size, way)
    if size == (frame.width, frame.height):
        return resized, row
    canvas = Image.new(mode, (frame.width, frame.height), (frame.pad_value,) * frame.channels)
    canvas.paste(resized, corner)
    return canvas, row


def _stretch(width: int, height: int, frame: Frame) -> tuple[Pair, Pair]:
    return (frame.width, frame.height), (0, 0)


def _crop(width: int, height: int, frame: Frame) -> tuple[Pair, Pair]:
    # The sizes are rounded as torchvision's Resize and CenterCrop round them.
    factor = max((frame.resize or 0) / min(width, height), frame.width / width, frame.height / height)
    size = max(frame.width, int(width * factor + 1e-9)), max(frame.height, int(height * factor + 1e-9))
    left = round((size[0] - frame.width) / 2)
    top = round((size[1] - frame.height) / 2)
    return size, (-left, -top)


def _letterbox_corner(width: int, height: int, frame: Frame) -> tuple[Pair, Pair]:
    factor = min(frame.width / width, frame.height / height)
    size = max(1, round(width * factor)), max(1, round(height * factor))
    return size, (0, 0)


def _letterbox(width: int, height: int, frame: Frame) -> tuple[Pair, Pair]:
    size, _ = _letterbox_corner(width, height, frame)
    return size, ((frame.width - size[0]) // 2, (frame.height - size[1]) // 2)


# Each gives the size that an image is resized to, and where its top left corner then lies in the frame.
FITS = {"stretch": _stretch, "crop": _crop, "letterbox": _letterbox, "letterbox-corner": _letterbox_corner}
