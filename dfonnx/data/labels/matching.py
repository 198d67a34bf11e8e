"""Turning a data set's labels into the answers that a model should give."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.tables.cells import as_number, clean
from dfonnx.errors import DataError, some, suggest

_TRUTH = {"false": 0, "no": 0, "true": 1, "yes": 1}
_SEPARATORS = r"\s*[;|,]\s*"


@dataclass(frozen=True)
class Labels:
    values: np.ndarray  # in the form of the task's answers; meaningless where not `known`
    known: np.ndarray
    audit: np.ndarray | None = None  # where the labels are of a selection's random picks and its ranked ones
    assumed: bool = False  # dfonnx made up which output each name is, so the model's answers must confirm it
    unmatched: Sequence[str] = ()  # the labels' class names that the model has no class for
    warning: str = ""

    @property
    def counted(self) -> np.ndarray:
        """The inputs that a rate is taken over. Ranked picks were chosen for being wrong, so they would bias it."""
        return self.known if self.audit is None else self.known & self.audit


def with_audit(labels: Labels, dataset: Dataset) -> Labels:
    audit = dataset.audit
    is_mixed = audit is not None and (labels.known & audit).any() and (labels.known & ~audit).any()
    return replace(labels, audit=audit) if is_mixed else labels


@dataclass(frozen=True)
class LabelKind:
    """What the labels say of the task."""

    yes_no: bool = False
    one_each: bool = False  # every image has exactly one class
    fractions: int = 0  # how many numbers each has, where no class can be those

    @classmethod
    def of(cls, dataset: Dataset) -> LabelKind:
        raw = dataset.labels.tags if isinstance(dataset.labels, Annotations) else dataset.labels
        if isinstance(raw, np.ndarray):
            rows = raw.reshape(len(raw), -1)
            rows = rows[~np.isnan(rows).any(axis=1)]
            yes_no = bool(np.isin(rows, (0, 1)).all())
            one_each = (rows == np.rint(rows)).all() if rows.shape[1] == 1 else yes_no and (rows.sum(axis=1) == 1).all()
            return cls(yes_no, bool(one_each), rows.shape[1] * bool((rows != np.rint(rows)).any()))
        texts = {text for text in raw or () if text}
        numbers = {as_number(text) for text in texts}
        yes_no = bool(texts) and (numbers <= {0, 1} or (numbers == {None} and len(texts) == 2))
        return cls(yes_no, bool(dataset.folders) or (bool(texts) and all(_is_one_class(each, texts) for each in texts)))


def _is_one_class(text: str, texts: set[str]) -> bool:
    """A name may hold a space or a comma. A list is known by parts that are numbers, or labels of their own."""
    parts = re.split(r"\s*[,\s]\s*", text)
    is_list = len(parts) > 1 and all(part in texts or as_number(part) is not None for part in parts)
    return not (is_list or ";" in text or "|" in text or text.lower() == "none")


def class_labels(
    dataset: Dataset, classes: int, names: list[str], offset: int, *, several: bool
) -> tuple[Labels, list[str]]:
    """Output indices, or with `several` multi-hot rows, and the class names where those are known."""
    labels, listed = _class_labels(dataset, classes, names, offset, several)
    # The data's own list of names is matched by position wherever the model has no such names.
    own = [] if dataset.final_labels else dataset.label_names
    by_position = bool(own) and (names == dataset.class_names or not all(find_names(own, names).values()))
    return replace(labels, assumed=labels.assumed or by_position), listed


def _class_labels(
    dataset: Dataset, classes: int, names: list[str], offset: int, several: bool
) -> tuple[Labels, list[str]]:
    raw, source = dataset.labels, dataset.label_source
    assert raw is not None
    if isinstance(raw, Annotations) and raw.tags is not None:
        raw = raw.tags
    if isinstance(raw, Annotations):
        raise DataError(
            f"{source} holds {raw.kind}, but the model is read as a classifier. Give a class for each image with "
            "--labels TABLE, ignore the labels with --unlabelled, or set --task."
        )
    order = _order_by_name(dataset, names, offset)
    if isinstance(raw, np.ndarray) and raw.ndim == 2 and raw.shape[1] > 1:
        if order is not None:
            raw, offset = _reorder_columns(raw, order, classes, several), 0
        return _from_rows(raw, classes, source, offset, several), names
    if isinstance(raw, np.ndarray):
        numbers = raw.ravel()
        known = ~np.isnan(numbers)
        values = np.zeros(len(raw), int)
        if order is None:
            values[known] = _indices(numbers[known], classes, source, offset)
        else:
            values[known] = order[_indices(numbers[known], len(order), source, 0)]
        return Labels(np.eye(classes, dtype=np.int8)[values] if several else values, known), names
    parts = {text: re.split(_SEPARATORS, text) if several else [text] for text in set(filter(None, raw))}
    for text, words in parts.items() if several else ():
        if all(word in names for word in text.split(";")):  # a name may have a comma, or be "none"
            parts[text] = text.split(";")
            continue
        spaced = all(as_number(word) is not None or word in names for word in text.split())
        parts[text] = [] if text.lower() == "none" else list(filter(None, text.split() if spaced else words))
    if not several and not dataset.folders and (text := min(filter(_lists_several, parts.keys() - names), default="")):
        raise DataError(f"{source} gives an image several classes, {text}. If that is right, use --task multilabel.")
    words = dataset.folders or sorted({word for words in parts.values() for word in words})
    if order is not None and all(word.isdecimal() for word in words):
        positions = _indices(np.array(words, float), len(order), source, 0)
        index, assumed = dict(zip(words, order[positions].tolist(), strict=True)), False
    else:
        index, names, assumed = _index_words(words, dataset, classes, names, offset)
    values = np.zeros((len(raw), classes), np.int8) if several else np.zeros(len(raw), int)
    for position, label in enumerate(raw):
        if label and several:
            values[position, [index[word] for word in parts[label]]] = 1
        elif label:
            values[position] = index[label]
    known = np.array([label is not None if several else bool(label) for label in raw])
    return Labels(values, known, assumed=assumed), names


def number_labels(dataset: Dataset, count: int) -> Labels | None:
    """A regression's targets, or None if the labels are not `count` numbers each."""
    raw = dataset.labels
    if isinstance(raw, Annotations):
        return None
    if not isinstance(raw, np.ndarray):
        numbers = [as_number(text) if text else np.nan for text in raw or ()]
        if None in numbers:
            return None
        raw = np.array(numbers, float)
    values = raw.reshape(len(dataset), -1)
    return Labels(values, np.asarray(np.isfinite(values).all(axis=1))) if values.shape[1] == count else None


