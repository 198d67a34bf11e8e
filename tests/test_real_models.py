"""The real exports, third-party models and data in ../shared."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import dfonnx
from tests import graphs, reference

MANIFEST = Path(__file__).parents[2] / "shared/models/manifest.json"
ENTRIES = {Path(entry["path"]).stem: entry for entry in json.loads(MANIFEST.read_text())} if MANIFEST.exists() else {}
EXPORTS = [name for name, entry in ENTRIES.items() if entry["path"].startswith("exports")]
CONVOLUTIONAL = [name for name in ENTRIES if name not in ("silero_vad", "mnist_mlp_noconv")]


def case(shared, name):
    """The model, its data and its options."""
    entry = ENTRIES[name]
    recipe, words = entry["preprocessing"], entry.get("dataset", "").lower()
    options = {key: recipe.get(key) for key in ("scale", "mean", "std")} | {"bgr": recipe.get("channel_order") == "BGR"}
    data = next((f"{kind}_test.npz" for kind in ("fashion", "mnist", "cifar10") if kind in words), "imagenet_sample")
    if words == "imagenet_sample":
        options |= {"resize": 256, "labels": shared / "data/imagenet_sample/labels.csv"}
    limit = 2000 if "2000" in words or "cifar" in words else None if words else 3
    return shared / "models" / entry["path"], shared / "data" / data, options | {"limit": limit}


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_every_image_model_scans_selects_and_fuzzes(shared, name):
    model, data, options = case(shared, name)
    entry, result = ENTRIES[name], dfonnx.scan(model, data, **options)
    assert len(result.maps) == (88 if name == "if_branch" else entry["feature_maps"])
    assert result.clean_accuracy == pytest.approx(entry.get("accuracy"), abs=0.003 if name in EXPORTS else 0.016)
    options["limit"] = 40 if data.suffix else 2
    assert len(dfonnx.select(model, data, budget=2, **options).selected) == 2
    found = dfonnx.fuzz(model, data, out="run", shrink=bool(data.suffix), **options)
    assert dfonnx.replay(model, "run").still_failing == len(found.failures)


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_beside_ref(shared, name):
    (ref, data, _), model = case(shared, "ref"), case(shared, name)[0]
    origin, verdict = (
        dfonnx.compare(ref, model, data, limit=500).origin,
        dfonnx.gate(model, data, baseline=ref, max_accuracy_drop=0.01),
    )
    wanted = {"damaged_channel": ("channel", 1, 8), "damaged_quant": ("input", 0, None)}.get(name)
    assert (origin and (origin.kind, origin.layer_index, origin.channel)) == wanted
    assert (verdict.passed, verdict.origin and verdict.origin.node) == (not wanted, origin and origin.node)
    if not wanted:
        scores = [reference.scores(dfonnx.scan(each, data, limit=500)) for each in (model, ref)]
        assert spearmanr(*scores)[0] >= 0.98
        np.testing.assert_allclose(*scores, rtol=0.1 if "int8" in name else 5e-3 if name == "fp16" else 1e-3)


def test_the_damaged_channel_is_found_after_quantizing(shared, fashion):
    small = graphs.quantized(case(shared, "damaged_channel")[0], "q.onnx", fashion[0])
    origin = dfonnx.compare(case(shared, "ref")[0], small, fashion).origin
    assert (origin.layer_index, origin.channel) == (1, 8)


@pytest.mark.parametrize("name", [name for name in CONVOLUTIONAL if "int8" not in name and name != "damaged_quant"])
def test_every_float_model_has_gradients(shared, name):
    pytest.importorskip("torch")
    model, data, options = case(shared, name)
    options |= {"limit": 2, "unlabelled": True, "labels": None}
    (attacked,) = dfonnx.attack(model, data, method="pgd", top=1, seeds=1, steps=4, **options).maps
    assert attacked.distance > attacked.noise_distance


def test_init_finds_caffes_recipe(shared):
    model, data, options = case(shared, "squeezenet_caffe2_fp16")
    found = dfonnx.init(model, data, labels=options["labels"], limit=40).preprocessing
    assert (found.scale, found.bgr) == (1, True)


def test_an_audio_model_is_refused(shared):
    with pytest.raises(dfonnx.ModelError, match="takes no image"):
        dfonnx.inspect(case(shared, "silero_vad")[0])
