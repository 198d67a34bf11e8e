import numpy as np
import pytest
from PIL import Image

from dfonnx.data.dataset import Dataset
from dfonnx.data.images.decode import decode
from dfonnx.data.images.fitting import FITS, Frame
from tests import graphs


@pytest.mark.parametrize("size", [(90, 150), (150, 90), (30, 41)])
@pytest.mark.parametrize(("fit", "resize"), [*((fit, None) for fit in FITS), ("crop", 80)])
def test_a_dot_is_found_where_the_fit_says(fit, resize, size):
    height, width = size
    x, y = int(width * 0.6), int(height * 0.4)
    image = np.zeros((1, height, width, 1), np.uint8)
    image[0, y - 3 : y + 3, x - 3 : x + 3] = 255
    fitted, _ = decode(image, Frame(48, 64, 1, fit, resize))
    weights = fitted.pixels[0, ..., 0]
    rows, columns = np.indices(weights.shape) + 0.5
    found = [np.average(columns, weights=weights), np.average(rows, weights=weights)]
    transform = fitted.transform(0)
    assert transform.source == (width, height)
    assert transform.points(np.array([x, y])) == pytest.approx(found, abs=0.1)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "nearest"])
def test_filters_and_the_corner_match_pillow(name):
    image = graphs.images(1, (30, 50, 3))
    wanted = np.asarray(Image.fromarray(image[0]).resize((20, 12), Image.Resampling[name.upper()]))
    assert np.array_equal(decode(image, Frame(12, 20, 3, interpolation=name))[0].pixels[0], wanted)
    boxed = decode(image, Frame(20, 20, 3, "letterbox-corner", None, 114, name))[0].pixels[0]
    assert np.array_equal(boxed[:12], wanted)
    assert (boxed[12:] == 114).all()


def test_decoded_images_are_not_fitted_again():
    frame = Frame(16, 16, 3, "crop", 24)
    first, _ = decode(graphs.images(4, (30, 50, 3)), frame)
    cache = Dataset("cache", first)
    again, problems = decode(cache.take(np.array([3, 1])), frame)
    assert not problems
    assert np.array_equal(again.pixels, first.pixels[[3, 1]])
    assert np.array_equal(again.fits, first.fits[[3, 1]])
    assert len({cache, Dataset("cache", first)}) == 2
