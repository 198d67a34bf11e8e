"""A function of the user's, which an option gives as FILE.py:FUNCTION."""

from __future__ import annotations

import hashlib
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from dfonnx.errors import SettingsError, suggest, users_code

_LOADING = threading.RLock()


@dataclass(frozen=True)
class FileFunction:
    """It is pickled as a file and a name, so a worker loads the function for itself."""

    option: str
    path: Path
    name: str
    digest: str  # of the file's path and contents, so that an edited file is loaded again

    def load(self) -> Callable[..., Any]:
        with _LOADING:
            key = f"_dfonnx_code_{self.digest}"
            module = sys.modules.get(key) or self._run_file(key)
        function = getattr(module, self.name, None)
        if not callable(function):
            choices = [name for name, value in vars(module).items() if callable(value)]
            remedy = suggest(self.name, choices) if choices else "Define it there."
            raise SettingsError(f"{self.option}: {self.path.name} has no function '{self.name}'. {remedy}")
        return function

    def __call__(self, *arguments: Any) -> Any:
        return self.load()(*arguments)

    def _run_file(self, key: str) -> ModuleType:
        module = ModuleType(key)
        module.__file__ = str(self.path)
        source = _read(self.option, self.path)
        sys.modules[key] = module  # a dataclass in the file looks its module up
        try:
            with users_code(f"{self.path.name}, which {self.option} names"):
                exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
        return module


def function_of(option: str, given: str | Callable[..., Any]) -> Callable[..., Any]:
    if callable(given):
        return given
    file, _, name = given.rpartition(":")
    path = Path(file).expanduser().resolve()
    function = FileFunction(option, path, name, hashlib.sha256(bytes(path) + _read(option, path)).hexdigest()[:16])
    function.load()  # so that a mistake shows before any image is read
    return function


def name_of(given: str | Callable[..., Any]) -> str:
    return given.rpartition(":")[2] if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


def _read(option: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as cause:
        raise SettingsError(f"{option}: cannot read {path}: {cause.strerror}. Check the path.") from None
