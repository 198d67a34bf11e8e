"""The preprocessing that an earlier run or a profile recorded, which need not be given again."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from dfonnx import runs
from dfonnx.analyses.common.profile_header import reading_profile
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError
from dfonnx.feeding.recipe import GIVEN, NUMBERS, ORDER, Recipe
from dfonnx.graph.model import Model
from dfonnx.settings.shared import ModelSettings

S = TypeVar("S", bound=ModelSettings)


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


def with_profile(settings: S, path: Path, model: Model) -> S:
    """With the profile's preprocessing and task."""
    with reading_profile(path, model.sha256, model.name) as (header, _):
        saved = header["options"]
        return with_saved(replace(settings, task=settings.task or saved.get("task")), recipe_in(saved))
