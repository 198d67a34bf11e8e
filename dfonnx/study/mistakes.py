"""From the slips of the largest clean pass to the mistakes of a result."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.formats.listing import ROW_MARK
from dfonnx.data.tables.cells import TABLE_SUFFIXES
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.mistakes import Confusion
from dfonnx.study.study import Study


def mistakes_of(
    study: Study[ModelSettings], groups: np.ndarray | None, slices: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """The result's fields. `groups` has a name for each input, and `slices` the ids in each."""
    tally, members, mistakes = study.recorder.tally, [set(each) for each in slices], []
    for slip in tally.slips.trimmed().kept:
        index = slip.mistake.index
        study.recorder.attachments |= slip.pictures
        own = [number for number, ids in enumerate(members, 1) if study.data.id(index) in ids]
        group = None if groups is None else groups[index]
        mistakes.append(
            replace(slip.mistake, id=study.data.id(index), group=group, slices=own, source=_source(study, index))
        )
    confusion = [Confusion(*pair, count) for pair, count in sorted(tally.confusion.items())]
    return {"mistakes": mistakes, "mistake_count": tally.slips.count, "confusion": confusion}


def _source(study: Study[ModelSettings], index: int) -> str | None:
    """Relative, so that a page which is passed on names no folder above the run."""
    data, path = study.data, study.recorder.data_path
    image = data.images[index] if isinstance(data.images, list) else None
    if isinstance(image, Path):
        path, row = image, ""
    elif path and path.is_file() and data.ids is None:
        row = f"{ROW_MARK}{data.id(index)}"
    elif path and path.suffix.lower() in TABLE_SUFFIXES:  # it lists rows of another file
        path, row = data.files[0], f"{ROW_MARK}{data.id(index)}"
    else:
        return None
    with suppress(ValueError):  # on another drive
        return Path(os.path.relpath(path, os.path.realpath(study.settings.out or ""))).as_posix() + row
    return None
