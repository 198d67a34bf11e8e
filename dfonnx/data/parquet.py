"""Parquet files with an image column, as Hugging Face datasets store it."""

from __future__ import annotations

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dfonnx.data.arrays import LABEL_KEYS, as_labels, reading
from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, install_hint, some


def read_parquet(name: Path, files: list[Path], limit: int | None) -> Dataset:
    try:
        import pyarrow.parquet
        import pyarrow.types
    except ImportError:
        raise DataError(f"Reading {name} needs pyarrow. {install_hint('parquet')}") from None
    images: list[Any] = []
    labels: list[Any] = []
    for path in files:
        with reading(path), pyarrow.parquet.ParquetFile(path) as table:
            schema = table.schema_arrow
            holders = [c.name for c in schema if "binary" in str(c.type) and not pyarrow.types.is_list(c.type)]
            if not holders:
                raise DataError(f"{path} has no column of encoded images among {some(schema.names)}. Add one.")
            column = min(holders, key=lambda name: name.lower() not in ("image", "img"))
            label = next((name for name in schema.names if name.lower() in (*LABEL_KEYS, "fine_label", "class")), None)
            batches = table.iter_batches(256, columns=[column, label] if label else [column])
            rows = (row for batch in batches for row in batch.to_pylist())
            for row in itertools.islice(rows, limit and max(0, limit - len(images))):
                cell = row[column] if isinstance(row[column], dict) else {"bytes": row[column]}
                images.append(cell.get("bytes") or (path.parent / cell["path"] if cell.get("path") else b""))
                labels.append(row.get(label))
    dataset = Dataset(str(name), images, files=list(files))
    labels = [None if label == -1 else label for label in labels]  # how Hugging Face marks an unlabelled row
    if any(label is not None for label in labels):
        texts = [";".join(map(str, label)) + ";" if isinstance(label, list) else label for label in labels]
        dataset.labels, dataset.label_source = as_labels(str(name), texts, len(images)), str(name)
    with suppress(KeyError, TypeError, ValueError):
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][label]["names"]
        dataset.class_names = [str(name) for name in names]
    return dataset
