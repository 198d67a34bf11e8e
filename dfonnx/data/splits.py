"""Noticing a whole data set, with its training and test parts, where one part is meant."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from dfonnx.errors import DataError, some

_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?)(?=set|data|[^a-z]|$)")


def check_folder_splits(root: Path, ids: Sequence[str]) -> None:
    """It looks at the first level that has several folders."""
    paths = [id.split("/")[:-1] for id in ids if "/" in id]
    above = root
    while len(folders := sorted({path[0] for path in paths})) == 1:
        above, paths = above / folders[0], [path[1:] for path in paths if len(path) > 1]
    splits = [folder for folder in folders if _split_of(folder)]
    # One such word is no sign, and nor are a few among many: a train is also a class.
    if len({_split_of(folder) for folder in splits}) > 1 and 2 * len(splits) >= len(folders):
        raise _several(above, splits, str(above / _likeliest(splits)))


def check_file_splits(name: Path, files: Sequence[Path]) -> None:
    examples = {split: file for file in files if (split := _split_of(file.stem))}
    if len(examples) < 2:
        return
    split = _likeliest(list(examples))
    file = examples[split]
    start = file.name[: file.stem.lower().rindex(split) + len(split)]
    raise _several(name, sorted(examples), f"'{file.parent / start}*.parquet'")


def _split_of(name: str) -> str | None:
    found = [match[0] for match in _SPLIT.finditer(name.lower())]
    return found[-1] if found else None


def _likeliest(splits: list[str]) -> str:
    return min(splits, key=lambda name: ("test" not in name.lower(), "train" in name.lower()))


def _several(place: Path, splits: list[str], example: str) -> DataError:
    return DataError(
        f"{place} holds the splits {some(splits)}, which should not be tested as one. "
        f"Choose a split, such as {example}."
    )