def text_order(dataset: Dataset, classes: int) -> list[str]:
    """Numbered classes as torchvision and Keras order them (1, 10, 2), or nothing if that is no other order."""
    texts = [] if isinstance(dataset.labels, np.ndarray | Annotations) else dataset.labels or []
    words = sorted(dataset.folders or set(filter(None, texts)))
    if dataset.final_labels or len(words) != classes or not all(word.isdecimal() for word in words):
        return []
    return words if words != sorted(words, key=int) else []


def _order_by_name(dataset: Dataset, names: list[str], offset: int) -> np.ndarray | None:
    """The output for each of the data's own class names, or None if their positions say it."""
    own, source = dataset.label_names, dataset.label_source
    if not own or not names:
        return None
    found = find_names(own, names)
    # One list may have longer forms of some names. That is no reason to doubt an order that the others confirm.
    if all(position + offset in found[word] for position, word in enumerate(own) if found[word]):
        return None
    for word in own:
        _check_found(word, found[word], names, source)
    order = np.array([min(found[word]) for word in own])
    if len(set(order)) < len(order):
        raise DataError(f"{source} names one class twice among {some(own)}. Keep one.")
    return order


def _lists_several(text: str) -> bool:
    return ";" in text.strip(";")


def _reorder_columns(rows: np.ndarray, order: np.ndarray, classes: int, several: bool) -> np.ndarray:
    if several and len(order) < classes:
        return rows  # a class without a column is unknown, not absent, so these are refused
    placed = np.zeros((len(rows), classes))
    placed[:, order] = rows
    return placed


def find_names(words: list[str], names: list[str]) -> dict[str, set[int]]:
    """The places in `names` that each word could mean. The very spelling wins, so "a" and "A" stay two classes."""
    exact: dict[str, set[int]] = {}
    loose: dict[str, set[int]] = {}
    for index, name in enumerate(names):
        exact.setdefault(name, set()).add(index)
        for form in (name, name.partition(" ")[0] if re.match(r"n\d{8} ", name) else name):
            loose.setdefault(fold(form), set()).add(index)
    return {word: exact.get(word) or loose.get(fold(word), set()) for word in words}


