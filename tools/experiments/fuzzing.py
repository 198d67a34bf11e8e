"""The strategies that keep to `mild` bounds, at equal queries. `fuzzers` compares all at equal time."""

import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import dfonnx
from dfonnx.options.techniques import STRATEGIES
from experiments.common import Subject, spread, table

BLACK_BOX = [name for name, technique in STRATEGIES.items() if not technique.needs_gradients]
QUERIES = 5  # a seed


@dataclass(frozen=True)
class Trace:
    """One run, with an entry for each failure in the order of discovery."""

    seeds: int
    queries: np.ndarray
    seconds: np.ndarray
    types: np.ndarray
    clock: np.ndarray  # [queries, seconds] at the end of each round

    def at(self, axis: str, limit: float) -> tuple[int, int]:
        count = int(np.searchsorted(getattr(self, axis), limit, side="right"))
        return count, int(self.types[count - 1]) if count else 0


def run(subjects: list[Subject], args: Namespace) -> None:
    everything = {}
    for subject in subjects:
        traces = everything[subject.name] = {
            strategy: [trace(subject, strategy=strategy, seed=seed) for seed in range(args.seeds)]
            for strategy in BLACK_BOX
        }
        rows = []
        for strategy, runs in traces.items():
            counts = np.array([each.at("queries", QUERIES * each.seeds) for each in runs]).T
            rows.append([f"`{strategy}`", *(spread(values, 1, 0) for values in counts)])
        header = ["Strategy", "Seed images broken", "Fault types"]
        table(f"{subject.name}, {traces['guided'][0].seeds:,} seed images", header, rows, name=subject.name)
    if args.plot:
        _plot(everything, args.plot)


def trace(subject: Subject, **options: Any) -> Trace:
    """The clock starts once the seeds are known, so it includes each strategy's own set-up."""
    marks = [(0, 0.0)]

    def watch(step: str, done: int, total: int) -> None:
        if step == "Finding seeds":
            marks[0] = (0, time.perf_counter())
        elif step == "Fuzzing":
            marks.append((done, time.perf_counter()))

    result = dfonnx.fuzz(subject.model, subject.data, shrink=False, progress=watch, **options, **subject.options)
    failures, clock = sorted(result.failures, key=lambda failure: failure.query), (np.array(marks) - marks[0]).T
    found, pairs = np.array([each.query for each in failures]), [(each.expected, each.predicted) for each in failures]
    firsts = sorted(pairs.index(pair) for pair in set(pairs))
    types = np.searchsorted(firsts, np.arange(len(pairs)), side="right")
    return Trace(result.seeds, found, np.interp(found, *clock), types, clock)


def _plot(everything: dict[str, dict[str, list[Trace]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(everything), 5.6), layout="constrained")
    columns = figure.subplots(2, len(everything), squeeze=False).T
    for column, (name, traces) in zip(columns, everything.items(), strict=True):
        steps = np.linspace(0, QUERIES * traces["guided"][0].seeds, 60)
        for measure, axes in enumerate(column):
            for strategy, runs in traces.items():
                means = [np.mean([each.at("queries", step)[measure] for each in runs]) for step in steps]
                axes.plot(steps, means, label=strategy, linewidth=2.5 if strategy == "guided" else 1.2)
            axes.set(xlabel="queries", title=f"{name}: {('seed images broken', 'fault types')[measure]}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(BLACK_BOX))
    figure.savefig(path, dpi=80)
