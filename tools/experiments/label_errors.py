"""How many wrong labels select finds, after 5% of 2,000 are flipped. Each seed draws other images and other flips."""

from argparse import Namespace

import numpy as np

import dfonnx
from experiments.common import Subject, part, spread, table

IMAGES, FLIPPED = 2000, 100
CHECKED = (25, 50, 100, 200)


def run(subjects: list[Subject], args: Namespace) -> None:
    for subject in subjects:
        rows = []
        for flips in ("any other class", "the class it is most confused with"):
            found = np.array([_measure(subject, flips != "any other class", seed) for seed in range(args.seeds)])
            for position, order in enumerate(("`select`", "the model's disagreements, at random")):
                rows.append([flips, order, *(spread(column) for column in found[:, position].T)])
        header = ["Flipped to", "Order", *(f"First {count}" for count in CHECKED)]
        table(f"{subject.name}: how many of the {FLIPPED} flipped labels are found", header, rows)


def _measure(subject: Subject, plausible: bool, seed: int) -> list[list[float]]:
    random = np.random.default_rng(seed)
    order = random.permutation(len(subject.data[0]))
    images, labels = part(subject.data, order[:IMAGES])
    classes, flipped, noisy = int(subject.data[1].max()) + 1, np.arange(FLIPPED), labels.astype(int)
    if plausible:
        noisy[flipped] = _most_confused(subject, order[IMAGES : 2 * IMAGES], classes)[labels[flipped]]
    else:
        noisy[flipped] = (labels[flipped] + random.integers(1, classes, FLIPPED)) % classes
    result = dfonnx.select(subject.model, (images, noisy), method="gini", budget="100%", **subject.options)
    hits = np.isin([each.index for each in result.suspects], flipped)
    disputed = np.isin([each.index for each in result.selected if each.predicted != each.label], flipped)
    return [
        [hits[:count].sum() for count in CHECKED],
        [disputed.mean() * min(count, len(disputed)) for count in CHECKED],
    ]


def _most_confused(subject: Subject, rows: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the one that the model most often swaps it with on these other images."""
    result = dfonnx.select(subject.model, part(subject.data, rows), method="gini", budget="100%", **subject.options)
    swaps = np.zeros((classes, classes))
    for each in result.selected:
        swaps[each.label, each.predicted] += 1
    np.fill_diagonal(swaps, -1)
    return (swaps + swaps.T).argmax(axis=1)
