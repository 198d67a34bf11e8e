"""Repair beside its controls, and retraining on selected inputs beside random ones. DATA is only ever tested on."""

import tempfile
from argparse import Namespace
from pathlib import Path
from unittest import mock

import numpy as np

import dfonnx
from experiments.common import Data, Subject, mutants, part, spread, table

FUZZED, SCANNED = 2000, 10_000
POOL, BUDGET = 20_000, 2000
REPAIRS_OWN = ("holdout", "max_accuracy_drop", "epochs")  # options that the first table gives to repair alone
VARIANTS = {
    "default": {},
    "no stability term": {"stability": 0},
    "plain augmentation": {"stability": 0, "consistency": 0},
    "`--rank impact`": {"rank": "impact"},
    "`--rank aligned`": {"rank": "aligned"},
    **{f"`--pick-failures {name}`": {"pick_failures": name} for name in ("random", "be-st", "km-st")},
    "`--strengths ramp`": {"strengths": "ramp"},
    "AdaAugment, kept even if it loses": {"strengths": "adaaugment"},
    "`--train maps`": {"train": "maps"},
}


def run(subjects: list[Subject], args: Namespace) -> None:
    from dfonnx.research.adaaugment import AdaAugment  # the other experiments need no PyTorch

    for subject in subjects:
        if subject.train is None:
            raise SystemExit(f"{subject.name} needs train=FILE, the data to fine-tune on.")
        train = part(subject.train, slice(int(subject.options.pop("train_limit", 0)) or None))
        own = {key: subject.options.pop(key) for key in REPAIRS_OWN if key in subject.options}
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(AdaAugment, "rival", None):
            seeds, target = range(args.seeds), Path(folder, "repaired.onnx")
            measured = {"none": [[*_test(subject, subject.model, seed), 1] for seed in seeds]}
            for name, options in VARIANTS.items():
                measured[name] = [_repair(subject, train, target, seed, options | own) for seed in seeds]
            _print(f"{subject.name}, {len(train[0]):,} training images", measured)
            methods = ("random", "fvs", "gini", "ensemble")
            measured = {
                f"`{m}`": [_repair(subject, _picked(subject, m, s), target, s, {}) for s in seeds] for m in methods
            }
            _print(f"{subject.name}, retrained on {BUDGET:,} inputs selected from {POOL:,} mutants", measured)


def _picked(subject: Subject, method: str, seed: int) -> Data:
    """The sources of the selected mutants. Repair draws its own mutants from them."""
    originals = part(subject.train, np.random.default_rng(seed).permutation(len(subject.train[0]))[:POOL])
    options = subject.options | ({"originals": originals[0]} if method == "fvs" else {})
    result = dfonnx.select(subject.model, mutants(originals, seed), method=method, budget=BUDGET, seed=seed, **options)
    return part(originals, np.array([each.index for each in result.selected]))


def _repair(subject: Subject, data: Data, target: Path, seed: int, options: dict) -> list[float]:
    given = subject.options | {"seed": seed}
    failures = target.parent / f"fuzz-{seed}" if "pick_failures" in options else None
    if failures and not failures.exists():
        dfonnx.fuzz(subject.model, data, limit=SCANNED, shrink=False, out=failures, **given)
    result = dfonnx.repair(subject.model, data, to=target, failures=failures, **options, **given)
    score = "aligned" if options.get("rank") == "aligned" else "relative"
    before, after = (sum(getattr(each, f"{score}_{when}") for each in result.maps) for when in ("before", "after"))
    figures = [*_test(subject, target if result.helped else subject.model, seed), after / before]
    kept = [each for each in result.checkpoints if each.kept]
    print(f"{options}, seed {seed}: {np.round(figures, 4)}", *kept, result.failures_used or "")
    print("    mean strengths", np.round(result.trainings[0].mean_strengths, 2), flush=True)
    return figures


def _test(subject: Subject, model: str | Path, seed: int) -> list[float]:
    accuracy = dfonnx.scan(model, subject.data, seed=seed, **subject.options).accuracy
    fuzzed = dfonnx.fuzz(model, subject.data, limit=FUZZED, shrink=False, seed=seed, **subject.options)
    return [1 - accuracy.clean, 1 - accuracy.mutated, len(fuzzed.failures) / fuzzed.seeds]


def _print(title: str, measured: dict[str, list[list[float]]]) -> None:
    header = ["Training", "Clean error, %", "Mutated error, %", "Seed images broken, %", "Targets' score, × before"]
    columns = {name: np.array(rows).T for name, rows in measured.items()}
    rows = [[name, *(spread(c, 100) for c in each[:3]), f"{each[3].mean():.2f}"] for name, each in columns.items()]
    table(title, header, rows)
