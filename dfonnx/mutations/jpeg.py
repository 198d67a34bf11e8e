"""JPEG compression as a camera operator."""

import io

import numpy as np
from PIL import Image

QUALITY = (100, 60, 35, 20, 12, 7)  # at severities 0 to 5


def jpeg(image: np.ndarray, severity: float, key: int) -> None:
    levels, file = (image + 0.5).astype(np.uint8), io.BytesIO()
    picture = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    picture.save(file, "JPEG", quality=round(float(np.interp(severity, range(6), QUALITY))))
    image[:] = np.asarray(Image.open(file)).reshape(image.shape)
