"""Does a map's `fvs` predict how often an attack on that map changes the answer?"""

from argparse import Namespace

import numpy as np
from scipy.stats import spearmanr

import dfonnx
from experiments.common import Subject, part, spread, table

MAPS, INPUTS, SCANNED = 24, 50, 2000
EPSILON = 0.03  # at the paper's 0.15, noise alone breaks most CIFAR-10 inputs, and every map looks alike


def run(subjects: list[Subject], args: Namespace) -> None:
    rows = []
    for subject in subjects:
        for epsilon in (EPSILON, 0.15):
            figures = np.array([_measure(subject, epsilon, seed) for seed in range(args.seeds)]).T
            rows.append(
                [
                    subject.name,
                    epsilon,
                    *(spread(f, 1, 2) for f in figures[:2]),
                    *(spread(f, 100, 0) for f in figures[2:]),
                ]
            )
    header = ["Model", "Radius", "Spearman, `fvs`", "Spearman, `relative`", "Top 5 maps, %", "Bottom 5, %", "Noise, %"]
    table(f"Success of pgd on up to {MAPS} maps of the last layer, spread over the ranking", header, rows)


def _measure(subject: Subject, epsilon: float, seed: int) -> list[float]:
    options = subject.options | {"seed": seed}
    data = part(subject.data, np.random.default_rng(seed).permutation(len(subject.data[0]))[:SCANNED])
    scanned = dfonnx.scan(subject.model, data, **options).maps
    last = max(each.layer_index for each in scanned)
    maps = [each for each in scanned if each.layer_index == last and not each.dead]
    maps = [maps[at] for at in np.unique(np.linspace(0, len(maps) - 1, MAPS).round().astype(int))]
    names = [f"{each.layer_index}:{each.channel}" for each in maps]
    attacked = dfonnx.attack(
        subject.model, data, method="pgd", maps=names, seeds=INPUTS, epsilon=epsilon, **options
    ).maps
    success = [each.success_rate for each in attacked]
    ranks = [spearmanr([getattr(each, score) for each in maps], success)[0] for score in ("fvs", "relative")]
    return [*ranks, np.mean(success[:5]), np.mean(success[-5:]), attacked[0].noise_success_rate]
