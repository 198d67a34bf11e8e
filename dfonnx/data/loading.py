"""Opening DATA, whatever its kind."""

import glob
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx import protocols
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import arrays, coco, idx, voc, yolo, yolo_yaml
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import FAILURES_MARK, check_file_splits, read_folder
from dfonnx.data.formats.found_labels import read_labelled_folder
from dfonnx.data.formats.label_files import attach_labels, first_bytes
from dfonnx.data.formats.label_sizes import check_sizes
from dfonnx.data.formats.listing import listed_images, listed_rows
from dfonnx.data.formats.memory import read_memory
from dfonnx.data.formats.parquet import read_parquet
from dfonnx.data.formats.tables import attach
from dfonnx.data.images.codecs import IMAGE_SUFFIXES
from dfonnx.data.images.depth import find_scale
from dfonnx.data.sampling import cut
from dfonnx.data.tables.cells import TABLE_SUFFIXES
from dfonnx.data.tables.columns import Columns, read_table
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
    columns: Columns


def load_data(
    source: Any,
    labels: Any = None,
    limit: int | None = None,
    *,
    unlabelled: bool = False,
    sample: int | None = None,
    seed: int = 0,
    bit_depth: int | None = None,
    columns: Columns = Columns(),
    label_format: str | None = None,
    class_map: Any = None,
) -> Dataset:
    """The first `limit` inputs, and of those `sample` at random. Ids stay what they are in the whole data."""
    own_labels = labels is None and not unlabelled
    if label_format and own_labels:
        raise DataError("--label-format says what --labels holds. Name the labels' file or folder with --labels.")
    if isinstance(source, str | os.PathLike):
        label_folder = labels if isinstance(labels, Path) and os.path.isdir(labels) else None
        wanted = _Wanted(
            limit if labels is None else None,
            own_labels,
            unlabelled,
            bit_depth,
            label_folder,
            columns if labels is None else Columns(group=columns.group),
        )
        dataset = _open(Path(source), wanted)
        dataset.files.append(Path(source))
    else:
        dataset = read_memory(source, limit, labelled=own_labels, bit_depth=bit_depth)
    if not len(dataset):
        raise DataError(f"{dataset.name} is empty: it holds no images. {_KINDS}")
    if unlabelled or (labels is not None and not dataset.final_labels):
        dataset.labels, dataset.folders, dataset.label_names = None, [], []
    if labels is not None and not unlabelled and not dataset.final_labels:
        attach_labels(dataset, labels, columns, label_format)
    if isinstance(source, str | os.PathLike) and isinstance(dataset.images, list):
        # Before the cut, so that an image has the same pixels in every sample.
        dataset.scale = find_scale(dataset.name, dataset.images, bit_depth)
    finished = cut(dataset.finished(class_map), limit, sample, seed)
    check_sizes(finished)
    return finished


def _open(path: Path, wanted: _Wanted) -> Draft:
    if os.path.isdir(path):
        return _open_folder(path, wanted)
    if path.suffix.lower() == ".parquet" and not os.path.exists(path) and (shards := _matching(path)):
        return _open_shards(path, shards, wanted)
    start, suffix = first_bytes(path), path.suffix.lower()
    if start.startswith(b"\x93NUMPY") or suffix == ".npy":
        return arrays.from_arrays(str(path), arrays.read_npy(path), bit_depth=wanted.bit_depth)
    if suffix == ".npz":
        return arrays.read_npz(path, wanted.bit_depth, wanted.columns.group)
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return read_parquet(path, [path], wanted.limit)
    if suffix in IMAGE_SUFFIXES:
        return Draft(str(path), [path], [path.name])
    if suffix == ".json":
        return coco.read_coco(path, labelled=wanted.own_labels)
    if suffix in yolo.YAML_SUFFIXES:
        return yolo_yaml.read_yolo_yaml(path, labelled=wanted.own_labels)
    if suffix in TABLE_SUFFIXES and (listed := listed_rows(path, wanted.columns)):
        return _open_rows(path, *listed, wanted)
    if suffix in TABLE_SUFFIXES:
        return listed_images(path, wanted.columns, labelled=wanted.own_labels)
    if idx.is_idx(start) or "ubyte" in path.name:
        return idx.read_idx_images(path, wanted.own_labels, wanted.bit_depth)
    raise DataError(f"{path} is of a kind that dfonnx does not read. {_KINDS}")


def _open_rows(table: Path, file: Path, rows: list[int], wanted: _Wanted) -> Draft:
    """Their labels are the table's."""
    if file.suffix.lower() in TABLE_SUFFIXES:
        raise DataError(f"{table} lists rows of another table. List those of an array, or image files.")
    whole, kept = _open(file, replace(wanted, limit=None, own_labels=False)), list(dict.fromkeys(rows))
    if max(rows) >= len(whole):
        raise DataError(f"{table} lists row {max(rows):,} of {file}, which has {len(whole):,}. Check the table.")
    images: Any = (
        [whole.images[row] for row in kept] if isinstance(whole.images, list) else whole.images[np.array(kept)]
    )
    dataset, labels = Draft(str(table), images, list(map(str, kept)), files=[file]), read_table(table, wanted.columns)
    if wanted.own_labels and any(map(any, labels.labels)):
        attach(dataset, replace(labels, keys=[list(map(str, rows))]))
    return dataset


def _matching(pattern: Path) -> list[Path]:
    return sorted(pattern.parent / name for name in glob.glob(pattern.name, root_dir=pattern.parent))


def _open_shards(name: Path, shards: list[Path], wanted: _Wanted) -> Draft:
    if not wanted.unlabelled:
        check_file_splits(name, shards)
    return read_parquet(name, shards, wanted.limit)


def _open_folder(path: Path, wanted: _Wanted) -> Draft:
    if photos := voc.photo_folder(path):
        return voc.read_voc(path, photos, labelled=wanted.own_labels)
    if (path / FAILURES_MARK).exists() and (path / "labels.csv").is_file() and not wanted.unlabelled:
        dataset = read_folder(path)
        attach(dataset, read_table(path / "labels.csv"))
        dataset.final_labels = True
        return dataset
    dataset = (
        read_labelled_folder(path, wanted.columns) if wanted.own_labels else read_folder(path, wanted.label_folder)
    )
    if not len(dataset) and (shards := _matching(path / "*.parquet")):
        return _open_shards(path, shards, wanted)
    return dataset
