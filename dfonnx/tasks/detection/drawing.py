"""Boxes drawn on the pixels that a model saw."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dfonnx.tasks.detection.boxes import Boxes

SMALLEST_SIDE = 320  # a smaller image is enlarged, so that the captions can be read
FOUND, CULPRIT = (0, 150, 255), (255, 30, 30)
MOST_CAPTIONS = 8


def draw_boxes(
    pixels: np.ndarray, boxes: Boxes, names: list[str], culprit: Boxes | None = None, words: str = ""
) -> np.ndarray:
    """The `culprit` of a failure is drawn over the others in red, captioned with `words`."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    zoom = SMALLEST_SIDE / max(image.size)
    image = image.resize((max(1, round(image.width * zoom)), max(1, round(image.height * zoom))))
    pen = ImageDraw.Draw(image)
    for rank in reversed(range(len(boxes))):  # the best on top
        # In a failure's picture, other captions would hide what it is about.
        captioned = rank < MOST_CAPTIONS and culprit is None
        caption = f"{class_name(int(boxes.classes[rank]), names)} {boxes.scores[rank]:.2f}"
        _outline(pen, boxes.boxes[rank] * zoom, FOUND, 1, caption * captioned)
    for box in () if culprit is None else culprit.boxes:
        _outline(pen, box * zoom, CULPRIT, 2, words)
    return np.asarray(image)


def class_name(number: int, names: list[str]) -> str:
    return names[number] if 0 <= number < len(names) else f"class {number}"


def _outline(pen: ImageDraw.ImageDraw, box: np.ndarray, colour: tuple[int, int, int], width: int, caption: str) -> None:
    left, top, right, bottom = box.tolist()
    pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=width)
    if caption:
        font = ImageFont.load_default(12)
        length = pen.textlength(caption, font) + 4
        corner = max(0, min(left, pen.im.size[0] - length)), top - 14 if top >= 14 else min(bottom, pen.im.size[1] - 14)
        pen.rectangle((*corner, corner[0] + length, corner[1] + 14), fill=colour)
        pen.text((corner[0] + 2, corner[1]), caption, "white", font)
