"""A few numbers, each of which may move by an absolute tolerance."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import label_studio_tasks
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.matching import Labels, number_labels
from dfonnx.errors import SettingsError, some
from dfonnx.geometry import Geometry
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks import misfit
from dfonnx.tasks.abilities import Exportable, Figures, Labelled, Settling, Trainable
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.predictions import Predictions, Values
from dfonnx.tasks.tolerant import DEFAULT, Tolerant, tolerance_for

if TYPE_CHECKING:
    from dfonnx.tasks.losses import Losses

SPREAD_SAMPLE = 256


@dataclass(frozen=True)
class Regression(Tolerant, Labelled, Settling, Exportable, Trainable):
    kind: ClassVar[str] = "regression"
    looks: ClassVar[str] = "holds a few numbers that are no class scores"
    scale: ClassVar[str] = "absolute"

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        useful, scores = clues.useful, clues.likely_scores
        if not all(output.is_vector for output in useful):
            return None
        size = sum(output.size for output in useful)
        if size > 1 and scores is not None and not _are_no_scores(scores, clues):
            return None
        if clues.settings.tolerance or clues.labels.fractions == size:
            return ""
        other = "binary if it is a logit" if size == 1 else "classification if they are scores"
        return f"The output is taken as a regression, but nothing says so. Set --task regression, or --task {other}."

    @classmethod
    def build(cls, clues: Clues) -> Self:
        outputs = tuple(clues.useful)
        if ragged := [output for output in outputs if output.ragged]:
            raise SettingsError(f"A regression needs outputs of one size, not {some(ragged)}. Use --task tensor.")
        return cls(outputs, *tolerance_for(clues, cls.kind, sum(output.size for output in outputs)))

    def settled(self, sample: Callable[[int], Predictions], data: Dataset) -> Self:
        """Without --tolerance, a quarter of each output's spread on the data."""
        if self.given:
            return self
        seen = sample(SPREAD_SAMPLE)
        spread = seen.rows[seen.finite].astype(float).std(axis=0) if seen.finite.any() else np.zeros(1)
        return replace(self, tolerance=tuple(float(f"{value / 4:.2g}") or DEFAULT for value in spread))

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Values:
        return Values.flat(outputs.values())

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            moved = (np.abs(predictions.rows.astype(np.float64) - expected) / self.tolerance).max(axis=1)
        return np.where(predictions.finite & np.isfinite(expected).all(axis=1), 1 - moved, -np.inf)

    def plain(self, answer: Any) -> Answer:
        return [float(value) for value in answer] if np.isfinite(answer).all() else None

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        return None if data.folders else number_labels(data, sum(output.size for output in self.outputs)), names

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            errors = (np.abs(predictions.rows - truth) / (truth.std(axis=0) + 1e-12)).mean(axis=1)
        return np.where(predictions.finite, 1 / (1 + errors), 0)

    def export(self, form: str, picks: Sequence[Pick], answers: Iterable[Any], names: list[str]) -> dict[str, bytes]:
        self.require_label_studio(form)
        given: Iterable[list[float]] = (each.tolist() if np.isfinite(each).all() else [] for each in answers)
        return label_studio_tasks.numbers(picks, given, sum(output.size for output in self.outputs))

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        if len(truth) < misfit.FEWEST or (answers == answers[0]).all():
            return None
        return misfit.unrelated(truth, answers, np.flatnonzero(np.ptp(truth, axis=0) > 0))

    def losses(self) -> Losses:
        from dfonnx.tasks.losses import DistanceLosses

        return DistanceLosses(self.tolerance)

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return ", ".join(f"{value:.4g}" for value in answer[:8]) if isinstance(answer, list) else "NaN"


def _are_no_scores(output: Output, clues: Clues) -> bool:
    """A classifier ends in a product, a pooling or a squashing. Its labels are whole numbers."""
    if output.operator in ("Concat", "Tanh") and output.size <= 16:
        return True
    is_open = not (clues.are_probabilities(output) or clues.settings.classes or clues.labels.one_each)
    is_computed = output.size <= 4 and output.operator in ("ReduceSum", "Mul", "Div")
    return is_open and (is_computed or clues.labels.fractions == output.size)
