import json

import numpy as np
import pytest

import dfonnx
from dfonnx.study.saved import PROFILE_HEADER
from tests import scenes


@pytest.fixture(scope="module")
def arrays(model, fashion, tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "known.profile"
    dfonnx.drift(
        model, fashion[0][:30], reference=(fashion[0][30:70], fashion[1][30:70]), save_profile=path, scale=1 / 255
    )
    with np.load(path) as archive:
        return dict(archive)


@pytest.fixture
def refuses(model, fashion):
    def check(arrays, cause):
        np.savez("bad.npz", **arrays)
        with pytest.raises(dfonnx.DataError, match=rf"profile bad\.npz is damaged \(.*{cause}.*--save-profile"):
            dfonnx.drift(model, fashion[0][:30], reference="bad.npz", scale=1 / 255)

    return check


@pytest.mark.parametrize(
    "damage",
    [
        lambda array: array[None],
        lambda array: np.atleast_1d(array)[..., 1:],
        lambda array: np.zeros(array.shape, "S1"),
        lambda array: np.full(array.shape, np.nan),
    ],
)
@pytest.mark.slow
def test_every_array_is_checked(arrays, refuses, damage):
    for name in arrays.keys() - {PROFILE_HEADER}:
        if not name.startswith("site") or name.startswith("site0"):
            refuses(arrays | {name: damage(arrays[name])}, name.partition("/")[0])


def test_a_missing_array_is_named(arrays, refuses):
    refuses({name: array for name, array in arrays.items() if name != "sample/looks"}, "lacks 'sample/looks'")


@pytest.mark.parametrize(
    "change",
    [{"options": []}, {"format": "1"}, {"sha256": None}, {"standing": {"labelled": 40, "accuracy": "high"}}],
)
def test_a_header_of_other_types_is_refused(arrays, refuses, change):
    header = json.loads(str(arrays[PROFILE_HEADER])) | change
    refuses(arrays | {PROFILE_HEADER: np.array(json.dumps(header))}, next(iter(change)))


def test_a_deeply_nested_header_is_refused(arrays, refuses):
    refuses(arrays | {PROFILE_HEADER: np.array("[" * 100_000)}, "recursion")


@pytest.mark.parametrize(
    ("build", "options"), [(scenes.detector, {"decoder": "boxes-scores"}), (scenes.segmenter, {"task": "segmentation"})]
)
def test_sound_profiles_of_other_tasks_are_read(build, options):
    pixels, options = scenes.scenes(24)[0], options | {"scale": 1 / 255}
    first = dfonnx.drift(build(), pixels, reference=scenes.scenes(24, seed=1)[0], save_profile="p", **options)
    assert dfonnx.drift(build(), pixels, reference="p", **options).p_value == first.p_value
