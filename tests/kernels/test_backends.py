"""The CPU and CUDA kernels pass these same tests. test_cuda.py runs them again under the simulator."""

import os

import numpy as np
import pytest

from dfonnx.mutations.mutants import MIRROR
from dfonnx.mutations.space import Space
from dfonnx.runtime import devices
from dfonnx_kernels.normalise import normalise
from dfonnx_kernels.statistics import reduce_maps
from tests import graphs, reference

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


class Host:
    normalise, reduce = staticmethod(normalise), staticmethod(reduce_maps)

    def mutate(self, sources, mutants):
        return mutants.render(sources)


class Cuda:
    """The same calls. Each batch has a spare row, as a padded one does."""

    def __init__(self):
        from dfonnx_kernels import cuda

        self.kernels, self.up = cuda, cuda.cuda.to_device

    def padded(self, array):
        return self.up(np.concatenate([array, np.full_like(array[:1], 99)]))

    def mutate(self, sources, mutants):
        out, planes = self.padded(sources), self.padded(sources.astype("f4"))
        plans = self.padded(np.zeros((len(sources), self.kernels.PLAN_SIZE), "f4"))
        rows = self.padded(mutants.rows[:, : MIRROR + 1].copy())
        self.kernels.mutate(self.padded(sources), rows, out, planes, plans, len(sources), 0)
        return out.copy_to_host()[:-1]

    def normalise(self, pixels, table, planar, bgr, out):
        values = self.up(np.zeros(out.size + pixels[0].size, out.dtype))
        self.kernels.normalise(self.padded(pixels), self.up(table), planar, bgr, values, len(pixels), 0)
        out[:], padding = np.split(values.copy_to_host(), [out.size])
        assert np.array_equal(padding, out[: padding.size])

    def reduce(self, maps, twins, layout, out):
        values, groups = self.padded(out), self.up(self.kernels.group_maps(layout))
        self.kernels.reduce_maps(self.up(maps), self.up(twins), groups, values, len(out), 0)
        out[:], padding = np.split(values.copy_to_host(), [len(out)])
        assert (padding == 99).all()


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "cuda" and not SIMULATED and (problem := devices.driver_problem() or devices.kernel_problem()):
        pytest.skip(problem)
    return Host() if request.param == "host" else Cuda()


@pytest.mark.parametrize("shape", [(9, 7, 3), (6, 11, 1), (1, 5, 1), (4, 1, 3)])
@pytest.mark.parametrize("bounds", ["paper", "mild"])
def test_mutation_equals_the_reference(backend, shape, bounds):
    sources = graphs.images(4 if SIMULATED else 60, shape)
    mutants = Space(bounds, ["basic"]).random(np.arange(len(sources)))
    mutants.rows[::3, MIRROR] = 1
    got = backend.mutate(sources, mutants).astype(int)
    wanted = [reference.mutate(image, *row[:9]) for image, row in zip(sources, mutants.rows, strict=True)]
    assert np.abs(got - wanted).max() <= 1
    assert np.mean(got != wanted) < 0.02


def test_a_mutation_that_changes_nothing_is_exact(backend):
    """A GPU passes the mutants that the host has rendered through it."""
    sources, space = graphs.images(2, (5, 6, 3)), Space("paper", ["basic"])
    assert np.array_equal(backend.mutate(sources, space.random(np.arange(2)).weakened(0)), sources)


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
@pytest.mark.parametrize(("planar", "bgr"), [(True, False), (True, True), (False, True)])
def test_normalisation_equals_the_reference(backend, dtype, planar, bgr):
    pixels, mean, bits = graphs.images(2, (3, 5, 3)), np.array([0, 3, 7]), np.dtype(f"u{dtype[1]}")
    out = np.zeros(pixels.size, bits)
    table = (np.arange(256) / 2 + mean[:, None]).astype(dtype).view(bits)
    backend.normalise(pixels, table, planar, bgr, out)
    wanted = (pixels[..., :: -1 if bgr else 1] / 2 + mean).astype(dtype)
    assert np.array_equal(out.view(dtype), (wanted.transpose(0, 3, 1, 2) if planar else wanted).ravel())


def reduce(backend, layers):
    maps, twins = (np.concatenate([pair[side].ravel() for pair in layers]) for side in range(2))
    offsets, firsts = (np.cumsum([0, *(size(one) for one, _ in layers)]) for size in (np.size, lambda a: a.shape[1]))
    layout = np.array([(offsets[n], one.shape[1], one[0, 0].size, 1, firsts[n]) for n, (one, _) in enumerate(layers)])
    out = np.empty((len(layers[0][0]), 3, firsts[-1]), "f4")
    backend.reduce(maps, twins, layout, out)
    return out


@pytest.mark.parametrize(("channels", "tokens"), [(3, 300), (5, 1), (19, 4)])
def test_statistics_of_tokens_equal_the_reference(backend, channels, tokens):
    pair = np.random.default_rng(0).normal(3, 2, (2, 2, channels, tokens)).astype("f4")
    out = np.empty((2, 3, channels), "f4")
    stored = [side.swapaxes(1, 2).flatten() for side in pair]
    backend.reduce(*stored, np.array([[0, channels, tokens, channels, 0]]), out)
    np.testing.assert_allclose(out, reference.statistics(*pair), rtol=1e-4, atol=1e-6)


def test_statistics_equal_the_reference(backend):
    chance = np.random.default_rng(0)
    shapes = (11, 5, 7), (2, 1, 1), (1, 10 if SIMULATED else 100, 100)
    layers = [chance.normal(1, 2, (2, 2, *shape)).astype("f4") for shape in shapes]
    wanted = np.concatenate([reference.statistics(*pair) for pair in layers], axis=2)
    np.testing.assert_allclose(reduce(backend, layers), wanted, rtol=1e-4, atol=1e-6)


def test_a_small_variance_survives_a_large_mean(backend):
    maps = (1e4 + np.random.default_rng(0).normal(0, 0.05, (1, 1, 30, 30))).astype("f4")
    np.testing.assert_allclose(reduce(backend, [(maps, maps)]), reference.statistics(maps, maps), rtol=1e-4)


def test_nan_stays_in_its_own_map(backend):
    maps = np.ones((1, 2, 4, 4), "f4")
    maps[0, 1, 2, 2] = np.nan
    out = reduce(backend, [(maps, maps)])
    assert out[0, :, 0].tolist() == [1, 0, 0]
    assert np.isnan(out[0, :, 1]).all()
