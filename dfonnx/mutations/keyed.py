"""Random numbers that are a function of (seed, input, draw), so that no batch size or shard can change them."""

import zlib

import numpy as np


def uniform(seed: int, purpose: str, indices: np.ndarray, draws: np.ndarray | int = 0, count: int = 1) -> np.ndarray:
    """[len(indices), count] numbers in (0, 1). Different purposes are independent."""
    state = _mix(np.array([seed], np.uint64), zlib.crc32(purpose.encode()))
    state = _mix(_mix(state, indices), draws)
    return ((_mix(state[:, None], np.arange(count)) >> np.uint64(12)) + 0.5) / 2.0**52


def shuffled(seed: int, purpose: str, indices: np.ndarray) -> np.ndarray:
    return indices[np.argsort(uniform(seed, purpose, indices)[:, 0])]


def sample(seed: int, purpose: str, indices: np.ndarray, most: int | None) -> np.ndarray:
    """Up to `most` of them, sorted."""
    return np.sort(shuffled(seed, purpose, indices)[:most])


def _mix(state: np.ndarray, counter: np.ndarray | int) -> np.ndarray:
    """One step of SplitMix64."""
    state = state + (np.atleast_1d(counter).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
