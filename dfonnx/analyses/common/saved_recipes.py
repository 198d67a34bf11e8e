"""The preprocessing that an earlier run or a profile recorded, which need not be given again."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from dfonnx import runs
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, SettingsError
from dfonnx.feeding.recipe import GIVEN, NUMBERS, ORDER, Recipe
from dfonnx.settings.shared import ModelSettings

S = TypeVar("S", bound=ModelSettings)

PROFILE_HEADER = "dfonnx-profile"  # the array that marks a file of `drift --save-profile`
PROFILE_FORMAT = 1
PROFILE_REMEDY = "Make it again from the reference's images, with --save-profile."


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
            result = runs.load_run(data.files[-1].resolve().parent, "fuzz")[1]
            if "int" not in result["input"]["dtype"]:
                return recipe_in(result["settings"]).only(NUMBERS, ORDER)
    return Recipe()


def is_profile(source: Any) -> bool:
    """Whether it is a file that `drift --save-profile` wrote, under any name."""
    try:
        with open(os.fspath(source), "rb") as file:
            start = file.read(64)
    except (TypeError, OSError):
        return False
    # The header is the archive's first entry, so even a file that was cut short is known.
    return start.startswith(b"PK") and PROFILE_HEADER.encode() in start


def with_profile(settings: S, path: Path, sha256: str, name: str) -> S:
    """With the profile's preprocessing. `sha256` and `name` are those of the model."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(str(archive[PROFILE_HEADER]))
        if header["format"] > PROFILE_FORMAT:
            raise DataError(f"The profile {path} was written by a newer dfonnx. Upgrade dfonnx.")
        if header["sha256"] != sha256:
            raise DataError(f"The profile {path} was made with another model than {name}. {PROFILE_REMEDY}")
        return with_saved(settings, recipe_in(header["options"]))
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        RecursionError,
        BadZipFile,
        zlib.error,
        SettingsError,
    ) as cause:
        raise DataError(f"The profile {path} is damaged ({cause}). {PROFILE_REMEDY}") from cause
