"""Inputs with five axes or two, and the preprocessing that a model's metadata declares."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import dfonnx
from dfonnx.geometry import Fitted
from dfonnx.graph.model import load_model
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.describing import describe
from dfonnx.study.gradients import differentiable
from tests import graphs

PIXELS = graphs.images(12, (8, 6, 3))
PLANES = PIXELS.transpose(0, 3, 1, 2)
BGR = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}


def plain(model, values):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values.astype("f4")})[0]


def subject_of(model, **options):
    return describe(load_model(model), ModelSettings(**options))


def outputs_of(subject, pixels):
    return subject.untouched.engine().observe(Fitted.as_they_are(pixels)).predictions[0].rows


def dense(shape, reshape=None, **options):
    """Every value has weights of its own, so any other order gives other outputs."""
    net = graphs.Net(("N", *shape))
    picture = net.op("Reshape", "x", np.array([-1, *reshape])) if reshape else "x"
    scores = net.op("MatMul", net.op("Flatten", picture), net.random(np.prod(shape), 5))
    return net.model(scores, **options)


def described(properties):
    model = dense((3, 8, 6))
    helper.set_model_props(model, properties)
    return model


UNUSUAL = {
    "one view": (dense((1, 3, 8, 6)), {}, PLANES[:, None]),
    "one frame": (dense((3, 1, 8, 6)), {}, PLANES[:, :, None]),
    "one view, channels last": (dense((1, 8, 6, 3)), {}, PIXELS[:, None]),
    "flat, reshaped to planes": (dense((144,), (3, 8, 6)), {}, PLANES.reshape(12, -1)),
    "flat, reshaped to pixels": (dense((144,), (8, 6, 3), producer_name="pytorch"), {}, PIXELS.reshape(12, -1)),
    "flat, from PyTorch": (dense((144,), producer_name="pytorch"), {"size": (8, 6)}, PLANES.reshape(12, -1)),
    "flat, from Keras": (dense((144,), producer_name="tf2onnx"), {"size": (8, 6)}, PIXELS.reshape(12, -1)),
}


@pytest.mark.parametrize(("model", "options", "values"), UNUSUAL.values(), ids=UNUSUAL)
def test_an_unusual_input_is_fed_as_by_hand(model, options, values):
    subject = subject_of(model, **options)
    np.testing.assert_allclose(subject.feed.inputs(PIXELS)["x"], values / 255, atol=1e-6)
    np.testing.assert_allclose(outputs_of(subject, PIXELS), plain(model, values / 255), atol=1e-4)


@pytest.mark.parametrize(("model", "options", "values"), UNUSUAL.values(), ids=UNUSUAL)
def test_an_unusual_input_has_a_pytorch_view(model, options, values):
    torch = pytest.importorskip("torch")
    outputs = differentiable(subject_of(model, **options))(torch.from_numpy(PIXELS).float())[-1]
    np.testing.assert_allclose(outputs.numpy(), plain(model, values / 255), atol=1e-4)


def test_a_flat_input_takes_the_images_shape_and_its_colour_order_is_not_guessed():
    assert dfonnx.inspect(dense((64,))).settings["size"] == [8, 8]
    with pytest.raises(dfonnx.ModelError, match="one pixel after another"):
        dfonnx.select(dense((144,)), PIXELS)
    assert dfonnx.select(dense((48,)), PIXELS[..., :1]).settings["size"] == [8, 6]


def test_a_row_that_is_no_square_needs_its_size_once():
    model = dense((40,))
    with pytest.raises(dfonnx.ModelError, match="--size HxW"):
        dfonnx.inspect(model)
    with pytest.raises(dfonnx.SettingsError, match="no grey or RGB image of 5x5"):
        dfonnx.inspect(model, size=(5, 5))
    found = dfonnx.fuzz(model, graphs.images(12, (8, 5, 1)), size=(8, 5), out="run")
    assert dfonnx.replay(model, "run").still_failing == len(found.failures) > 0


def test_a_clip_of_several_frames_is_no_image():
    with pytest.raises(dfonnx.ModelError, match="takes no image"):
        dfonnx.inspect(dense((3, 16, 8, 8)))


@pytest.mark.parametrize(
    ("properties", "values"),
    [
        (BGR, PLANES[:, ::-1]),
        ({"image.nominalpixelrange": "NORMALIZED_1_1"}, PLANES / 127.5 - 1),
        ({"Image.NominalPixelRange": "NominalRange_16_235"}, 16 + PLANES * (219 / 255)),
    ],
)
def test_metadata_sets_the_defaults(properties, values):
    subject = subject_of(model := described(properties))
    np.testing.assert_allclose(outputs_of(subject, PIXELS), plain(model, values), atol=1e-2)


@pytest.mark.parametrize(
    ("options", "values"),
    [({"bgr": False}, PLANES), ({"scale": 1 / 255}, PLANES[:, ::-1] / 255), ({"fit": "crop"}, PLANES[:, ::-1])],
)
def test_an_option_replaces_only_its_own_part_of_the_metadata(options, values):
    subject = subject_of(model := described(BGR), **options)
    np.testing.assert_allclose(outputs_of(subject, PIXELS), plain(model, values), atol=1e-2)


def test_metadata_of_pixels_that_are_not_srgb_declares_nothing():
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.select(described(BGR | {"Image.ColorSpaceGamma": "Linear"}), PIXELS)


def test_replay_keeps_the_given_preprocessing_over_metadata():
    found = dfonnx.fuzz(dense((3, 8, 6)), PIXELS, scale=1 / 255, bgr=False, out="run")
    replayed = dfonnx.replay(described(BGR), "run")
    assert (replayed.settings["bgr"], replayed.settings["scale"]) == (False, 1 / 255)
    assert replayed.still_failing == len(found.failures) > 0
