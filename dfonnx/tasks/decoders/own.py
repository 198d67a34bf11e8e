"""The user's own decoder: a function from one image's outputs, and the input's size, to boxes, scores and classes."""

from __future__ import annotations

import hashlib
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from dfonnx.errors import SettingsError, suggest, users_code
from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head

_LOADING = threading.RLock()


@dataclass(frozen=True)
class FileFunction:
    """It is pickled as a file and a name, so a worker loads the function for itself."""

    path: Path
    name: str
    digest: str  # of the file's path and contents, so that an edited file is loaded again

    def load(self) -> Callable[..., Any]:
        with _LOADING:
            key = f"_dfonnx_decoder_{self.digest}"
            module = sys.modules.get(key) or self._run_file(key)
        function = getattr(module, self.name, None)
        if not callable(function):
            choices = [name for name, value in vars(module).items() if callable(value)]
            remedy = suggest(self.name, choices) if choices else "Define it there."
            raise SettingsError(f"--decoder: {self.path.name} has no function '{self.name}'. {remedy}")
        return function

    def __call__(self, *arguments: Any) -> Any:
        return self.load()(*arguments)

    def _run_file(self, key: str) -> ModuleType:
        module = ModuleType(key)
        module.__file__ = str(self.path)
        source = _read(self.path)
        sys.modules[key] = module  # a dataclass in the file looks its module up
        try:
            with users_code(f"{self.path.name}, which --decoder names"):
                exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
        return module


@dataclass(frozen=True, kw_only=True)
class Own(Head):
    name: str
    function: Callable[..., Any]

    @classmethod
    def of(cls, given: str | Callable[..., Any], clues: Clues) -> Own:
        outputs = tuple(clues.useful if clues.settings.output else clues.outputs)
        if callable(given):
            name = getattr(given, "__name__", type(given).__name__)
            return cls(outputs=outputs, size=clues.size, names=class_names(clues.metadata), name=name, function=given)
        file, _, name = given.rpartition(":")
        path = Path(file).expanduser().resolve()
        function = FileFunction(path, name, hashlib.sha256(bytes(path) + _read(path)).hexdigest()[:16])
        function.load()  # so that a mistake shows before any image is read
        return cls(outputs=outputs, size=clues.size, names=class_names(clues.metadata), name=given, function=function)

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


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as cause:
        raise SettingsError(f"--decoder: cannot read {path}: {cause.strerror}. Check the path.") from None
