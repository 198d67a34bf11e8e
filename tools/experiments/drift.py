"""Detection of drift, the accuracy estimate, adapt and selection, over shifts and class mixes.

The reference is the first 1,000 images, or half of a smaller set, and pools are drawn from the rest. With few images of
each class, as for ImageNet, there are no pools of two or three. `shifts=A,B` keeps the shifts that start so.
"""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from unittest import mock

import numpy as np
import onnxruntime
from scipy.special import entr, softmax

import dfonnx
from dfonnx.commands.drift.realignment import Realigner
from dfonnx.commands.drift.sample import MOST_IMAGES, take_sample
from dfonnx.commands.drift.testing import differ
from dfonnx.data.loading import load_data
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import take_snapshot
from experiments.common import Data, Subject, part, table
from experiments.shifts import HELD_OUT, TUNING

REFERENCE, POOL, SEEN_FROM, SPLITS = 1000, 300, 200, 100


@dataclass(frozen=True)
class Pool:
    model: str
    shift: str
    classes: int
    clean: float  # each of these three is an accuracy by plain ONNX Runtime
    before: float
    after: float
    seen: bool
    estimates: dict[str, float]
    covered: bool
    mix_changed: bool
    faults: tuple[
        int, ...
    ]  # in a tenth of it, if the shift costs five points: by DeepGini, by select, and the most there could be
    promised: float  # the faults that select's error probabilities add up to


