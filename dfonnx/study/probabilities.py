"""Class probabilities, in a record that stays small however many classes there are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import entr

PRECISE_UP_TO = 100  # classes, in float64: in float32, confident answers would all tie at 1
WHOLE_UP_TO = 1024  # classes, which takes in ImageNet
LIKELIEST = 128  # of more classes, only so many are kept. Each of the others has a probability under 1%


@dataclass(frozen=True)
class Probabilities:
    """Each array has a row for each input."""

    values: np.ndarray  # of every class in order, or of the likeliest
    likeliest: np.ndarray  # the class behind each value, or no column where every class is kept
    rest: np.ndarray  # the summed squares and the entropy of the classes that are not kept

    @property
    def classes(self) -> np.ndarray:
        """The class behind each of the `values`."""
        if self.likeliest.size:
            return self.likeliest
        return np.broadcast_to(np.arange(self.values.shape[1]), self.values.shape)

    @property
    def confidence(self) -> np.ndarray:
        return np.asarray(self.values.max(axis=1))

    @property
    def predicted(self) -> np.ndarray:
        return np.asarray(self.classes[np.arange(len(self.values)), self.values.argmax(axis=1)], int)

    @property
    def impurity(self) -> np.ndarray:
        return np.asarray(1 - np.einsum("ij,ij->i", self.values, self.values) - self.rest[:, 0])

    @property
    def entropy(self) -> np.ndarray:
        return np.asarray(entr(self.values).sum(axis=1) + self.rest[:, 1])

    def whole(self) -> np.ndarray:
        """[input, class], with 0 for a class that was not kept."""
        if not self.likeliest.size:
            return self.values.copy()
        table = np.zeros((len(self.values), self.likeliest.max() + 1), self.values.dtype)
        np.put_along_axis(table, self.likeliest, self.values, axis=1)
        return table

    def given_to(self, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[input, column]: the probability that each of `rows` gives to that input's entry of `classes`."""
        if not self.likeliest.size:
            return np.asarray(self.values[rows, classes[:, None]])
        given = np.zeros(rows.shape, self.values.dtype)
        for number, column in enumerate(rows.T):
            matches = self.likeliest[column] == classes[:, None]
            given[:, number] = self.values[column].sum(axis=1, where=matches)
        return given

    def smoothed_impurity(self, near: np.ndarray) -> np.ndarray:
        """The impurity of the mean of each input's probabilities and of the mean of its neighbours', `near`."""
        if not self.likeliest.size:
            smoothed = self.values / 2
            for column in near.T:
                smoothed += self.values[column] / (2 * near.shape[1])
            return np.asarray(1 - np.einsum("ij,ij->i", smoothed, smoothed))
        count, kept = self.values.shape
        table = scipy.sparse.csr_array(
            (self.values.ravel(), self.likeliest.ravel(), np.arange(count + 1) * kept), copy=True
        )
        squares = []
        for rows in np.array_split(np.arange(count), -(-count // 256)):
            smoothed = table[rows] / 2
            for column in near[rows].T:
                smoothed += table[column] / (2 * near.shape[1])
            squares.append(smoothed.power(2).sum(axis=1))
        return np.asarray(1 - np.concatenate(squares))


def condense(probabilities: np.ndarray) -> Probabilities:
    """From [input, class] probabilities."""
    count, classes = probabilities.shape
    dtype = np.float64 if classes <= PRECISE_UP_TO else np.float32
    likeliest, rest = np.zeros((count, 0), np.int32), np.zeros((count, 2), dtype)
    if classes > WHOLE_UP_TO:
        # A stable sort breaks a tie as argmax does.
        likeliest = np.argsort(-probabilities, axis=1, kind="stable")[:, :LIKELIEST].astype(np.int32)
        others = probabilities.copy()
        np.put_along_axis(others, likeliest, 0, axis=1)
        rest[:, 0], rest[:, 1] = np.einsum("ij,ij->i", others, others), entr(others).sum(axis=1)
        probabilities = np.take_along_axis(probabilities, likeliest, axis=1)
    return Probabilities(probabilities.astype(dtype), likeliest, rest)
