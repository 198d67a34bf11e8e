"""Every selector, on natural pools and under the paper's protocol. Each seed holds out another reference set."""

from argparse import Namespace
from collections import defaultdict

import numpy as np

import dfonnx
from dfonnx.options.techniques import CRITERIA, SELECTORS
from experiments.common import Subject, mutants, part, spread, table

BUDGETS = (1, 5, 10, 15, 20)
REFERENCE = 2000


def run(subjects: list[Subject], args: Namespace) -> None:
    for subject in subjects:
        for pool in ("natural images", "mutants with originals"):
            scores = defaultdict(list)
            for seed in range(args.seeds):
                for method, row in _measure(subject, pool != "natural images", seed).items():
                    scores[method].append(row)
            columns = {method: np.array(rows).T for method, rows in scores.items()}
            rows = [
                [f"`{method}`", *(spread(rate, 100) for rate in each[:-2]), spread(each[-2]), spread(each[-1], 1, 3)]
                for method, each in columns.items()
            ]
            header = ["Method", *(f"{budget}%" for budget in BUDGETS), "Fault types", "APFD"]
            table(
                f"{subject.name}, {pool}",
                header,
                (["" if cell.startswith("nan") else cell for cell in row] for row in rows),
            )
            found = {method: each[BUDGETS.index(10)].mean() for method, each in columns.items()}
            covering = [found[method] for method in found if method in CRITERIA]
            print(f"\nAt 10%, `fvs` finds {found['fvs'] / np.mean(covering) - 1:+.0%} faults against the mean coverage")
            print(f"selector, and {found['fvs'] / max(covering) - 1:+.0%} against the best.")


def _measure(subject: Subject, mutated: bool, seed: int) -> dict[str, list[float]]:
    """For each method the fault detection rates, the fault types at 10% and the APFD."""
    order = np.random.default_rng(seed).permutation(len(subject.data[0]))
    held = min(REFERENCE, len(order) // 2)
    reference, originals = part(subject.data, order[:held]), part(subject.data, order[held:])
    pool, rows = mutants(originals, seed) if mutated else originals, {}
    for method in SELECTORS:
        extra = {"reference": reference} if SELECTORS[method].needs_reference else {}
        if mutated and method == "learned":
            extra = {"reference": mutants(reference, seed)}  # it learns from data like the pool
        if mutated and method == "fvs":
            extra = {"originals": originals[0]}
        result = dfonnx.select(subject.model, pool, method=method, budget="20%", seed=seed, **extra, **subject.options)
        tops = {budget: result.selected[: max(1, round(len(pool[0]) * budget / 100))] for budget in BUDGETS}
        rates = [np.mean([each.predicted != each.label for each in top]) for top in tops.values()]
        types = {(each.label, each.predicted) for each in tops[10] if each.predicted != each.label}
        rows[method] = [*rates, len(types), result.evaluation.apfd]
        if method == "ensemble" and not mutated:
            judged = dfonnx.select(subject.model, pool, diverse=True, seed=seed, **subject.options).evaluation
            rates = [judged.fault_detection_rate if budget == 10 else np.nan for budget in BUDGETS]
            rows["--diverse"] = [*rates, judged.fault_types, np.nan]
    return rows
