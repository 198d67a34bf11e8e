"""What the experiments share."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dfonnx.mutations.space import Space

Data = tuple[np.ndarray, np.ndarray]

_destinations: list[tuple[Path, str]] = []  # the folder and experiment of each open `writing`


@dataclass(frozen=True)
class Subject:
    name: str
    model: str
    data: Data | str  # a path, unless it is an .npz file
    train: Data | None
    options: dict[str, str | bool]

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Subject":
        options = dict(word.split("=", 1) for word in words[3:])
        options |= {key: value == "true" for key, value in options.items() if value in ("true", "false")}
        limit, train = int(options.pop("limit", 0)) or None, options.pop("train", None)
        data = part(_read(words[2]), slice(limit)) if words[2].endswith(".npz") else words[2]
        return cls(words[0], words[1], data, _read(train) if train else None, options)

    def scaled(self) -> "Subject":
        """Experiments hide, spoil and shift the labels, so those cannot be left to find the preprocessing."""
        if isinstance(self.data, str) or "preset" in self.options:
            return self
        return replace(self, options={"scale": "1/255"} | self.options)


def part(data: Data, rows: np.ndarray | slice) -> Data:
    return data[0][rows], data[1][rows]


def mutants(data: Data, seed: int) -> Data:
    """One `paper` mutant of each image."""
    return Space("paper", ["basic"], seed=1000 + seed).random(np.arange(len(data[0]))).render(data[0]), data[1]


def spread(values: Iterable[float], scale: float = 1, decimals: int = 1) -> str:
    """The mean and the standard deviation over seeds."""
    scaled = scale * np.array(list(values), float)
    return f"{scaled.mean():.{decimals}f}" + (f" ± {scaled.std(ddof=1):.{decimals}f}" if len(scaled) > 1 else "")


@contextmanager
def writing(folder: Path, experiment: str) -> Iterator[None]:
    """Meanwhile, each table is also written to FOLDER/EXPERIMENT-NAME.csv."""
    folder.mkdir(parents=True, exist_ok=True)  # a bad folder should fail before the experiment, not after it
    _destinations.append((folder, experiment))
    try:
        yield
    finally:
        _destinations.pop()


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], name: str = "") -> None:
    """Print it as Markdown. Its file is named after the title, so give a `name` if that varies between runs."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    lines = ["| " + " | ".join(row) + " |" for row in cells]
    print(f"\n{title}\n", lines[0], "|" + "---|" * len(header), *lines[1:], sep="\n", flush=True)
    for folder, experiment in _destinations:
        stem = "-".join(re.findall(r"[^\W_]+", f"{experiment} {name or title}".lower()))
        with (folder / f"{stem}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([cell.replace("`", "") for cell in row] for row in cells)


def _read(path: str) -> Data:
    with np.load(path) as file:
        return file["images"], file["labels"]
