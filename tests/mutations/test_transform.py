"""A dot in the source is found in the mutant where `Mutants.transform` says."""

import numpy as np
import pytest

from dfonnx.mutations.space import Space
from dfonnx.options.operators import OPERATORS
from dfonnx_kernels.lens import DISPLACEMENT
from tests import graphs

GEOMETRIC = [name for name, operator in OPERATORS.items() if operator.geometric]
AFFINE = [name for name in GEOMETRIC if name != "elastic"]
COUNT = 12


def centres(width, height):
    return np.stack(np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), axis=-1)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(("width", "height"), [(96, 61), (61, 96)])
@pytest.mark.parametrize("names", [*([name] for name in GEOMETRIC), AFFINE], ids="+".join)
def test_a_dot_goes_where_the_transform_says(names, width, height, mirror):
    dot, grid = np.array([0.36 * width, 0.6 * height]), centres(width, height)
    source = np.rint(255 * np.exp(-np.square(grid - dot).sum(axis=-1) / 8)).astype(np.uint8)
    # Mild bounds let the operators act together, and the paper's ranges make an error large.
    space = Space("mild", names, {name: OPERATORS[name].paper for name in AFFINE})
    mutants = space.random(np.arange(COUNT))
    mutants = mutants.mirrored() if mirror else mutants
    tolerance = 0.1 + (DISPLACEMENT[1] * min(width, height) if names == ["elastic"] else 0)
    for row, image in enumerate(mutants.render(np.tile(source[..., None], (COUNT, 1, 1, 1)))):
        found = (grid * image).sum(axis=(0, 1)) / image.sum()
        np.testing.assert_allclose(mutants.transform(row, width, height).points(dot), found, atol=tolerance)


def test_mirroring_flips_the_source_and_leaves_the_original_alone():
    images = graphs.images(COUNT, (10, 14, 3))
    mutants = Space("mild", ["contrast", "gaussian_noise"]).random(np.arange(COUNT))
    np.testing.assert_array_equal(mutants.mirrored().render(images), mutants.render(images[:, :, ::-1]))
    np.testing.assert_array_equal(mutants.mirrored().mirrored().rows, mutants.rows)
    np.testing.assert_array_equal(mutants.mirrored().weakened(0).render(images), images[:, :, ::-1])
