"""The inputs that select hands to a labelling tool, and knowing them again when their labels come back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.pairing import match_images
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.tables.cells import read_rows, write_rows
from dfonnx.data.tables.columns import table_of
from dfonnx.errors import DataError

PICKS = "picks.csv"  # among YOLO files, which have no place for anything but boxes
DIGEST = "answers"  # its column that tells whether an image's file was changed


@dataclass(frozen=True)
class Pick:
    cell: str  # its id, as a table spells it
    file: str  # its path among the copies of --copy-to
    audit: bool = False
    reason: str = ""
    served: str = ""  # its path under the folder that Label Studio serves


@dataclass(frozen=True)
class Picked:
    """Each array has an entry for each of a data set's inputs."""

    picked: np.ndarray
    audit: np.ndarray


def picks_table(picks: Sequence[Pick], digests: Sequence[str]) -> bytes:
    rows = ([at + 1, pick.cell, "yes" if pick.audit else "no", digests[at]] for at, pick in enumerate(picks))
    return write_rows([["rank", "file", "audit", DIGEST], *rows])


def digests_in(dataset: Draft, path: Path) -> dict[int, str]:
    """From a `picks_table`, by the index of the input."""
    header, *rows = read_rows(path)
    if not {"file", DIGEST} <= set(header):
        return {}
    indices = match_images(dataset, path, [row[header.index("file")] for row in rows])
    return {index: row[header.index(DIGEST)] for index, row in zip(indices, rows, strict=True) if index is not None}


def picks_near(dataset: Draft, source: Path) -> Picked | None:
    """From the table among these labels, or from the select run in whose folder they lie."""
    place = Path(os.path.abspath(source))
    runs = [folder for folder in (place, *place.parents[:4]) if (folder / "result.json").is_file()]
    path = next(filter(os.path.isfile, [place / PICKS, *(run / "selected.csv" for run in runs)]), None)
    if path is None:
        return None
    dataset.files.insert(0, path)
    try:
        table = table_of(path, read_rows(path), labelled=False)
        return _locate(dataset, path, table.keys[0], table.audit) if table.audit and table.keys else None
    except DataError as error:
        raise DataError(
            f"{path} says which of these labels are the audit's, and cannot be used. Without it, rates would be taken "
            f"over images that were picked for being hard. {error}"
        ) from None


def _locate(dataset: Draft, source: Path, names: Sequence[str], audit: Sequence[bool]) -> Picked:
    found = Picked(np.zeros(len(dataset), bool), np.zeros(len(dataset), bool))
    for index, is_audit in zip(match_images(dataset, source, names), audit, strict=True):
        if index is not None:
            found.picked[index] = True
            found.audit[index] |= is_audit
    return found


def recall(dataset: Draft, found: Picked | None) -> None:
    """Note the audit, if these picks are what the labels are about. Most tools drop whatever marked them."""
    if found and dataset.audit is None and found.picked[labelled(dataset)].all():
        dataset.audit = found.audit


def labelled(dataset: Draft | Dataset) -> np.ndarray:
    labels = dataset.labels
    if isinstance(labels, np.ndarray):
        return np.asarray(~np.isnan(labels.reshape(len(labels), -1)).all(axis=1))
    entries = (labels.objects or labels.masks) if isinstance(labels, Annotations) else labels
    return np.array([entry is not None for entry in entries or [None] * len(dataset)])
