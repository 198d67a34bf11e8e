"""Selection and fuzzing on detectors. Neither sees the labels, which only score the selections."""

import argparse

import numpy as np

import dfonnx
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import predict
from dfonnx.tasks.detection.classes import labelled_classes
from dfonnx.tasks.detection.matching import mistakes
from experiments.common import Subject, spread, table

SHARE, SEEDS, QUERIES_A_SEED = 0.2, 60, 10


def run(subjects: list[Subject], args: argparse.Namespace) -> None:
    header = ["Model", "Selection", "Missed and false boxes an image", "1 - F1"]
    table("The top fifth", header, [row for each in subjects for row in _selections(each)])
    header = ["Model", "Contrast ±1%, % of seeds", "guided", "random", "Ratio"]
    table(f"Broken seeds, of {SEEDS}", header, [_fuzzing(each, args.seeds) for each in subjects])


def _selections(subject: Subject) -> list[list[str]]:
    with open_study("scan", subject.model, subject.data, Settings(**subject.options)) as study:
        found, threshold = study.executor.run(predict, study.sources()).rows, study.task.cuts.counts
        pairs = zip(found, study.labels.values, strict=True)
        counts = np.array([mistakes(labelled_classes(boxes, label), label, threshold) for boxes, label in pairs])
    wrong = counts[:, 1:].sum(axis=1)
    loss, budget = wrong / np.maximum(2 * counts[:, 0] + wrong, 1), round(SHARE * len(wrong))
    picked = dfonnx.select(subject.model, subject.data, budget=budget, unlabelled=True, **subject.options)
    selections = {
        "dfonnx": [each.index for each in picked.selected],
        "summed uncertainty": np.argsort([-(each.scores * (1 - each.scores)).sum() for each in found])[:budget],
        "random": slice(None),
    }
    return [
        [subject.name, name, f"{wrong[rows].mean():.1f}", f"{loss[rows].mean():.3f}"]
        for name, rows in selections.items()
    ]


def _fuzzing(subject: Subject, seeds: int) -> list[str]:
    def broken(**options: object) -> dfonnx.FuzzResult:
        return dfonnx.fuzz(subject.model, subject.data, unlabelled=True, shrink=False, **options, **subject.options)

    faint = broken(operators=["contrast"], ranges={"contrast": [0.99, 1.01]}, queries=600)
    budget = {"limit": SEEDS, "queries": SEEDS * QUERIES_A_SEED}
    guided, random = (
        [len(broken(strategy=name, seed=seed, **budget).failures) for seed in range(seeds)]
        for name in ("guided", "random")
    )
    rate = f"{100 * len(faint.failures) / faint.seeds:.1f}"
    return [subject.name, rate, spread(guided), spread(random), f"{np.mean(guided) / np.mean(random):.2f}"]
