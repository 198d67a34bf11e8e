import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from dfonnx.mutations.mutants import BUILT_IN, KEY, Mutants
from dfonnx.options.operators import GROUPS
from dfonnx_kernels import lens, scene, sensor
from tests import graphs

PHOTO = np.array(Image.fromarray(graphs.images(1, (24, 24, 3), seed=4)[0]).resize((95, 95)))
FLAT = np.full((96, 96, 3), 100, np.uint8)


def render(name, severity, image=PHOTO, key=7):
    rows = BUILT_IN.unchanged(1)
    rows[0, [BUILT_IN.names.index(name), KEY]] = severity, key
    return Mutants(rows).render(image[None])[0].astype(float)


def uniform(key, count):
    """SplitMix64 in Python's own integers."""
    numbers = []
    for counter in range(1, count + 1):
        state = (key + counter * 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state = (state ^ state >> shift) * factor % 2**64
        numbers.append((((state ^ state >> 31) >> 12) + 0.5) / 2**52)
    return np.array(numbers)


def direct(kernel, severity, key=7):
    kernel(image := PHOTO.astype("f4"), float(severity), key)
    return image


def sampled(dy, dx):
    y, x = np.mgrid[:95, :95]
    return np.dstack(
        [
            ndimage.map_coordinates(PHOTO[..., c].astype(float), [y + dy, x + dx], order=1, mode="nearest")
            for c in range(3)
        ]
    )


def field(knots):
    at = np.meshgrid(*[(np.arange(95) + 0.5) / 95 * (knots - 1)] * 2, indexing="ij")
    return [
        ndimage.map_coordinates(grid, at, order=1)
        for grid in uniform(7, 2 * knots**2).reshape(knots, knots, 2).transpose(2, 0, 1)
    ]


@pytest.mark.parametrize("name", GROUPS["camera"])
def test_each_severity_changes_more_and_a_key_repeats(name):
    changes = [np.mean([np.square(render(name, s, key=key) - PHOTO).mean() for key in range(4)]) for s in range(6)]
    assert changes[0] == 0
    assert (np.diff(changes) > 0).all()
    assert np.array_equal(render(name, 3), render(name, 3))
    assert render(name, 5, PHOTO[:1, :2, :1]).shape == (1, 2, 1)


def test_noise_has_its_distribution():
    assert render("gaussian_noise", 3, FLAT).std() == pytest.approx(sensor.NOISE_STD[3], rel=0.03)
    for severity in (2, 5):  # the normal branch and the exact one
        shot = render("shot_noise", severity, FLAT)
        assert (shot.mean(), shot.var()) == pytest.approx((100, 100 * sensor.LEVELS_PER_PHOTON[severity]), rel=0.04)
    levels, counts = np.unique(render("impulse_noise", 5, FLAT), return_counts=True)
    assert levels.tolist() == [0, 100, 255]
    assert counts / FLAT.size == pytest.approx([0.05, 0.9, 0.05], abs=0.005)
    assert not np.array_equal(render("gaussian_noise", 3, key=1), render("gaussian_noise", 3, key=2))


def test_blurs_and_the_warp_equal_scipys():
    radius = lens.DISC_RADIUS[4] * 95
    disc = np.clip(radius + 1 - np.hypot(*np.mgrid[-4:5, -4:5]), 0, 1)
    wanted = ndimage.convolve(PHOTO.astype(float), (disc / disc.sum())[..., None], mode="nearest")
    np.testing.assert_allclose(direct(lens.defocus_blur, 4), wanted, atol=0.01)
    length, angle = lens.STREAK_LENGTH[2] * 95, np.pi * uniform(7, 1)[0]
    steps = np.linspace(-length / 2, length / 2, int(np.ceil(length)) + 2)
    wanted = np.mean([sampled(step * np.sin(angle), step * np.cos(angle)) for step in steps], axis=0)
    np.testing.assert_allclose(direct(lens.motion_blur, 2), wanted, atol=0.01)
    wanted = sampled(*(lens.DISPLACEMENT[3] * 95 * (2 * part - 1) for part in field(7)))
    np.testing.assert_allclose(direct(lens.elastic, 3), wanted, atol=0.01)


def test_colour_operators_equal_numpys():
    grey = (PHOTO @ [0.299, 0.587, 0.114])[..., None]
    np.testing.assert_allclose(direct(sensor.saturation, -2), grey + (PHOTO - grey) * 0.6, atol=0.01)
    np.testing.assert_allclose(direct(sensor.gamma, 3), 255 * (PHOTO / 255) ** np.exp(0.5), atol=0.01)
    veil = scene.FOG_DENSITY[2] * (0.6 + 0.7 * field(4)[0][..., None])
    np.testing.assert_allclose(direct(scene.fog, 2), PHOTO * (1 - veil) + scene.HAZE * veil, atol=0.01)


def test_pixelation_and_jpeg_equal_pillows():
    picture, file = Image.fromarray(PHOTO[:93, :93]), io.BytesIO()
    blocks = picture.reduce(3).resize(picture.size, Image.Resampling.NEAREST)
    assert np.abs(render("pixelate", 4, PHOTO[:93, :93]) - blocks).max() <= 1
    picture.save(file, "JPEG", quality=20)
    assert np.array_equal(render("jpeg", 3, PHOTO[:93, :93]), Image.open(file))


def test_occlusion_and_rain_cover_their_share():
    assert np.mean(render("occlusion", 5, FLAT) == scene.PATCH) == pytest.approx(scene.HIDDEN_SHARE[5], abs=0.01)
    assert np.mean(render("rain", 3, FLAT) > 100) == pytest.approx(scene.WET_SHARE[3], abs=0.02)
