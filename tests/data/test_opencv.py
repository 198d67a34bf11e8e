import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dfonnx.data.images.fitting import Frame, fit_image

SIDES = st.integers(1, 200)


@pytest.mark.parametrize(("name", "flag"), [("opencv-linear", cv2.INTER_LINEAR), ("opencv-area", cv2.INTER_AREA)])
@given(old=st.tuples(SIDES, SIDES), new=st.tuples(SIDES, SIDES), channels=st.sampled_from([1, 3]))
def test_the_resize_is_opencvs_within_one_grey_level(name, flag, old, new, channels):
    pixels = np.random.default_rng(0).integers(0, 256, old + (3,) * (channels == 3), np.uint8)
    fitted = fit_image(Image.fromarray(pixels), Frame(*new, channels, interpolation=name))[0]
    assert np.abs(np.asarray(fitted, int) - cv2.resize(pixels, new[::-1], interpolation=flag)).max() <= 1