class Bench:
    def __init__(self, subject: Subject, folder: str) -> None:
        self.name, self.model, self.folder = subject.name, subject.model, folder
        self.only = tuple(subject.options.pop("shifts", "").split(","))
        with open_study("scan", subject.model, subject.data, Settings(**subject.options)) as study:
            self.feed, data = study.subject.feed, subject.data
            if isinstance(data, str):
                order = np.random.default_rng(0).permutation(len(study.data))
                data = take_snapshot(study, study.subject, order).images.pixels, study.labels.values[order]
        self.options = {name: subject.options[name] for name in ("mean", "std", "threads") if name in subject.options}
        cut = min(REFERENCE, len(data[0]) // 2)
        self.known, self.rest, self.profile = part(data, slice(cut)), part(data, slice(cut, None)), f"{folder}/profile"
        dfonnx.drift(self.model, self.rest[0][:20], reference=self.known, save_profile=self.profile, **self.options)
        known = self.probabilities(self.model, self.known[0])
        self.sure = np.quantile(-entr(known).sum(axis=1), np.mean(known.argmax(axis=1) != self.known[1]))

    def probabilities(self, model: str, images: np.ndarray) -> np.ndarray:
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        parts = np.array_split(images, -(-len(images) // 16))
        return softmax(np.concatenate([session.run(None, self.feed.inputs(each))[0] for each in parts]), axis=1)

    def accuracy(self, model: str, images: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean(self.probabilities(model, images).argmax(axis=1) == labels))

    def sample(self, images: np.ndarray):
        with open_study("scan", self.model, None, Settings(**self.options)) as study:
            return take_sample(study, load_data(images, None), np.arange(len(images)))

    def false_alarms(self) -> list[str]:
        """The product's test, on maps measured once. Every other split leaves the pool two or three classes."""
        images, labels = (np.concatenate(each)[:3000] for each in zip(self.known, self.rest, strict=True))
        sample, chance, quiet = self.sample(images), np.random.default_rng(0), [[], []]
        for number in range(2 * SPLITS):
            known, rest = np.split(chance.permutation(len(images)), [min(MOST_IMAGES, len(images) // 2)])
            if number % 2:
                rest = rest[np.isin(labels[rest], chance.choice(labels.max() + 1, 2 + number // 2 % 2, replace=False))]
            if len(rest := rest[:POOL]) >= 50:
                both = np.concatenate([known, rest])
                found = differ(sample.looks[known], sample.looks[rest], sample.contents[both], number)
                quiet[number % 2].append(not found.significant)
        return [self.name, *(f"{sum(each)} of {len(each)}" if each else "-" for each in quiet)]

    def pools(self) -> Iterator[Pool]:
        chance, count = np.random.default_rng(0), self.rest[1].max() + 1
        known = self.sample(self.known[0][:MOST_IMAGES])
        for name, shift in ({"none": lambda images: images} | TUNING | HELD_OUT).items():
            for classes in (count, 2, 3)[: 3 if count <= 20 else 1]:
                inside = np.isin(self.rest[1], chance.choice(count, classes, replace=False))
                clean = part(self.rest, chance.permutation(np.flatnonzero(inside))[:POOL])
                if name.startswith(self.only):
                    yield self.pool(name, classes, clean, shift(clean[0]), known)

    def pool(self, name: str, classes: int, clean: Data, images: np.ndarray, known) -> Pool:
        few = self.sample(images[:SEEN_FROM])
        seen = differ(known.looks, few.looks, np.vstack([known.contents, few.contents])).significant
        target, labels, options = f"{self.folder}/adapted.onnx", clean[1], {"reference": self.profile, **self.options}
        own, unshifted = self.probabilities(self.model, images), self.accuracy(self.model, *clean)
        wrong, budget = own.argmax(axis=1) != labels, round(len(labels) / 10)
        with shared_search():
            drift = dfonnx.drift(self.model, images, **options)
            adapted = drift.adapt_helps and dfonnx.adapt(self.model, images, to=target, **options).written
            picks = dfonnx.select(self.model, images, **options).selected if unshifted + wrong.mean() >= 1.05 else []
        estimate = drift.estimated_accuracy
        estimates = {"dfonnx": estimate.value, "ATC": np.mean(-entr(own).sum(axis=1) > self.sure)}
        by_gini = wrong[np.argsort(np.square(own).sum(axis=1))[:budget]].sum()
        return Pool(
            self.name,
            name,
            classes,
            unshifted,
            1 - wrong.mean(),
            self.accuracy(adapted, images, labels) if adapted else 1 - wrong.mean(),
            seen,
            estimates | {"mean confidence": own.max(axis=1).mean()},
            estimate.low <= 1 - wrong.mean() <= estimate.high,
            drift.class_mix_changed,
            (by_gini, wrong[[each.index for each in picks]].sum(), min(budget, wrong.sum())) if picks else (),
            sum(each.error_probability or 0 for each in picks),
        )


def shared_search():
    """Within it, the search for a realignment runs once. It is most of each command's time."""
    search, found = Realigner.search, []

    def once(realigner: Realigner):
        found[:] = found or [search(realigner)]
        return found[0]

    return mock.patch.object(Realigner, "search", once)


def run(subjects: list[Subject], args: Namespace) -> None:
    pools, alarms = [], []
    for subject in subjects:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(subject, folder)
            alarms.append(bench.false_alarms())
            for pool in bench.pools():
                print(pool, file=sys.stderr, flush=True)
                pools.append(pool)
    table("Splits of unshifted data with no drift reported", ["Model", "Random", "Two or three classes"], alarms)
    halves = {"tuning": TUNING, "held out": HELD_OUT, "all": TUNING | HELD_OUT, "none": ["none"]}
    groups = {half: [pool for pool in pools if pool.shift in shifts] for half, shifts in halves.items()}
    groups |= {f"all, {each.name}": [pool for pool in groups["all"] if pool.model == each.name] for each in subjects}
    groups = {name: group for name, group in groups.items() if group}
    for title, header, row in (
        ("Detection", ["Costly pools seen", "Class mix judged rightly"], _detection),
        ("The estimate's mean error, in points", [*pools[0].estimates, "Range holds the truth"], _estimates),
        ("adapt", ["Mean loss, points", "Won back, %", "Worst change, points"], _adapting),
        ("Faults in a tenth of the costly pools", ["DeepGini", "select", "Promised", "Most", "Gap closed, %"], _faults),
    ):
        table(title, ["Shifts", *header], ([name, *row(group)] for name, group in groups.items()))


def _detection(pools: Sequence[Pool]) -> list[str]:
    costly = [pool.seen for pool in pools if pool.clean - pool.before >= 0.03]
    right = sum(pool.mix_changed == (pool.classes <= 3) for pool in pools)
    return [f"{sum(costly)} of {len(costly)}", f"{right} of {len(pools)}"]


def _estimates(pools: Sequence[Pool]) -> list[str]:
    errors = [np.mean([abs(pool.estimates[name] - pool.before) for pool in pools]) for name in pools[0].estimates]
    return [*(f"{100 * error:.1f}" for error in errors), f"{sum(pool.covered for pool in pools)} of {len(pools)}"]


def _adapting(pools: Sequence[Pool]) -> list[str]:
    lost, gains = np.array([(pool.clean - pool.before, pool.after - pool.before) for pool in pools]).T
    won = f"{100 * gains.sum() / lost.sum():.0f}" if lost.sum() > 0 else "-"
    return [f"{100 * lost.mean():.1f}", won, f"{100 * gains.min():+.1f}"]


def _faults(pools: Sequence[Pool]) -> list[str]:
    costly = [(*pool.faults, pool.promised) for pool in pools if pool.faults]
    if not costly:
        return ["-"] * 5
    gini, own, most, promised = np.sum(costly, axis=0)
    return [f"{each:.0f}" for each in (gini, own, promised, most, 100 * (own - gini) / max(most - gini, 1))]
