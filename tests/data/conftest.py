from pathlib import Path

import pytest
from PIL import Image

from tests import reference


@pytest.fixture
def photos(data):
    """Saves the first images under these names, and gives their labels."""

    def save(names, folder="photos"):
        for name, image in zip(names, data[0], strict=False):
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(path)
        return data[1][: len(names)].tolist()

    return save


@pytest.fixture(scope="session")
def accuracy(model, data):
    """The accuracy on the first images, by plain ONNX Runtime."""
    right = reference.run(model, data[0]).argmax(axis=1) == data[1]
    return lambda count=200: right[:count].mean()
