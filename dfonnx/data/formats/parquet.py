"""Parquet files with an image column, as Hugging Face datasets store it."""

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dfonnx.data.formats.arrays import LABEL_KEYS, as_labels, reading
from dfonnx.data.formats.draft import Draft
from dfonnx.errors import DataError, install_hint, some


def read_parquet(name: Path, files: list[Path], limit: int | None) -> Draft:
    try:
        import pyarrow.parquet
        import pyarrow.types
    except ImportError:
        raise DataError(f"Reading {name} needs pyarrow. {install_hint('parquet')}") from None
    images: list[Any] = []
    labels: list[Any] = []
    names: set[tuple[str, ...]] = set()
    for path in files:
        with reading(path), pyarrow.parquet.ParquetFile(path) as table:
            schema = table.schema_arrow
            holders = [c.name for c in schema if "binary" in str(c.type) and not pyarrow.types.is_list(c.type)]
            if not holders:
                raise DataError(f"{path} has no column of encoded images among {some(schema.names)}. Add one.")
            column = min(holders, key=lambda name: name.lower() not in ("image", "img"))
            label = next((name for name in schema.names if name.lower() in (*LABEL_KEYS, "fine_label", "class")), None)
            rows = (row for batch in table.iter_batches(256, columns=[column]) for row in batch.to_pylist())
            for row in itertools.islice(rows, limit and max(0, limit - len(images))):
                cell = row[column] if isinstance(row[column], dict) else {"bytes": row[column]}
                images.append(cell.get("bytes") or (path.parent / cell["path"] if cell.get("path") else b""))
            # All the labels, which are small, to know what the limit leaves out.
            labels += table.read([label])[label].to_pylist() if label else [None] * table.metadata.num_rows
        names.add(_label_names(schema, label))
    if len(names - {()}) > 1:
        raise DataError(f"The files of {name} give their labels different names. Choose those of one data set.")
    dataset = Draft(str(name), images, files=list(files), class_names=list(max(names)))
    labels = [None if label == -1 else label for label in labels]  # how Hugging Face marks an unlabelled row
    if any(label is not None for label in labels):
        texts = [";".join(map(str, label)) + ";" if isinstance(label, list) else label for label in labels]
        every_label = as_labels(str(name), texts, len(labels))
        if any(label is not None for label in labels[: len(images)]):
            dataset.labels, dataset.label_source = every_label[: len(images)], str(name)
            dataset.label_names = dataset.class_names
    return dataset


def _label_names(schema: Any, column: str | None) -> tuple[str, ...]:
    """What Hugging Face's notes say that the numbers in this column stand for."""
    with suppress(KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        entry = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # for a list of labels
        return tuple(map(str, entry["names"]))
    return ()
