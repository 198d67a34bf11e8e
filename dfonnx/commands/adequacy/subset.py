"""The fewest tests that kill all that a set of tests kills: a set cover, solved as an integer programme."""

from __future__ import annotations

import numpy as np
from scipy import optimize, sparse

MOST_SECONDS = 10  # for one class. It takes milliseconds as a rule


def fewest_tests(kills: sparse.csr_array) -> tuple[np.ndarray, bool]:
    """Rows of [test, mutant], and whether it is proved that no fewer will do."""
    rows, killed = np.flatnonzero(kills.sum(axis=1)), np.flatnonzero(kills.sum(axis=0))
    if len(rows) <= 1:
        return rows, True
    each_killed = optimize.LinearConstraint(kills[rows][:, killed].T.astype(float), lb=1)
    ones = np.ones(len(rows))
    found = optimize.milp(
        ones, constraints=each_killed, integrality=ones, bounds=(0, 1), options={"time_limit": MOST_SECONDS}
    )
    return (rows, False) if found.x is None else (rows[found.x > 0.5], bool(found.success))
