"""How well does each criterion's value predict the faults in a test set? Spearman's correlation over sets of one size.

Each random seed holds out another reference. The rest is the pool, which is measured once, and the sets are drawn from
it. A subject's `limit=N` shrinks the pool, `sets=N` sets the number of each kind of set, and `mutants=N` adequacy's.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from scipy.stats import spearmanr

from dfonnx.commands.adequacy.killing import find_tests, measure_kills
from dfonnx.commands.adequacy.mutants import Mutator
from dfonnx.commands.coverage.options import CoverageSettings
from dfonnx.commands.coverage.units import Items, UnitProfile
from dfonnx.options.techniques import CRITERIA, MODEL_OPERATORS
from dfonnx.study.opening import open_study
from dfonnx.study.study import Study
from experiments.common import Subject, part, spread, table

REFERENCE, SIZE = 2000, 200
MOST_PLANTED, EQUAL_FAULTS = 80, 30
QUESTIONS = ("faults, random sets", "faults, planted", "fault types", "unseen damage")

Scorer = Callable[[np.ndarray], dict[str, float]]


def run(subjects: list[Subject], args: Namespace) -> None:
    found = defaultdict(lambda: defaultdict(list))
    for subject in subjects:
        for seed in range(args.seeds):
            print(f"{subject.name}, seed {seed}", flush=True)
            for (name, question), correlation in _correlations(subject, seed).items():
                found[name][f"{subject.name}: {question}"].append(correlation)
    columns = [f"{subject.name}: {question}" for subject in subjects for question in QUESTIONS]
    rows = [[name, *(spread(own[column], 1, 2) for column in columns)] for name, own in found.items()]
    table(f"Spearman's correlation, over sets of {SIZE} images", ["Criterion", *columns], rows, name="correlations")


def _correlations(subject: Subject, seed: int) -> dict[tuple[str, str], float]:
    chance, options = np.random.default_rng(seed), dict(subject.options)
    count, mutants = int(options.pop("sets", 200)), int(options.pop("mutants", 200))
    order = chance.permutation(len(subject.data[0]))
    held = min(REFERENCE, len(order) // 2)
    reference, pool = part(subject.data, order[:held]), part(subject.data, order[held:])
    settings = CoverageSettings(reference=reference, seed=seed, **options)
    with open_study("coverage", subject.model, pool, settings) as study:
        profile, labels, classes = UnitProfile(study), pool[1].astype(int), study.task.class_count
        scorers = [_scorer(name, profile) for name in CRITERIA]
        kills, answers, impurity = _kills(study, mutants), profile.tested.answers, profile.tested.probabilities.impurity
    wrong, types = answers != labels, labels * classes + answers
    seen, unseen = np.array_split(chance.permutation(kills.shape[1]), 2)

    def values(rows: np.ndarray, scored: np.ndarray | slice) -> dict[str, float]:
        own = {f"`{name}`": value for scorer in scorers for name, value in scorer(rows).items()}
        killed = [kills[rows[labels[rows] == label]][:, scored].any(axis=0) for label in range(classes)]
        return own | {"`adequacy`": np.mean(killed), "mean DeepGini": impurity[rows].mean()}

    right, faults = np.flatnonzero(~wrong), np.flatnonzero(wrong)

    def mixed(among: np.ndarray, many: int) -> np.ndarray:
        return np.concatenate([chance.choice(among, many, False), chance.choice(right, SIZE - many, False)])

    draws = [
        lambda: chance.choice(len(labels), SIZE, False),
        lambda: mixed(faults, chance.integers(min(MOST_PLANTED, len(faults)) + 1)),
        lambda: mixed(_of_some_types(faults, types[faults], chance), EQUAL_FAULTS),
    ]
    natural, planted, equal = ([draw() for _ in range(count)] for draw in draws)
    trials = [
        (natural, slice(None), lambda rows: wrong[rows].sum()),
        (planted, slice(None), lambda rows: wrong[rows].sum()),
        (equal, slice(None), lambda rows: len(set(types[rows[wrong[rows]]]))),
        # The score sees one half of the mutants, and is asked about the other.
        (natural, seen, lambda rows: kills[rows][:, unseen].any(axis=0).sum()),
    ]
    correlations = {}
    for question, (sets, scored, truth) in zip(QUESTIONS, trials, strict=True):
        measured, wanted = [values(rows, scored) for rows in sets], [truth(rows) for rows in sets]
        print(f"  {question}: from {min(wanted)} to {max(wanted)}", flush=True)
        for name in measured[0]:
            own = [each[name] for each in measured]
            # A criterion that gives every set the same value predicts nothing.
            correlations[name, question] = spearmanr(own, wanted).statistic if np.ptp(own) else 0.0
            print(f"    {name}, {min(own):.4f} to {max(own):.4f}: {correlations[name, question]:.2f}", flush=True)
    return correlations


def _scorer(name: str, profile: UnitProfile) -> Scorer:
    """It remembers its answers, because two questions share their sets."""
    criterion, known = CRITERIA[name].load()(profile), {}
    items = criterion.of(profile.tested_units.means) if isinstance(criterion, Items) else None

    def score(rows: np.ndarray) -> dict[str, float]:
        if (key := rows.tobytes()) not in known:
            known[key] = criterion.values(rows) if items is None else {name: criterion.covered(items[rows]).mean()}
        return known[key]

    return score


def _kills(study: Study, count: int) -> np.ndarray:
    """[input, mutant]. An input that the model gets wrong kills none."""
    mutator, tests = Mutator(study.subject), find_tests(study, study.data, study.labels)
    mutants = mutator.draw(list(MODEL_OPERATORS), count, study.settings.seed)
    kills = np.zeros((len(study.data), len(mutants)), bool)
    kills[tests.index] = measure_kills(study, mutator, mutants, [tests])[0].toarray()
    return kills


def _of_some_types(faults: np.ndarray, types: np.ndarray, chance: np.random.Generator) -> np.ndarray:
    """Those of a random number of random types, which are enough for a set."""
    order = chance.permutation(np.unique(types))
    enough = np.searchsorted(np.cumsum([(types == each).sum() for each in order]), EQUAL_FAULTS) + 1
    return faults[np.isin(types, order[: chance.integers(enough, len(order) + 1)])]
