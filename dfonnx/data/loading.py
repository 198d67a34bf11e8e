"""Opening DATA, whatever its kind."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data import arrays, idx, tables
from dfonnx.data.dataset import Dataset
from dfonnx.data.folders import FAILURES_MARK, IMAGE_SUFFIXES, read_folder
from dfonnx.data.parquet import read_parquet
from dfonnx.errors import DataError

DataSource = str | os.PathLike[str] | np.ndarray | tuple[Any, Any]
_KINDS = "Give a folder of images, an .npz, .npy, IDX or Parquet file, or a CSV that lists images."


def load_data(
    source: Any,
    labels: Any = None,
    limit: int | None = None,
    *,
    unlabelled: bool = False,
    sample: int | None = None,
    seed: int = 0,
    bit_depth: int | None = None,
) -> Dataset:
    if isinstance(source, str | os.PathLike):
        dataset = _open(Path(source), None if labels is not None else limit, labels is None and not unlabelled)
        dataset.files.append(Path(source))
    elif isinstance(source, tuple) and len(source) == 2:
        dataset = arrays.from_arrays("the data", *source)
    else:
        dataset = arrays.from_arrays("the data", source)
    if not len(dataset):
        raise DataError(f"{dataset.name} is empty: it holds no images. {_KINDS}")
    if unlabelled or (labels is not None and not dataset.final_labels):
        dataset.labels, dataset.folders = None, []
        dataset.warnings = [warning for warning in dataset.warnings if "label" not in warning]
    if labels is not None and not unlabelled and not dataset.final_labels:
        _attach(dataset, labels)
    if limit:
        if dataset.labels is not None and limit < len(dataset):
            dataset.uncut_labels = len({str(label) for label in dataset.labels if label is not None} - {"nan"})
        dataset.images, dataset.ids = dataset.images[:limit], dataset.ids and dataset.ids[:limit]
        dataset.audit = None if dataset.audit is None else dataset.audit[:limit]
        dataset.labels = None if dataset.labels is None else dataset.labels[:limit]
    return dataset


def _start(path: Path) -> bytes:
    if not os.path.exists(path):
        raise DataError(f"{path} does not exist. Check the path.")
    with arrays.reading(path), path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise DataError(f"{path} is empty. Save or copy it again.")
    return start


def _open(path: Path, limit: int | None, own_labels: bool) -> Dataset:
    if os.path.isdir(path):
        return _open_folder(path, limit, own_labels)
    start, suffix = _start(path), path.suffix.lower()
    if start.startswith(b"\x93NUMPY") or suffix == ".npy":
        return arrays.from_arrays(str(path), arrays.read_npy(path))
    if suffix == ".npz":
        return arrays.read_npz(path)
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return read_parquet(path, [path], limit)
    if suffix in IMAGE_SUFFIXES:
        return Dataset(str(path), [path], [path.name])
    if suffix in (".csv", ".tsv", ".txt"):
        return tables.listed_images(path)
    if idx.is_idx(start) or "ubyte" in path.name:
        return idx.read_idx_images(path, own_labels)
    raise DataError(f"{path} is of a kind that dfonnx does not read. {_KINDS}")


def _open_folder(path: Path, limit: int | None, own_labels: bool) -> Dataset:
    dataset, table = read_folder(path), path / "labels.csv"
    if not len(dataset) and (shards := sorted(path.glob("*.parquet"))):
        return read_parquet(path, shards, limit)
    if table.is_file() and (path / FAILURES_MARK).exists():
        tables.attach(dataset, tables.read_table(table))
        dataset.final_labels = True
    elif table.is_file() and own_labels:
        dataset.warnings.append(f"{table} is not read unless you ask for it: add --labels {table}.")
    return dataset


def _attach(dataset: Dataset, labels: Any) -> None:
    name = "--labels"
    if isinstance(labels, Path):
        start, name = _start(labels), str(labels)
        if start.startswith(b"PK\3\4"):
            raise DataError(f"{labels} is a workbook or an archive. Save the labels as CSV, or as one .npy array.")
        if not start.startswith(b"\x93NUMPY") and not idx.is_idx(start):
            tables.attach(dataset, tables.read_table(labels))
            return
        dataset.files.append(labels)
        labels = idx.read_idx(labels) if idx.is_idx(start) else arrays.read_npy(labels)
    dataset.labels, dataset.label_source = arrays.as_labels(name, labels, len(dataset)), name
