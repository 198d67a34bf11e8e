"""A mutant that no longer shows what its label names is no fault of the model (docs/methods.md, "Mutations")."""

from dataclasses import replace

import numpy as np

from dfonnx.mutations.mutants import Mutants
from dfonnx.runtime.batches import EVERY, BatchModel, Rows
from dfonnx.runtime.engine import View
from dfonnx.tasks.classes.classifier import as_classifier, lacks_scores
from dfonnx.tasks.predictions import Predictions

FALL = 0.5  # in the probability of the expected answer. An image near a boundary flips on less, and is not excused


def excuse_cropped(
    model: BatchModel, view: View, predictions: Predictions, expected: np.ndarray, rows: Rows = EVERY
) -> Predictions:
    """The `predictions` on a view of these rows, with the source's where a mutation cropped out the evidence.

    A class has no place in the image, so a control tells: the source, unmoved, without the part that left the frame.
    Boxes and masks need none, because they move with the image.
    """
    if not isinstance(view, Mutants) or lacks_scores(model.task):
        return predictions
    task = as_classifier(model.task, "A control for cropping")
    failed = np.flatnonzero(predictions.finite & ~task.correct(predictions, expected))
    in_batch = np.arange(len(model.pixels))[rows]
    sources = model.pixels[in_batch[failed]]
    controls = view[failed].without_cropped(sources)
    differs = (controls != sources).any(axis=(1, 2, 3))
    if not len(cropped := failed[differs]):
        return predictions
    without = model.predict(controls[differs], in_batch[cropped])
    left = task.confidence(without, expected[cropped])
    is_low = without.finite & (left < 1 - FALL)
    if not len(doubted := cropped[is_low]):
        return predictions
    clean = model.predict(None, in_batch[doubted])
    is_excused = task.confidence(clean, expected[doubted]) - left[is_low] > FALL
    scores = predictions.rows.copy()
    scores[doubted[is_excused]] = clean.rows[is_excused]
    return replace(predictions, rows=scores)
