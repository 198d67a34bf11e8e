"""The user's own decoder: a function from one image's outputs, and the input's size, to boxes, scores and classes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.errors import SettingsError, users_code
from dfonnx.graph.ultralytics import class_names
from dfonnx.options.code import function_of, name_of
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head


@dataclass(frozen=True, kw_only=True)
class Own(Head):
    name: str
    function: Callable[..., Any]

    @classmethod
    def of(cls, given: str | Callable[..., Any], clues: Clues) -> Own:
        outputs = tuple(clues.useful if clues.settings.output else clues.outputs)
        name, function = given if isinstance(given, str) else name_of(given), function_of("--decoder", given)
        return cls(outputs=outputs, size=clues.size, names=class_names(clues.metadata), name=name, function=function)

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        # Copies, because decoding code often works in place.
        batch = {output.name: np.array(outputs[output.name])[None] for output in self.outputs}
        with users_code(f"the decoder {self.name}"):
            result = self.function(batch, self.size)
        boxes, scores, classes = self._validated(result)
        checking.check_scores(self.name, scores)
        checking.check_whole(self.name, classes)
        kept = scores > floor
        checking.check_pixels(self.name, boxes[kept], self.size)
        return boxes[kept], scores[kept], classes[kept]

    def _validated(self, result: Any) -> Found:
        try:
            boxes, scores, classes = (np.asarray(part, np.float64) for part in result)
        except (TypeError, ValueError):
            raise self._bad_result(f"a {type(result).__name__} that is not three arrays of numbers") from None
        if not (boxes.size or scores.size or classes.size):
            return boxes.reshape(0, 4), scores.ravel(), classes.ravel()
        if scores.ndim != 1 or boxes.shape != (len(scores), 4) or classes.shape != scores.shape:
            raise self._bad_result(f"the shapes {list(boxes.shape)}, {list(scores.shape)} and {list(classes.shape)}")
        if not all(np.isfinite(part).all() for part in (boxes, scores, classes)):
            raise self._bad_result("NaN or infinity")
        if classes.min() < 0:
            raise self._bad_result("a negative class")
        return boxes, scores, classes

    def _bad_result(self, what: str) -> SettingsError:
        return SettingsError(
            f"--decoder: {self.name} returned {what}. "
            "Return boxes [n, 4] as left, top, right, bottom in the input's pixels, scores [n] and classes [n]."
        )
