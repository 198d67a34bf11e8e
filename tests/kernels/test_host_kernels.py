"""The kernels that have no CUDA twin."""

import numpy as np
import pytest

from dfonnx_kernels import statistics, totals
from dfonnx_kernels.nearest import top_columns
from dfonnx_kernels.statistics import reduce_maps
from tests import reference


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("positions", [1, 49, 64, 5000])
def test_statistics_of_the_blocked_layout(block, positions):
    pair = np.random.default_rng(0).normal(3, 2, (2, 2, 32, positions)).astype("f4")
    stored = [side.reshape(2, -1, block, positions).transpose(0, 1, 3, 2).flatten() for side in pair]
    out = np.empty((2, 3, 27), "f4")
    reduce_maps(*stored, np.array([[0, 27, positions, block, 0]]), out)
    np.testing.assert_allclose(out, reference.statistics(*pair[:, :, :27]), rtol=1e-4, atol=1e-6)


def test_totals_equal_numpys_and_skip_what_is_not_finite():
    values = np.random.default_rng(0).random((6, 3, 40), "f4")
    values[1, :, 3], values[2, :, 5] = np.nan, np.inf
    mean, variance, distance = np.ma.masked_invalid(values.astype(float)).transpose(1, 0, 2)
    np.testing.assert_allclose(
        totals.sum_moments(values), [mean.count(0), mean.sum(0), (mean**2).sum(0), variance.sum(0)]
    )
    totals.sum_distances(values, np.arange(6) % 2, sums := np.zeros((2, 40)), counts := np.zeros((2, 40), np.int32))
    np.testing.assert_allclose([sums[1], counts[1]], [distance[1::2].sum(0), distance[1::2].count(0)])
    assert np.array_equal(totals.farthest(values, np.arange(10, 16)) % 2**32, 10 + distance.argmax(0))


def test_top_columns_equal_a_sort():
    values, out = np.random.default_rng(0).integers(0, 30, (20, 100)).astype("f4"), np.empty((20, 7), np.int32)
    top_columns(values, out)
    assert np.array_equal(out, np.argsort(-values, axis=1, kind="stable")[:, :7])


def test_only_the_layouts_in_use_are_compiled(monkeypatch):
    for name in ("_reduce_blocks", "_reduce_tokens"):
        monkeypatch.setattr(statistics, name, None)
    maps = np.random.default_rng(0).normal(size=(2, 2, 3, 20)).astype("f4")
    np.testing.assert_allclose(statistics.reduce_pair(*maps), reference.statistics(*maps), rtol=1e-4, atol=1e-6)
