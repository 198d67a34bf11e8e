"""The mutation kernel beside Pillow and OpenCV."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from dfonnx.mutations.mutants import BUILT_IN, Mutants
from tests import graphs, reference

IMAGE = cv2.GaussianBlur(graphs.images(1, (48, 64, 3))[0], (5, 5), 0)


def render(image=IMAGE, **values):
    rows = BUILT_IN.unchanged(1)
    rows[0, [BUILT_IN.names.index(name) for name in values]] = list(values.values())
    return Mutants(rows).render(image[None])[0].astype(int)


def test_a_warp_equals_opencvs():
    matrix = cv2.getRotationMatrix2D((31.5, 23.5), 17, 1.1) + np.array([[0, 0, 6.4], [0, 0, -2.4]])
    wanted = cv2.warpAffine(IMAGE, matrix, (64, 48), borderMode=cv2.BORDER_REPLICATE)
    errors = np.abs(render(rotate=17, scale=1.1, shift_x=0.1, shift_y=-0.05) - wanted)
    assert errors.max() <= 3
    assert errors.mean() < 0.2


def test_rotation_and_shear_equal_pillows():
    picture, inner, slope = Image.fromarray(IMAGE), np.s_[14:-14, 18:-18], np.tan(np.radians(20))
    turned = picture.rotate(-21, Image.Resampling.BILINEAR)
    sheared = picture.transform(
        picture.size, Image.Transform.AFFINE, (1, -slope, 24 * slope, 0, 1, 0), Image.Resampling.BILINEAR
    )
    assert np.abs(render(rotate=-21) - turned)[inner].max() <= 1
    assert np.abs(render(shear=20) - sheared)[inner].max() <= 1


def test_tone_and_blur_equal_the_libraries():
    grey = Image.fromarray(IMAGE[..., 0])
    assert np.abs(render(IMAGE[..., :1], contrast=1.4)[..., 0] - ImageEnhance.Contrast(grey).enhance(1.4)).max() <= 1
    assert np.abs(render(brightness=1.5) - ImageEnhance.Brightness(Image.fromarray(IMAGE)).enhance(1.5)).max() <= 1
    assert np.abs(render(blur=1) - cv2.GaussianBlur(IMAGE, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)).max() <= 1


@pytest.mark.parametrize("shape", [(70, 50, 3), (3, 1100, 1)])
def test_images_larger_than_one_strip(shape):
    image, values = graphs.images(1, shape)[0], {"rotate": 0.1, "shift_x": 0.02, "contrast": 1.1, "blur": 0.3}
    assert np.abs(render(image, **values) - reference.mutate(image, **values)).max() <= 1
    assert np.array_equal(render(image), image)
