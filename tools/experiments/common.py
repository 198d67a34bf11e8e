"""What the experiments share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.mutations.space import Space

Data = tuple[np.ndarray, np.ndarray]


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


def part(data: Data, rows: np.ndarray | slice) -> Data:
    return data[0][rows], data[1][rows]


def mutants(data: Data, seed: int) -> Data:
    """One `paper` mutant of each image."""
    return Space("paper", ["basic"], seed=1000 + seed).random(np.arange(len(data[0]))).render(data[0]), data[1]


def spread(values: Iterable[float], scale: float = 1, decimals: int = 1) -> str:
    """The mean and the standard deviation over seeds."""
    scaled = scale * np.array(list(values), float)
    return f"{scaled.mean():.{decimals}f}" + (f" ± {scaled.std(ddof=1):.{decimals}f}" if len(scaled) > 1 else "")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    print(f"\n{title}\n", lines[0], "|" + "---|" * len(header), *lines[1:], sep="\n", flush=True)


def _read(path: str) -> Data:
    with np.load(path) as file:
        return file["images"], file["labels"]