def _check_found(word: str, places: set[int], names: list[str], source: str) -> None:
    if len(places) != 1:
        cause = "stands twice in" if places else "is not in"
        raise DataError(f"The label '{word}' in {source} {cause} the list of classes. {suggest(word, names)}")


def _from_rows(rows: np.ndarray, classes: int, source: str, offset: int, several: bool) -> Labels:
    known = ~np.isnan(rows).any(axis=1)
    if (several and rows.shape[1] != classes) or rows.shape[1] > classes or not np.isin(rows[known], (0, 1)).all():
        raise DataError(
            f"{source} has {rows.shape[1]} label columns, which are not a 0 or 1 for each of the model's {classes} "
            "classes. Give one label for each image, in a column named label."
        )
    if several:
        return Labels((rows == 1).astype(np.int8), known)
    if (rows[known].sum(axis=1) != 1).any():
        raise DataError(f"{source} gives some images no class or several. If that is right, use --task multilabel.")
    return Labels(_indices(np.where(known, (rows == 1).argmax(axis=1), -offset), classes, source, offset), known)


def _indices(numbers: np.ndarray, classes: int, source: str, offset: int) -> np.ndarray:
    if (fractions := numbers[numbers != np.rint(numbers)]).size:
        raise DataError(f"{source} has the label {fractions[0]:g}, which is no class. Is this --task regression?")
    low, high = (numbers.min() + offset, numbers.max() + offset) if numbers.size else (0, 0)
    if low < 0 or high >= classes:
        fits = high - low < classes
        remedy = f"If they count from {low - offset:g}, add --label-offset {offset - low:g}." if fits else ""
        raise DataError(
            f"The labels in {source} range from {low:g} to {high:g}{' after --label-offset' * bool(offset)}, but the "
            f"model has {classes} classes, 0 to {classes - 1}. {remedy or 'Check that they belong to this model.'}"
        )
    return numbers.astype(int) + offset


def _index_words(
    words: list[str], dataset: Dataset, classes: int, names: list[str], offset: int
) -> tuple[dict[str, int], list[str], bool]:
    """Each word's output, the class names, and whether their order is made up."""
    source, numbers = dataset.label_source, [as_number(word) for word in words]
    found = find_names(words, names)
    if None not in numbers and (dataset.final_labels or not all(found.values())):
        as_text = text_order(dataset, classes) if dataset.folders else []
        try:
            indices = _indices(np.array(numbers), classes, source, offset)
        except DataError as error:
            if not as_text:
                raise
            raise DataError(
                f"The class folders of {dataset.name} are numbers, which torchvision and Keras sort as text "
                f"({some(as_text, 4)}). If the model has them in that order, list them with --classes. If it has them "
                f"in the order of their values: {error}"
            ) from None
        return dict(zip(words, indices.tolist(), strict=True)), names, False
    if names:
        for word, number in zip(words, numbers, strict=True):
            if not found[word] and number is not None:
                found[word] = set(_indices(np.array([number]), classes, source, offset).tolist())
            _check_found(word, found[word], names, source)
        return {word: min(indices) for word, indices in found.items()}, names, False
    if classes == 2 and all(word.lower() in _TRUTH for word in words):
        return {word: _TRUTH[word.lower()] for word in words}, names, False
    # A filled-in selection may lack classes, and a stray word among numbers is a typing error, not a class.
    sure = dataset.folders or set(numbers) == {None}
    if len(words) + max(offset, 0) != classes or not sure:
        texts = [word for word, number in zip(words, numbers, strict=True) if number is None]
        what = f"{len(words)} class folders" if dataset.folders else f"labels that are names ({some(texts)})"
        raise DataError(
            f"{source} has {what}, but the model has {classes} classes, so their indices are unknown. "
            "List the model's classes in order with --classes FILE, or ignore the labels with --unlabelled."
        )
    first = classes - len(words)
    return {word: first + index for index, word in enumerate(words)}, [*map(str, range(first)), *words], True


def fold(name: str) -> str:
    return re.sub(r"[\s_/-]+", " ", clean(name)).casefold()
