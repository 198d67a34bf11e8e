import numpy as np
import pytest
from PIL import Image

import dfonnx
from tests import reference


@pytest.mark.parametrize("method", ["square", "pgd"])
@pytest.mark.slow
def test_an_attack_beats_noise_within_its_radius(model, data, method):
    if method == "pgd":
        pytest.importorskip("torch")
    result = dfonnx.attack(model, data, method=method, top=2, seeds=40, epsilon=0.1, out="run")
    assert [(m.layer_index, m.channel) for m in result.maps] == [
        (m.layer_index, m.channel) for m in dfonnx.scan(model, data).maps[:2]
    ]
    for each in result.maps:
        assert each.distance > 1.5 * each.noise_distance
        source, attacked = (np.atleast_3d(Image.open(f"run/{name}")).astype(int) for name in each.pictures)
        assert np.abs(source - attacked).max() == 25
        assert len(set(reference.run(model, np.stack([source, attacked])).argmax(axis=1))) == 2


def test_maps_can_be_named(model, data):
    (only,) = dfonnx.attack(model, data, maps="conv2:5", seeds=3, steps=3).maps
    assert (only.layer_index, only.channel) == (1, 5)
    with pytest.raises(dfonnx.SettingsError, match="channels 0 to 31"):
        dfonnx.attack(model, data, maps="1:32")
