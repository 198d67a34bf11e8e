"""What every decoder is. A family's class also has `read(clues, named)`, which gives a decoder or None.

`named` says that the user asked for this family, so that only the shapes must fit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from dfonnx.tasks.clues import Output

Arrays = Mapping[str, np.ndarray]  # one image's outputs, without the batch axis
Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # left, top, right, bottom in input pixels; scores; classes


class Decoder(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def outputs(self) -> tuple[Output, ...]:
        """Those that it reads."""

    @property
    def class_count(self) -> int:
        """Without the background. It is 0 where the outputs do not show it."""

    @property
    def names(self) -> tuple[str, ...]:
        """The classes' names, if the model's metadata has them."""

    @property
    def counts_gaps(self) -> bool:
        """Whether a class's number is its category id minus one. COCO's ids skip ten numbers."""

    @property
    def needs_nms(self) -> bool: ...

    @property
    def part(self) -> str:
        """What its objects carry: keypoints, corners, or masks, whose prototypes are then its last output."""

    @property
    def keypoint_count(self) -> int: ...

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        """The boxes that score over `floor`, each with its best class, in any order.

        A part follows in further columns: x, y and confidence of each keypoint, a mask's coefficients, or x and y of
        four corners.
        """


@dataclass(frozen=True, kw_only=True)
class Head:
    """The fields that the built-in decoders share."""

    outputs: tuple[Output, ...]
    size: tuple[int, int]  # the input's height and width
    class_count: int = 0
    names: tuple[str, ...] = ()
    counts_gaps: bool = False
    normalised: bool = False  # its boxes run from 0 to 1

    part: str = ""
    keypoint_count: int = 0

    needs_nms: ClassVar[bool] = True

    def in_pixels(self, boxes: np.ndarray) -> np.ndarray:
        height, width = self.size
        boxes = boxes.astype(np.float64)
        return boxes * (width, height, width, height) if self.normalised else boxes
