"""Which mutation operator moves the maps as the data's change does?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.drift.result import Resemblance
from dfonnx.commands.drift.sample import Tested, looks_of
from dfonnx.commands.drift.testing import Whitening
from dfonnx.data.dataset import Dataset
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import SEVERITIES, Space
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.study.study import Study

OPERATORS = ("photometric", "scale", "rotate", "camera")
# A camera can drift further than a harmless mutation goes.
RANGES = {"brightness": (0.1, 1.9), "contrast": (0.1, 1.9), "blur": (0, 1), "rotate": (0, 25)}
FEWEST_IMAGES, MOST_IMAGES = 6, 24
MAP_BYTES = 16 << 20  # what the images for one operator and severity may cost
LEAST_SIMILARITY = 0.86  # changes that no operator makes, such as banding, reach 0.85


@dataclass(frozen=True)
class Signatures:
    """How each operator at each severity moves the tested maps of known images. Each array has a row for each."""

    operators: np.ndarray
    severities: np.ndarray
    descriptions: np.ndarray
    moves: np.ndarray


def measure_signatures(study: Study[Settings], data: Dataset, indices: np.ndarray) -> Signatures:
    tested, space = Tested.among(study.subject.layers), Space("paper", OPERATORS, RANGES, study.settings.seed)
    steps = [step for step in range(-SEVERITIES, SEVERITIES + 1) if step]
    tried = [
        (at, step) for at in range(space.size) for step in steps if space.low[at] <= np.sign(step) <= space.high[at]
    ]
    # Just inside each fifth of the range, because a camera operator's severity is rounded up.
    points = np.array([np.eye(space.size)[at] * step / SEVERITIES * (1 - 1e-9) for at, step in tried])
    variant = study.subject.maps_only([layer.tap for layer in tested.layers])
    count = int(np.clip(MAP_BYTES // variant.program.weight, FEWEST_IMAGES, MOST_IMAGES))
    job, sources = partial(_moves, space, points, tested.columns), {MODEL: Source(variant, data)}
    moves = study.executor.run(job, sources, indices[:count], step="Trying operators", passes=1 + len(points))
    examples = space.mutants(points, np.zeros(len(points), int))
    return Signatures(
        np.array([space.operators[space.owner[at]] for at, _ in tried]),
        np.array([abs(step) for _, step in tried]),
        np.array([examples.describe(row) for row in range(len(points))]),
        moves.mean(axis=0),
    )


def resemblances(signatures: Signatures, whitening: Whitening, looks: np.ndarray) -> list[Resemblance]:
    """The operators that move the maps the same way, most alike first, each at the severity that moves them as far."""
    change, moves = (looks.mean(axis=0) - whitening.centre) @ whitening.matrix, signatures.moves @ whitening.matrix
    cosines = moves @ change / (np.linalg.norm(moves, axis=1) * np.linalg.norm(change) + 1e-12)
    gaps = np.linalg.norm(moves - change, axis=1)
    found = []
    for operator in dict.fromkeys(signatures.operators.tolist()):
        rows = np.flatnonzero(signatures.operators == operator)
        row = rows[gaps[rows].argmin()]
        if cosines[row] >= LEAST_SIMILARITY:
            severity, words = int(signatures.severities[row]), str(signatures.descriptions[row])
            found.append(Resemblance(operator, severity, words, float(cosines[row])))
    return sorted(found, key=lambda each: -each.similarity)


def _moves(space: Space, points: np.ndarray, columns: np.ndarray, batch: Batch) -> np.ndarray:
    """[image, point, statistic]."""
    views: Sequence[Mutants | None] = [
        None,
        *(space.mutants(np.tile(point, (len(batch.indices), 1)), batch.indices) for point in points),
    ]
    clean, *mutated = (looks_of(batch.model.observe([view]).statistics[0], columns) for view in views)
    return np.stack([each - clean for each in mutated], axis=1)
