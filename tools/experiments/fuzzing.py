"""Every fuzzing strategy, at equal queries and at equal wall time, under `mild` bounds."""

import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import dfonnx
from dfonnx.settings.techniques import STRATEGIES
from experiments.common import Subject, part, spread, table

BLACK_BOX = [name for name, technique in STRATEGIES.items() if not technique.needs_gradients]
QUERIES = 5  # a seed
LONGER = 5  # the other strategies run on, so that they can be read off at guided's time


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

    @property
    def time(self) -> float:
        return float(np.interp(QUERIES * self.seeds, *self.clock))


def run(subjects: list[Subject], args: Namespace) -> None:
    everything = {}
    for subject in subjects:
        for strategy in BLACK_BOX:
            dfonnx.fuzz(subject.model, part(subject.data, slice(64)), strategy=strategy, **subject.options)  # compiles
        traces = everything[subject.name] = {strategy: [] for strategy in BLACK_BOX}
        for seed in range(args.seeds):
            for strategy in BLACK_BOX:
                queries = None if strategy == "guided" else LONGER * QUERIES * traces["guided"][seed].seeds
                traces[strategy].append(trace(subject, strategy=strategy, seed=seed, queries=queries))
        rows = []
        for strategy, runs in traces.items():
            equal = np.array([each.at("queries", QUERIES * each.seeds) for each in runs]).T
            timed = np.array([each.at("seconds", own.time) for each, own in zip(runs, traces["guided"], strict=True)]).T
            cells = [spread(values, 1, 0) for values in (*equal, *timed)]
            rows.append([f"`{strategy}`", *cells[:2], f"{np.mean([each.time for each in runs]):.2f}", *cells[2:]])
        header = [
            "Strategy",
            "Seed images broken",
            "Fault types",
            "Seconds",
            "Broken in `guided`'s time",
            "Types in that time",
        ]
        table(f"{subject.name}, {traces['guided'][0].seeds:,} seed images", header, rows, name=subject.name)
        shrunk = dfonnx.fuzz(subject.model, subject.data, **subject.options)
        median = np.median([len(failure.operators) for failure in shrunk.failures])
        print(
            f"\nShrinking: {shrunk.shrink_passes / len(shrunk.failures):.0f} passes a failure, "
            f"median {median:g} operators."
        )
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

    figure = Figure(figsize=(12, 2.7 * len(everything)), layout="constrained")
    for row, (name, traces) in zip(figure.subplots(len(everything), 4, squeeze=False), everything.items(), strict=True):
        ends = {"queries": QUERIES * traces["guided"][0].seeds, "seconds": min(each.time for each in traces["guided"])}
        panels = [(axis, measure) for measure in range(2) for axis in ends]
        for axes, (axis, measure) in zip(row, panels, strict=True):
            steps = np.linspace(0, ends[axis], 60)
            for strategy, runs in traces.items():
                means = [np.mean([each.at(axis, step)[measure] for each in runs]) for step in steps]
                axes.plot(steps, means, label=strategy, linewidth=2.5 if strategy == "guided" else 1.2)
            axes.set(xlabel=axis, title=f"{name}: {('seeds broken', 'fault types')[measure]}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(BLACK_BOX))
    figure.savefig(path, dpi=80)
