"""How often is a model called slower than itself? It should never be."""

from argparse import Namespace

import numpy as np

from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.speed import measure_speed
from experiments.common import Subject, table

TRIES = 50


def _row(subject: Subject) -> list[object]:
    speeds = []
    for _ in range(TRIES):  # each with sessions of its own
        with open_study("gate", subject.model, None, Settings(**subject.options), baseline=subject.model) as study:
            speeds.append(measure_speed(study))
    ratios = np.array([each.latency_ratio for each in speeds])
    return [
        subject.name,
        f"{sum(each.is_slower for each in speeds)} of {TRIES}",
        f"{ratios.min():.2f} to {ratios.max():.2f}",
    ]


def run(subjects: list[Subject], args: Namespace) -> None:
    table("Each model against itself", ["Model", "Called slower", "Latency ratios"], map(_row, subjects))
