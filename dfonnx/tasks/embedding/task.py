"""A vector whose direction stands for the image, as in face recognition, retrieval and similarity search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dfonnx import notes
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.identities import identity_labels
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.geometry import Geometry
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks import misfit
from dfonnx.tasks.abilities import Breakage, Counting, Figures, Fuzzable, Labelled, Mutated, Selectable
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.embedding import outputs as embedding_outputs
from dfonnx.tasks.embedding.vectors import cosines, matches
from dfonnx.tasks.predictions import Embeddings, Predictions
from dfonnx.tasks.task import Task

THRESHOLD = 0.9
FLAT = 0.999  # the cosine from which images as unlike as noise, black and white count as having one embedding
COLLAPSED = 0.9999  # the same for the mean cosine among the user's images, which may rightly be alike
FEWEST = 5  # images, for that mean to say anything
_REMEDY = "Check the weights, the quantizers' ranges, and the preprocessing."


@dataclass(frozen=True)
class Embedding(Labelled, Counting, Fuzzable, Selectable):
    """An answer is a vector of length 1, or zeros where the output is zero or not finite. A label is an identity."""

    kind: ClassVar[str] = "embedding"
    looks: ClassVar[str] = "is named for an embedding, or has length 1"
    operators: ClassVar[str] = "basic"
    options: ClassVar[tuple[str, ...]] = ("threshold",)
    collective: ClassVar[bool] = True
    binding: ClassVar[tuple[str, ...]] = ("threshold",)

    threshold: float  # the cosine under which an embedding has changed

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        settings = clues.settings
        # Beside outputs that are no single row, a tolerance asks for plain values.
        if settings.decoder or settings.classes or (settings.tolerance and clues.likely_scores is None):
            return None
        return None if embedding_outputs.evidence(clues) is None else ""

    @classmethod
    def build(cls, clues: Clues) -> Self:
        found, thresholds = embedding_outputs.candidates(clues), clues.settings.threshold or [THRESHOLD]
        if not found:
            raise SettingsError(
                f"An embedding task needs one row of numbers for each image, not {some(clues.useful)}. "
                "Set --output, export the model with its pooling, or use --task tensor."
            )
        if len(found) > 1:
            raise SettingsError(f"Any of {some(found)} could be the embedding. Choose one with --output.")
        if len(thresholds) > 1:
            raise SettingsError("--threshold: an embedding has one threshold, for its cosine. Give one value.")
        return cls((found[0],), thresholds[0])

    @property
    def width(self) -> int:
        output = self.outputs[0]
        return output.shape[-1] if embedding_outputs.is_tokens(output) else output.size

    def settings(self) -> dict[str, Any]:
        return {"threshold": [self.threshold]}

    def compares_with(self, other: Task) -> bool:
        return isinstance(other, Embedding) and self.width == other.width

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Embeddings:
        (values,) = outputs.values()
        vectors = values.reshape(len(values), -1)[:, : self.width].astype(np.float64)
        finite = np.asarray(np.isfinite(vectors).all(axis=1))
        vectors[~finite] = 0
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return Embeddings((vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32), finite)

    def answers(self, predictions: Predictions) -> np.ndarray:
        return predictions.rows

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """1 where nothing moved."""
        above = cosines(predictions.rows, expected) - self.threshold
        return np.where(predictions.finite, above / (1 - self.threshold), -np.inf)

    def seeds(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        return np.asarray(predictions.rows.any(axis=1))

    def plain(self, answer: Any) -> Answer:
        """Only an identity. A vector for every image would swell a result, and tell its reader nothing."""
        return None if np.ndim(answer) else int(answer)

    def revive(self, answers: Any) -> np.ndarray | None:
        vectors = super().revive(answers)
        if vectors is not None and len(vectors) and vectors.shape[1:] != (self.width,):
            raise DataError(f"The run's embeddings have another size than this model's {self.width}. Check the model.")
        return vectors

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        gaps = super().gaps(mine, other, theirs)
        gaps[1] += 0 if mine.finite[theirs.finite].all() else np.nan  # the zeros that stand for NaN are no small error
        return gaps

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        return identity_labels(data)

    def errors(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        hits, scored = matches(predictions.rows, truth)
        return np.asarray(scored & ~hits, np.int32)

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """Whether its nearest image is of the same identity, and no other is as near."""
        likeness = predictions.rows @ predictions.rows.T - 4 * np.eye(len(truth))
        is_same = truth[:, None] == truth
        return np.asarray(
            np.where(is_same, likeness, -1).max(axis=1) > np.where(is_same, -1, likeness).max(axis=1), float
        )

    def distinct(self, answers: np.ndarray) -> np.ndarray:
        return np.unique(answers, return_counts=True)[1] if answers.ndim == 1 else np.zeros(0, int)

    def explain_doubt(self, doubt: float) -> str:
        return f"weak mutations leave its embedding at a cosine of {1 - doubt * (1 - self.threshold):.3f}"

    def is_flat(self, predictions: Predictions) -> bool:
        rows = predictions.rows
        return bool(not rows.any() or cosines(rows, rows[:1]).min() >= FLAT)

    def count(self, predictions: Predictions) -> np.ndarray:
        """How many vectors are zero, how many are not, and then their sum."""
        usable = predictions.rows.any(axis=1)
        counts = [(predictions.finite & ~usable).sum(), usable.sum()]
        return np.concatenate([counts, predictions.rows.sum(axis=0, dtype=np.float64)])

    def finds_nothing(self, counts: np.ndarray) -> Note | None:
        if zeros := int(counts[0]):
            words = f"the embedding is all zeros, and so has no direction, on {zeros:,} images"
            return notes.fault("zero_embeddings", zeros, 0, words, _REMEDY)
        if (mean := _mean_cosine(counts)) >= COLLAPSED:
            words = f"all the images get nearly the same embedding: their mean cosine is {mean:.5f}"
            return notes.fault("collapsed_embeddings", mean, COLLAPSED, words, _REMEDY)
        return None

    def warnings(self, figures: Figures, names: list[str]) -> Iterator[str]:
        if not figures.counts.size:
            return
        if fault := self.finds_nothing(figures.counts):
            yield str(fault)
        elif (mean := _mean_cosine(figures.counts)) >= self.threshold:
            yield (
                f"Different images have a mean cosine of {mean:.4f}, so a threshold of {self.threshold:g} does not "
                "tell one from another. Raise --threshold and any --min-cosine above that, or check the preprocessing."
            )

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        hits, scored = matches(answers, truth)
        counts = np.bincount(truth)
        if scored.sum() - counts.max(initial=0) < misfit.FEWEST:
            return None
        right, by_chance = float(hits[scored].mean()), float(np.mean(counts[truth[scored]] - 1) / (len(truth) - 1))
        floor = by_chance + misfit.CHANCE * (1 - by_chance)
        words = f"{right:.1%} of the nearest neighbours have the same label, and guessing would give {by_chance:.1%}"
        return notes.fault("chance_accuracy", right, floor, words, _REMEDY) if right < floor else None

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return names[answer] if isinstance(answer, int) and answer < len(names) else "(an embedding)"

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        """A baseline's vector is saved, because a replay has no baseline to ask."""
        cosine = float(cosines(failure.predictions.rows, failure.expected[None])[0])
        tenth = np.floor(10 * cosine) / 10
        fault = f"cosine {tenth:g} to {min(tenth + 0.1, self.threshold):g}" if cosine >= 0.5 else "cosine under 0.5"
        expected = [round(float(value), 7) for value in failure.expected]
        return Breakage(expected, None, None, fault if failure.predictions.finite[0] else "NaN")


def _mean_cosine(counts: np.ndarray) -> float:
    """Over all pairs of different images, from the length of their sum."""
    count = counts[1]
    return float((np.square(counts[2:]).sum() - count) / (count * (count - 1))) if count >= FEWEST else 0.0
