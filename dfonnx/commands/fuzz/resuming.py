"""Carrying on a partial run."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.search import Search
from dfonnx.errors import DataError, SettingsError
from dfonnx.options.declaring import flag
from dfonnx.options.shared import BASELINE_KEYS, override
from dfonnx.runs import folders
from dfonnx.study.saved import recipe_in, with_saved

CHECKPOINT = "checkpoint.npz"
_DECISIVE = (
    *("strategy", "queries", "seed", "bounds", "operators", "ranges", "top", "epsilon", "layers", "tap", "tap_tensor"),
    *("task", "tolerance", "nms_iou", "bit_depth", "conditions"),
    # All that says how a model is fed and read. A preset is saved as the values that it stands for.
    *(name for name in BASELINE_KEYS if name not in ("preset", "channels")),
)


def find_partial(out: Path | None) -> tuple[Path, dict[str, Any]]:
    if out is None:
        raise SettingsError("--resume needs the folder of the partial run. Give it with --out.")
    folder, result = folders.load_run(
        out / folders.PARTIAL if (out / folders.PARTIAL / folders.RESULT).exists() else out, "fuzz"
    )
    if not result.get("partial"):
        raise SettingsError(f"The run in {out} is complete, so there is nothing to resume. Drop --resume.")
    return folder, result


def as_saved(settings: FuzzSettings, earlier: dict[str, Any]) -> FuzzSettings:
    """With the run's task, and its preprocessing wherever the options leave that to a file or to the labels."""
    old, own = earlier["settings"], settings.baseline_options or {}
    settings = with_saved(replace(settings, task=settings.task or earlier["task"]), recipe_in(old))
    if not (theirs := old.get("baseline_preprocessing")):
        return settings
    return replace(settings, baseline_options=override(recipe_in(theirs).values, own))


def resume(search: Search, folder: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    """`now` is this run's result so far."""
    for key in ("model", "baseline"):
        if (earlier[key] or {}).get("sha256") != (now[key] or {}).get("sha256"):
            raise SettingsError(f"The run in {folder} had another {key}. Give that one, or drop --resume.")
    for name in _DECISIVE:
        if (before := earlier["settings"].get(name)) != now["settings"].get(name):
            raise SettingsError(f"The run in {folder} had {flag(name)} {before}. Give the same, or drop --resume.")
    if earlier["baseline"]:
        _check_baseline_options(folder, earlier["settings"], now["settings"])
    try:
        same_seeds = search.restore((folder / CHECKPOINT).read_bytes())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise DataError(f"{folder / CHECKPOINT} is missing or damaged. Run again without --resume.") from None
    if not same_seeds:
        raise SettingsError(f"The run in {folder} had other images or labels. Give the same, or drop --resume.")


def _check_baseline_options(folder: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    before, after = (settings.get("baseline_options") or {} for settings in (earlier, now))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            had = f"{name} = {before[name]}" if name in before else f"no {name}"
            raise SettingsError(f"The run in {folder} had {had} under [baseline]. Give the same, or drop --resume.")
