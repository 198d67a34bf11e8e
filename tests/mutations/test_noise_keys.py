"""Saved mutants stay the same when the table of operators grows."""

import numpy as np
import pytest

from dfonnx.mutations.space import Space
from dfonnx.options.operators import OPERATORS, Kernel, by_severity
from tests import graphs

IMAGES = graphs.images(6, (20, 28, 3))
RELEASED = (
    *("elastic", "occlusion", "fog", "rain", "defocus_blur", "motion_blur", "shot_noise", "gaussian_noise"),
    *("impulse_noise", "saturation", "gamma", "pixelate", "jpeg"),
)


def pixels(*names):
    return Space("paper", names).random(np.arange(len(IMAGES))).render(IMAGES)


def test_released_operators_keep_their_keys():
    assert [OPERATORS[name].noise_key(7) for name in RELEASED] == [7 + (number << 32) for number in range(13)]


@pytest.mark.parametrize("name", RELEASED)
def test_a_new_operator_changes_no_released_ones_pixels(name, monkeypatch):
    before = pixels(name)
    grain = by_severity("grain", Kernel("dfonnx_kernels.sensor", "gaussian_noise"))
    monkeypatch.setattr("dfonnx.mutations.space.OPERATORS", {"grain": grain} | OPERATORS)
    np.testing.assert_array_equal(pixels(name), before)
    assert not np.array_equal(pixels("grain"), pixels("gaussian_noise"))
