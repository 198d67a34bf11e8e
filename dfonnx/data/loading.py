"""Opening DATA, whatever its kind."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx import protocols
from dfonnx.data.cells import TABLE_SUFFIXES
from dfonnx.data.codecs import IMAGE_SUFFIXES
from dfonnx.data.dataset import Dataset
from dfonnx.data.depth import find_scale
from dfonnx.data.formats import arrays, coco, idx, tables, voc, yolo, yolo_yaml
from dfonnx.data.formats.folders import FAILURES_MARK, read_folder
from dfonnx.data.formats.listing import listed_images
from dfonnx.data.formats.memory import read_memory
from dfonnx.data.formats.parquet import read_parquet
from dfonnx.data.found_labels import read_labelled_folder
from dfonnx.data.label_files import attach_labels, first_bytes
from dfonnx.data.label_sizes import check_sizes
from dfonnx.data.sampling import cut
from dfonnx.data.splits import check_file_splits
from dfonnx.errors import DataError

DataSource = str | os.PathLike[str] | np.ndarray | tuple[Any, Any] | protocols.Dataset
_KINDS = (
    "Give a folder of images, an .npz, .npy, IDX or Parquet file, a table that lists images, "
    "a COCO JSON file or a YOLO data.yaml."
)


@dataclass(frozen=True)
class _Wanted:
    """What a reader needs to know of the options."""

    limit: int | None  # where it can apply while reading
    own_labels: bool
    unlabelled: bool
    bit_depth: int | None
    label_folder: Path | None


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
    """The first `limit` inputs, and of those `sample` at random. Ids stay what they are in the whole data."""
    own_labels = labels is None and not unlabelled
    if isinstance(source, str | os.PathLike):
        label_folder = labels if isinstance(labels, Path) and os.path.isdir(labels) else None
        wanted = _Wanted(limit if labels is None else None, own_labels, unlabelled, bit_depth, label_folder)
        dataset = _open(Path(source), wanted)
        dataset.files.append(Path(source))
    else:
        dataset = read_memory(source, limit, labelled=own_labels, bit_depth=bit_depth)
    if not len(dataset):
        raise DataError(f"{dataset.name} is empty: it holds no images. {_KINDS}")
    if unlabelled or (labels is not None and not dataset.final_labels):
        dataset.labels, dataset.folders, dataset.label_names, dataset.uncut_labels = None, [], [], 0
    if labels is not None and not unlabelled and not dataset.final_labels:
        attach_labels(dataset, labels)
    if isinstance(source, str | os.PathLike) and isinstance(dataset.images, list):
        # Before the cut, so that an image has the same pixels in every sample.
        dataset.scale = find_scale(dataset.name, dataset.images, bit_depth)
    cut(dataset, limit, sample, seed)
    check_sizes(dataset)
    return dataset


def _open(path: Path, wanted: _Wanted) -> Dataset:
    if os.path.isdir(path):
        return _open_folder(path, wanted)
    if path.suffix.lower() == ".parquet" and not os.path.exists(path) and (shards := _matching(path)):
        return _open_shards(path, shards, wanted)
    start, suffix = first_bytes(path), path.suffix.lower()
    if start.startswith(b"\x93NUMPY") or suffix == ".npy":
        return arrays.from_arrays(str(path), arrays.read_npy(path), bit_depth=wanted.bit_depth)
    if suffix == ".npz":
        return arrays.read_npz(path, wanted.bit_depth)
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return read_parquet(path, [path], wanted.limit)
    if suffix in IMAGE_SUFFIXES:
        return Dataset(str(path), [path], [path.name])
    if suffix == ".json":
        return coco.read_coco(path, labelled=wanted.own_labels)
    if suffix in yolo.YAML_SUFFIXES:
        return yolo_yaml.read_yolo_yaml(path, labelled=wanted.own_labels)
    if suffix in TABLE_SUFFIXES:
        return listed_images(path, labelled=wanted.own_labels)
    if idx.is_idx(start) or "ubyte" in path.name:
        return idx.read_idx_images(path, wanted.own_labels, wanted.bit_depth)
    raise DataError(f"{path} is of a kind that dfonnx does not read. {_KINDS}")


def _matching(pattern: Path) -> list[Path]:
    return sorted(pattern.parent / name for name in glob.glob(pattern.name, root_dir=pattern.parent))


def _open_shards(name: Path, shards: list[Path], wanted: _Wanted) -> Dataset:
    if not wanted.unlabelled:
        check_file_splits(name, shards)
    return read_parquet(name, shards, wanted.limit)


def _open_folder(path: Path, wanted: _Wanted) -> Dataset:
    if photos := voc.photo_folder(path):
        return voc.read_voc(path, photos, labelled=wanted.own_labels)
    if (path / FAILURES_MARK).exists() and (path / "labels.csv").is_file() and not wanted.unlabelled:
        dataset = read_folder(path)
        tables.attach(dataset, tables.read_table(path / "labels.csv"))
        dataset.final_labels = True
        return dataset
    dataset = read_labelled_folder(path) if wanted.own_labels else read_folder(path, wanted.label_folder)
    if not len(dataset) and (shards := _matching(path / "*.parquet")):
        return _open_shards(path, shards, wanted)
    return dataset
