"""The changes of images that the drift experiment tries. Defaults were chosen on `TUNING` alone."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from dfonnx.options.operators import OPERATORS

Shift = Callable[[np.ndarray], np.ndarray]


def _levels(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def _camera(name: str, severity: float) -> Shift:
    def shift(images: np.ndarray) -> np.ndarray:
        values = images.astype(np.float32)
        for key, image in enumerate(values, 1):
            OPERATORS[name].render(image, severity, key)
        return _levels(values)

    return shift


def _jpeg(images: np.ndarray) -> np.ndarray:
    saved = [io.BytesIO() for _ in images]
    for image, file in zip(images, saved, strict=True):
        Image.fromarray(image.squeeze()).save(file, "JPEG", quality=25)
    return np.array([np.asarray(Image.open(file)) for file in saved]).reshape(images.shape)


TUNING: dict[str, Shift] = {
    "noise of 12 levels": lambda images: _levels(images + np.random.default_rng(0).normal(0, 12, images.shape)),
    "haze": lambda images: _levels(0.35 * images + 120),
    "JPEG at quality 25": _jpeg,
    "defocus_blur 3": _camera("defocus_blur", 3.0),
    "rain 3": _camera("rain", 3.0),
    "gamma -4": _camera("gamma", -4.0),
    "pixelate 3": _camera("pixelate", 3.0),
}
HELD_OUT: dict[str, Shift] = {
    "blur of 0.8 px": lambda images: _levels(gaussian_filter(images.astype(np.float32), (0, 0.8, 0.8, 0))),
    "dark": lambda images: _levels(0.3 * images),
    "fog 3": _camera("fog", 3.0),
    "motion_blur 3": _camera("motion_blur", 3.0),
    "shot_noise 3": _camera("shot_noise", 3.0),
    "impulse_noise 3": _camera("impulse_noise", 3.0),
    "elastic 3": _camera("elastic", 3.0),
}
