"""Labels that only say which images belong together, such as the people in photos of faces."""

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.labels.matching import Labels


def identity_labels(dataset: Dataset) -> tuple[Labels | None, list[str]]:
    """Each image's place among the identities, and their names. None is known if no two are together."""
    texts = _texts(dataset)
    # Digits are compared as text, because a long number would lose its last ones as a float.
    names = sorted(set(filter(None, texts)), key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
    places = {name: place for place, name in enumerate(names)}
    known = np.array([bool(text) for text in texts], bool)
    values = np.array([places[text] if text else 0 for text in texts], int)
    alone = int((np.bincount(values[known]) == 1).sum())
    warning = (
        f"{alone:,} of the {int(known.sum()):,} labelled images of {dataset.name} are the only one with their "
        "label. No neighbour of theirs can be right, so accuracy leaves them out."
    )
    labels = Labels(values, known & (alone < len(names)), warning=warning if alone else "")
    return labels if names else None, names if alone < len(names) else []


def _texts(dataset: Dataset) -> list[str | None]:
    raw, names = dataset.labels, dataset.label_names
    if raw is None or isinstance(raw, Annotations):
        return []
    if not isinstance(raw, np.ndarray):
        return raw
    rows = raw.reshape(len(raw), -1)
    known = np.asarray(np.isfinite(rows).all(axis=1))
    is_one_hot = rows.shape[1] > 1 and np.isin(rows[known], (0, 1)).all() and (rows[known].sum(axis=1) == 1).all()
    if not is_one_hot and (rows.shape[1] > 1 or (rows[known] % 1).any()):
        return []
    numbers = rows.argmax(axis=1) if is_one_hot else np.where(known, rows[:, 0], 0).astype(np.int64)
    texts = [names[number] if 0 <= number < len(names) else str(number) for number in numbers.tolist()]
    return [text if is_known else None for text, is_known in zip(texts, known, strict=True)]
