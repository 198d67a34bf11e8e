"""--export: the picks with the model's answers filled in, for a labelling tool."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.commands.select.handover import copy_name
from dfonnx.commands.select.options import SelectSettings
from dfonnx.commands.select.result import Selected
from dfonnx.data.formats.label_studio_tasks import FORM
from dfonnx.data.formats.picks import Pick
from dfonnx.data.tables.names import spell
from dfonnx.errors import SettingsError
from dfonnx.runtime.batches import Batch
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Exportable

AT_ONCE = 16  # of answers that are too large to keep


@dataclass(frozen=True)
class _Answers:
    index: np.ndarray
    answers: np.ndarray


def check(study: Study[SelectSettings]) -> None:
    """Refuse now what could not be written, or would not read back."""
    settings = study.settings
    if not settings.export:
        return
    study.protect([], list(_exporter(study).export(settings.export, [], (), study.names)))
    if settings.label_offset and not study.names and "label_offset" in study.task.options:
        raise SettingsError(
            "--export would call the classes by their indices, which --label-offset would shift when they come back. "
            "Name them with --classes FILE."
        )
    if settings.export == FORM and not settings.copy_to:
        _served_folder(study)


def attach(study: Study[SelectSettings], selected: Sequence[Selected], answers: np.ndarray) -> None:
    form, data = study.settings.export, study.data
    if not form:
        return
    ids = set(data.ids or ())
    picks = [Pick(spell(each.id, ids), copy_name(data, each.index), each.audit, each.reason) for each in selected]
    if form == FORM:
        folder, files = _places(study, selected, picks)
        study.recorder.resolved["served_folder"] = folder
        picks = [
            replace(pick, served=file.relative_to(folder.parent).as_posix())
            for pick, file in zip(picks, files, strict=True)
        ]
    given = _again(study, [each.index for each in selected]) if study.task.bulky else answers
    study.recorder.attachments |= _exporter(study).export(form, picks, given, study.names)


def _files(study: Study[SelectSettings]) -> list[Path]:
    images = study.data.images
    return (
        [Path(os.path.abspath(each)) for each in images if isinstance(each, Path)] if isinstance(images, list) else []
    )


def _places(study: Study[SelectSettings], selected: Sequence[Selected], picks: list[Pick]) -> tuple[Path, list[Path]]:
    """The folder that Label Studio must serve, and each pick's file in it."""
    if study.settings.copy_to:
        folder = Path(os.path.abspath(study.settings.copy_to))
        return folder, [folder / pick.file for pick in picks]
    files = _files(study)
    return _served_folder(study), [files[each.index] for each in selected]


def _served_folder(study: Study[SelectSettings]) -> Path:
    """Of all the images, so that every round's tasks work in one project."""
    if not (files := _files(study)):
        raise SettingsError(f"Label Studio shows files, and {study.data.name} has none. Add --copy-to DIR.")
    try:
        return Path(os.path.commonpath({file.parent for file in files}))
    except ValueError:
        raise SettingsError(
            f"Label Studio serves one folder, and the images of {study.data.name} lie on two drives. Add --copy-to DIR."
        ) from None


def _again(study: Study[SelectSettings], indices: list[int]) -> Iterator[Any]:
    for start in range(0, len(indices), AT_ONCE):
        part = indices[start : start + AT_ONCE]
        found = study.run(_answer, study.sources(), np.sort(part), counted=False)
        yield from map(dict(zip(found.index.tolist(), found.answers, strict=True)).__getitem__, part)


def _answer(batch: Batch) -> _Answers:
    return _Answers(batch.indices, batch.model.task.answers(batch.model.predict()))


def _exporter(study: Study[SelectSettings]) -> Exportable:
    if not isinstance(study.task, Exportable):
        raise SettingsError(
            f"--export {study.settings.export} cannot hold the answers of the {study.task.kind} task. Drop it, or set "
            "--task or --decoder."
        )
    return study.task
