"""What goes to the people who label, and reading what comes back from an earlier round."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dfonnx.commands.select.options import SelectSettings
from dfonnx.commands.select.result import Selected
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.picks import labelled
from dfonnx.data.images.codecs import open_image
from dfonnx.data.images.decode import encode_png
from dfonnx.data.images.items import Source
from dfonnx.data.labels.matching import with_audit
from dfonnx.data.tables.cells import write_rows
from dfonnx.data.tables.names import spell
from dfonnx.errors import SettingsError
from dfonnx.files import write_file
from dfonnx.geometry import Fitted
from dfonnx.measures.intervals import rate
from dfonnx.runs import folders
from dfonnx.runs.result import Rate
from dfonnx.study.profile import Traces
from dfonnx.study.study import Study


def table(selected: Sequence[Selected], data: Dataset, named: bool) -> bytes:
    header = ["rank", "file", "predicted", "score", "error_probability", "reason", "audit", "label"]
    ids = set(data.ids or ())
    rows = [
        [
            rank,
            spell(entry.id, ids) if data.ids else int(entry.id),
            entry.predicted if isinstance(entry.predicted, int) and not named else entry.predicted_name,
            "" if entry.score is None else float(f"{entry.score:.6g}"),
            "" if entry.error_probability is None else round(entry.error_probability, 4),
            entry.reason,
            "yes" if entry.audit else "no",
            "",
        ]
        for rank, entry in enumerate(selected, 1)
    ]
    return write_rows([header, *rows])


def check_copy_target(folder: Path, data: Dataset) -> None:
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"--copy-to {folder} is a file. Give a folder.")
    if any(source.is_dir() and folder.resolve().is_relative_to(source.resolve()) for source in data.files):
        raise SettingsError(f"--copy-to {folder} lies inside the data, so the copies would join it. Choose another.")


def copy_images(selected: Sequence[Selected], data: Dataset, folder: Path) -> None:
    """Files keep their paths, so that the filled-in table labels the copies as it does the pool."""
    targets: dict[Path, int] = {}
    for entry in selected:
        target = folder / copy_name(data, entry.index)
        other = targets.setdefault(target, entry.index)
        if data.id(other) != data.id(entry.index):
            raise SettingsError(
                f"--copy-to would save both {data.id(other)} and {data.id(entry.index)} as {target}. "
                "List the images by their absolute paths."
            )
    for target, index in targets.items():
        if target.is_dir() or (target.exists() and target.read_bytes() != _content(data, index)):
            raise SettingsError(f"--copy-to would overwrite {target}, which is another image. Choose an empty folder.")
    for target, index in targets.items():
        if not target.exists():
            write_file(target, _content(data, index))


def _source(data: Dataset, index: int) -> Source:
    part = data.take(np.array([index]))
    source: Source = part.pixels[0] if isinstance(part, Fitted) else part[0]
    return source


def copy_name(data: Dataset, index: int) -> str:
    if data.ids:
        return "/".join(part.replace(":", "") for part in re.split(r"[/\\]", data.id(index)) if part not in ("", ".."))
    source = _source(data, index)
    if isinstance(source, np.ndarray):
        return f"{data.id(index)}.png"
    with open_image(source) as image:
        return f"{data.id(index)}.{str(image.format).lower()}"


def _content(data: Dataset, index: int) -> bytes:
    source = _source(data, index)
    if isinstance(source, np.ndarray):
        return encode_png(source)
    return source if isinstance(source, bytes) else source.read_bytes()


def with_earlier_audit(study: Study[SelectSettings]) -> Study[SelectSettings]:
    """Where a labelling tool has dropped the marks of the audit, the runs of --exclude still have them."""
    data, earlier = study.data, study.settings.exclude
    if not study.labels or data.audit is not None or not earlier:
        return study
    picked, audited = set(), set()
    for run in earlier:
        result = folders.load_run(Path(run), "select")[1]
        picked |= {each["id"] for each in result["selected"]}
        if not result["settings"].get("exclude"):  # a later round's audit is no sample of the whole pool
            audited |= {each["id"] for each in result["selected"] if each["audit"]}
    ids = [data.id(index) for index in range(len(data))]
    if not picked.issuperset(itertools.compress(ids, labelled(data))):
        return study
    data = replace(data, audit=np.array([id in audited for id in ids]))
    return replace(study, data=data, labels=with_audit(study.labels, data))


def ranked_accuracy(study: Study[SelectSettings], traces: Traces, wrong: np.ndarray) -> Rate | None:
    if not study.labels or study.data.audit is None:
        return None
    rows = (study.labels.known & ~study.data.audit)[traces.index]
    return rate(~wrong[rows]) if rows.any() else None
