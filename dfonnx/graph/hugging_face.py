"""A Hugging Face folder: which of its files is the model, and the settings files that lie beside a model."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dfonnx.errors import ModelError, some
from dfonnx.files import read_text

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
SUBFOLDER, USUAL_NAME = "onnx", "model.onnx"


@dataclass(frozen=True)
class Config:
    """One JSON file. Its `problem` is raised only by what needs the file, so that options can take its place."""

    path: Path
    values: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""

    @property
    def class_names(self) -> list[str]:
        """Those of `id2label`, unless they have gaps or are the placeholders that transformers makes up."""
        names = self.values.get("id2label")
        if not isinstance(names, dict) or names.keys() != set(map(str, range(len(names)))):
            return []
        listed = [str(names[str(number)]) for number in range(len(names))]
        return [] if all(re.fullmatch(r"LABEL_\d+", name) for name in listed) else listed


def model_file(path: Path) -> Path:
    """The path itself, or the ONNX file of a folder."""
    try:
        if not path.is_dir():
            return path
        found = sorted(file for folder in (path, path / SUBFOLDER) for file in folder.glob("*.onnx") if file.is_file())
    except OSError as cause:
        raise ModelError(f"{path} cannot be read: {cause.strerror}. Check its permissions.") from cause
    found = [file for file in found if not file.name.startswith(".")]
    found = [file for file in found if file.name == USUAL_NAME] or found
    if len(found) > 1:
        names = some(file.relative_to(path).as_posix() for file in found)
        raise ModelError(f"{path} holds several models: {names}. Give the file that you mean, such as {found[0]}.")
    if found:
        return found[0]
    if (path / CONFIG).is_file():
        raise ModelError(f"{path} holds no ONNX file. Export the model to {path / USUAL_NAME}, and try again.")
    raise ModelError(f"{path} is a folder without a model. Give the .onnx file; the model comes before the data.")


def config_beside(model: Path, name: str) -> Config | None:
    """In the model's folder or, for a model in onnx/, in the one above."""
    # A link is not followed, because the hub's cache links each file to a folder of nameless ones.
    folders = [model.parent]
    if model.absolute().parent.name == SUBFOLDER:
        folders.append(model.parent.parent if model.parent.name == SUBFOLDER else Path(".."))
    path = next((folder / name for folder in folders if (folder / name).is_file()), None)
    if path is None:
        return None
    try:
        values = json.loads(read_text(path, ModelError))
    except ModelError as cause:
        return Config(path, problem=str(cause))
    except (ValueError, RecursionError):
        values = None
    return Config(path, values) if isinstance(values, dict) else Config(path, problem=f"{path} is no JSON object.")
