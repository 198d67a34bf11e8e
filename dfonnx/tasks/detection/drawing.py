"""Boxes drawn on the pixels that a model saw."""

import itertools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dfonnx.runs.mistakes import Stroke
from dfonnx.tasks.detection.boxes import Boxes, upright
from dfonnx.tasks.sketching import grid_for, outlines, stroke

SMALLEST_SIDE = 320  # a smaller image is enlarged, so that the captions can be read
FOUND, CULPRIT = (0, 150, 255), (255, 30, 30)
MOST_CAPTIONS, MOST_SKETCHED = 8, 40
TINTS = ((0, 230, 120), (255, 220, 0), (230, 60, 230), (0, 220, 230), (255, 130, 0))
SURE = 0.3  # the confidence from which a keypoint is drawn
_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (5, 11, 13, 15), (6, 12, 14, 16), (11, 12))
BONES = np.array([ends for limb in _LIMBS for ends in itertools.pairwise(limb)])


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
        _part(image, boxes[rank : rank + 1], zoom)
        _outline(pen, boxes.boxes[rank] * zoom, FOUND, int(boxes.corners is None), caption * captioned)
    for box in () if culprit is None else culprit.boxes:
        _outline(pen, box * zoom, CULPRIT, 2, words)
    return np.asarray(image)


def _part(image: Image.Image, one: Boxes, zoom: float) -> None:
    if one.corners is not None:
        ImageDraw.Draw(image).polygon((one.corners[0] * zoom).ravel().tolist(), outline=FOUND)
    if one.keypoints is not None:
        draw_skeleton(image, one.keypoints[0] * (zoom, zoom, 1))
    if one.masks is not None and one.masks[0]:
        left, top, inside = one.masks[0].moved(np.diag([zoom, zoom, 1])).raster(*image.size)
        if inside.size:
            image.paste(TINTS[int(one.classes[0]) % len(TINTS)], (left, top), Image.fromarray(inside * np.uint8(120)))


def draw_skeleton(image: Image.Image, points: np.ndarray) -> None:
    """Rows of x, y and confidence. COCO's 17 are joined as a person's."""
    pen, is_sure = ImageDraw.Draw(image), (points[:, 2] >= SURE) & np.isfinite(points).all(axis=1)
    for ends in BONES if len(points) == BONES.max() + 1 else ():
        if is_sure[ends].all():
            pen.line(points[ends, :2].ravel().tolist(), TINTS[0], 2)
    for x, y, _ in points[is_sure].tolist():
        pen.ellipse((x - 2, y - 2, x + 2, y + 2), TINTS[1], "black")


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


def strokes_of(boxes: Boxes, size: tuple[int, int], names: list[str] | None) -> list[Stroke]:
    """Of boxes in the photo's own pixels. Without `names`, only their keypoints."""
    strokes, grid = [], grid_for(size)
    for one in (boxes[at : at + 1] for at in range(min(len(boxes), MOST_SKETCHED))):
        if names is not None:
            corners, score = (upright(one.boxes) if one.corners is None else one.corners)[0], float(one.scores[0])
            caption = class_name(int(one.classes[0]), names) + f" {score:.2f}" * (score < 1)
            strokes.append(stroke(corners[[0, 1, 2, 3, 0]], size, caption))
        if one.keypoints is not None:
            points = one.keypoints[0]
            is_sure = (points[:, 2] >= SURE) & np.isfinite(points).all(axis=1)
            bones = BONES[is_sure[BONES].all(axis=1)] if len(points) == BONES.max() + 1 else []
            strokes += [stroke(points[ends, :2], size) for ends in (*bones, *np.flatnonzero(is_sure)[:, None])]
        if one.masks is not None and one.masks[0]:
            left, top, inside = one.masks[0].moved(np.diag([*np.divide(grid, size), 1])).raster(*grid)
            strokes += outlines(
                np.pad(inside, [(top, grid[1] - top - len(inside)), (left, grid[0] - left - inside.shape[1])])
            )
    return strokes
