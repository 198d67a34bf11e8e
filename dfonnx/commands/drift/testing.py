"""Do two samples differ, beyond what the classes in them explain? (docs/methods.md, "Drift")"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

LEVEL = 0.01
FLIPS = 1999
IMAGES_A_DIRECTION = 8  # more directions than that are mostly sampling noise
IMAGES_A_CLASS = 10
FEWEST_ALIKE = 4.0  # reference images that resemble the data's classes, as their summed squared residuals
RIDGE = 0.03
OUTLIER = 5.0  # standard deviations


@dataclass(frozen=True)
class Difference:
    p_value: float
    controlled: bool  # the classes were allowed for

    @property
    def significant(self) -> bool:
        return self.p_value < LEVEL


@dataclass(frozen=True)
class Whitening:
    """Measures a change in units of how the reference's images differ among themselves."""

    centre: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, looks: np.ndarray) -> Whitening:
        centre, scale = looks.mean(axis=0, dtype=np.float64), _scale(looks)
        standard = (looks - centre) / scale
        powers, directions = np.linalg.eigh(standard.T @ standard / len(looks))
        return cls(centre, directions / np.sqrt(powers + _ridge(powers[::-1], len(looks))) / scale[:, None])

    def distances(self, looks: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm((looks - self.centre) @ self.matrix, axis=1))


def differ(first: np.ndarray, second: np.ndarray, contents: np.ndarray | None = None, seed: int = 0) -> Difference:
    """Whether the rows' means differ. `contents` has the rows of both, and what it explains does not count."""
    values = np.vstack([first, second]).astype(np.float64)
    side = np.arange(len(values)) >= len(first)
    basis = _basis(np.zeros((len(values), 0)) if contents is None else contents)
    sides = side - basis @ (basis.T @ side)
    if basis.shape[1] > 1 and np.square(sides[~side]).sum() < FEWEST_ALIKE:
        # The classes alone tell the sides apart, so allowing for them would hide any change.
        return Difference(differ(first, second, seed=seed).p_value, controlled=False)
    values = np.clip((values - values.mean(axis=0)) / _scale(values), -OUTLIER, OUTLIER)
    rows, lengths = _components(values - basis @ (basis.T @ values))
    powers = lengths**2 / len(values)
    terms = sides[:, None] * rows * np.sqrt(powers / (powers + _ridge(powers, len(values))))
    # Without a difference, each image's term is as likely to point one way as the other. A residual is smaller than
    # the error behind it, by its leverage, which the random signs make up for.
    leverage = np.minimum(np.square(basis).sum(axis=1), 0.99)
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (FLIPS, len(values))) / np.sqrt(1 - leverage)
    by_chance = np.square(signs @ terms).sum(axis=1)
    as_large = by_chance >= np.square(terms.sum(axis=0)).sum() - 1e-12
    return Difference(float(1 + as_large.sum()) / (1 + FLIPS), controlled=True)


def _basis(contents: np.ndarray) -> np.ndarray:
    """Orthonormal columns: a constant, and the main ways in which the contents vary."""
    constant = np.full((len(contents), 1), len(contents) ** -0.5)
    if not contents.size:
        return constant
    rows, lengths = _components(contents - contents.mean(axis=0, dtype=np.float64))
    return np.hstack([constant, rows[:, lengths > 1e-3][:, : len(contents) // IMAGES_A_CLASS]])


def _components(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and their values, largest first. LAPACK's own SVD fails to converge on some maps."""
    is_wide = values.shape[1] > len(values)
    squares, vectors = np.linalg.eigh(values @ values.T if is_wide else values.T @ values)
    kept = np.flatnonzero(squares > 1e-12 * squares[-1] + 1e-30)[::-1]
    lengths = np.sqrt(squares[kept])
    return vectors[:, kept] if is_wide else values @ vectors[:, kept] / lengths, lengths


def _scale(values: np.ndarray) -> np.ndarray:
    """A map that hardly ever moves would otherwise make any movement look huge."""
    deviations = values.std(axis=0, dtype=np.float64)
    return np.asarray(deviations + 0.02 * np.median(deviations) + 1e-12)


def _ridge(powers: np.ndarray, images: int) -> float:
    return float(RIDGE + powers[images // IMAGES_A_DIRECTION :].max(initial=0))
