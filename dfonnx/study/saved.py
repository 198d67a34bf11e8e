"""Knowing a drift profile, and reading what it says of the model and the options that it was made with."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any, TypeVar
from zipfile import BadZipFile

import msgspec
import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, SettingsError
from dfonnx.feeding.recipe import GIVEN, NUMBERS, ORDER, Recipe
from dfonnx.graph.model import Model
from dfonnx.options.shared import ModelSettings
from dfonnx.runs import folders

PROFILE_HEADER = "dfonnx-profile"  # the array that marks a file of `drift --save-profile`
FORMAT = 1
REMEDY = "Make it again: give the reference's images as --reference, and add --save-profile."
# What NumPy, zipfile, json, msgspec and the options' parsers raise on a file that is not as it was written.
_DAMAGE = (
    *(OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, MemoryError, OverflowError, SyntaxError),
    *(TokenError, BadZipFile, zlib.error, msgspec.ValidationError, SettingsError),
)

S = TypeVar("S", bound=ModelSettings)


class _Standing(msgspec.Struct):
    labelled: Annotated[int, msgspec.Meta(ge=0)]
    accuracy: Annotated[float, msgspec.Meta(ge=0, le=1)] | None


class _Header(msgspec.Struct):
    format: int
    sha256: str
    options: dict[str, Any]
    standing: _Standing | None = None


def is_profile(source: Any) -> bool:
    """Whether it is a file that `drift --save-profile` wrote, under any name."""
    try:
        with open(os.fspath(source), "rb") as file:
            start = file.read(64)
    except (TypeError, OSError):
        return False
    # The header is the archive's first entry, so even a file that was cut short is known.
    return start.startswith(b"PK") and PROFILE_HEADER.encode() in start


@contextmanager
def reading_profile(path: Path, sha256: str, name: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Its header and its arrays, if it is of the model with this `sha256` and `name`. What fails inside is damage."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(str(archive[PROFILE_HEADER]))
            msgspec.convert(header, _Header)
            if header["format"] > FORMAT:
                raise DataError(f"The profile {path} was written by a newer dfonnx. Upgrade dfonnx.")
            if header["sha256"] != sha256:
                raise DataError(f"The profile {path} was made with another model than {name}. {REMEDY}")
            yield header, archive
    except _DAMAGE as cause:
        reason = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
        raise DataError(f"The profile {path} is damaged ({reason}). {REMEDY}") from cause


def recipe_in(saved: Mapping[str, Any]) -> Recipe:
    """A user's function is saved by its name alone, so then the numbers are unknown."""
    recipe = Recipe.of({**saved, "preprocess": None}, GIVEN)
    return recipe.without(NUMBERS, ORDER) if saved.get("preprocess") else recipe


def with_saved(settings: S, saved: Recipe) -> S:
    """With the saved parts for which the options give nothing."""
    given = Recipe.given(settings, saved.values.get("size") or (1, 1))
    completed = given.completed(saved)
    return replace(settings, **{name: value for name, value in completed.values.items() if name not in given.values})


def of_failures(data: Dataset) -> Recipe:
    """For a run's failures/ as DATA. Every image is answered wrongly there, so its labels can verify nothing."""
    if data.final_labels and data.files:
        with suppress(DataError, KeyError, TypeError):
            result = folders.load_run(data.files[-1].resolve().parent, "fuzz")[1]
            if "int" not in result["input"]["dtype"]:
                return recipe_in(result["settings"]).only(NUMBERS, ORDER)
    return Recipe()


def with_profile(settings: S, path: Path, model: Model) -> S:
    """With the profile's preprocessing and task."""
    with reading_profile(path, model.sha256, model.name) as (header, _):
        saved = header["options"]
        return with_saved(replace(settings, task=settings.task or saved.get("task")), recipe_in(saved))
