"""What a model says about a batch of images, once its task has decoded the outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Predictions:
    rows: np.ndarray  # one for each image: numbers, or an object where their size differs between images
    finite: np.ndarray  # whether the image's outputs were free of NaN and infinity

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return type(self)(self.rows[part], self.finite[part])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(np.concatenate([part.rows for part in parts]), np.concatenate([part.finite for part in parts]))

    @classmethod
    def flat(cls, outputs: Iterable[np.ndarray]) -> Self:
        """Each image's values of all these outputs, in one float32 row."""
        columns = [values.reshape(len(values), -1) for values in outputs]
        rows = (columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)).astype(np.float32, copy=False)
        return cls(rows, np.asarray(np.isfinite(rows).all(axis=1)))


class Scores(Predictions):
    """A logit or a probability for each class."""


class Values(Predictions):
    """Numbers that are the answer themselves."""


class Embeddings(Predictions):
    """Vectors of length 1, or zeros where the output has no direction."""


def as_rows(items: Sequence[Any]) -> np.ndarray:
    """An array with one object for each image, which is sliced and joined like any other."""
    return np.fromiter(items, object, len(items))


def finite_rows(outputs: Iterable[np.ndarray]) -> np.ndarray:
    return np.all([np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in outputs], axis=0)
