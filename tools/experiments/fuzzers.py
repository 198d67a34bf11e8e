"""Every fuzzing strategy at equal wall time. A subject's `time=SECONDS` and `epsilon=E` replace the defaults."""

import tempfile
from argparse import Namespace
from dataclasses import replace

import numpy as np

from dfonnx.options.techniques import STRATEGIES
from experiments.common import Subject, part, spread, table
from experiments.fuzzing import BLACK_BOX, trace
from experiments.requantizing import int8_copy

SECONDS = 5
EPSILON = 0.03  # at the default of 0.1, random noise alone breaks most CIFAR-10 images
PIXELS = [name for name in STRATEGIES if name not in (*BLACK_BOX, "deepxplore")]
HEADER = ["Changes", "Strategy", "Seed images", "Broken", "Fault types", "Queries", "Seconds used"]


def run(subjects: list[Subject], args: Namespace) -> None:
    for given in subjects:
        own = {name: given.options.pop(name, value) for name, value in (("time", SECONDS), ("epsilon", EPSILON))}
        subject = replace(given, options=given.options | own)
        seconds, within = float(subject.options["time"]), f"pixels, within {subject.options['epsilon']}"
        with tempfile.TemporaryDirectory() as folder:
            # `deepxplore` counts disagreements, so its peer is the default strategy on the same two files.
            pair = replace(
                subject, model=int8_copy(given, folder), options=subject.options | {"baseline": subject.model}
            )
            entries = [
                *(("`mild` bounds", subject, name) for name in BLACK_BOX),
                *((within, subject, name) for name in PIXELS),
                ("int8 against float: `mild` bounds", pair, "guided"),
                (f"int8 against float: {within}", pair, "deepxplore"),
            ]
            rows = [[changes, *_row(each, name, seconds, args.seeds)] for changes, each, name in entries]
        table(f"{subject.name}, {seconds:g} s each", HEADER, rows, name=subject.name)


def _row(subject: Subject, strategy: str, seconds: float, seeds: int) -> list[str]:
    trace(replace(subject, data=part(subject.data, slice(16))), strategy=strategy, queries=16)  # compiles and imports
    figures = []
    for seed in range(seeds):
        each = trace(subject, strategy=strategy, seed=seed, queries=10**9)
        queries, clock = each.clock
        figures.append([*each.at("seconds", seconds), np.interp(seconds, clock, queries), min(clock[-1], seconds)])
        print(f"{subject.name}, {strategy}, seed {seed}: {figures[-1][0]:,} broken", flush=True)
    broken, types, spent, used = np.array(figures).T
    counts = [spread(values, 1, 0) for values in (broken, types)]
    return [f"`{strategy}`", f"{each.seeds:,}", *counts, f"{spent.mean():,.0f}", f"{used.mean():.1f}"]
