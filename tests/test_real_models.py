"""The real exports, third-party models and data in ../shared."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.stats import spearmanr

import dfonnx
from tests import graphs, reference

pytestmark = pytest.mark.slow

MANIFEST = Path(__file__).parents[2] / "shared/models/manifest.json"
ENTRIES = {Path(entry["path"]).stem: entry for entry in json.loads(MANIFEST.read_text())} if MANIFEST.exists() else {}
EXPORTS = [name for name, entry in ENTRIES.items() if entry["path"].startswith("exports")]
CONVOLUTIONAL = [name for name in ENTRIES if name not in ("silero_vad", "mnist_mlp_noconv")]

GATED = 4000
UNSCALED = {"yolox": {"scale": 1}, "nanodet": {"scale": 1, "mean": 116, "std": 57}}


def case(shared, name):
    """The model, its data and its options."""
    entry = ENTRIES[name]
    recipe, words = entry["preprocessing"], entry.get("dataset", "").lower()
    options = {key: recipe.get(key) for key in ("scale", "mean", "std")} | {"bgr": recipe.get("channel_order") == "BGR"}
    data = next((f"{kind}_test.npz" for kind in ("fashion", "mnist", "cifar10") if kind in words), "imagenet_sample")
    if words == "imagenet_sample":
        options |= {"resize": 256, "labels": shared / "data/imagenet_sample/labels.csv"}
    if name == "ppocr_det":
        options["size"] = (224, 224)
    limit = 2000 if "2000" in words or "cifar" in words else None if words else 3
    return shared / "models" / entry["path"], shared / "data" / data, options | {"limit": limit}


def plain_answers(model, data, options):
    """What plain ONNX Runtime answers here, one image at a time. int8 figures differ between processors."""
    if data.suffix:
        with np.load(data) as file:
            pixels, labels = file["images"][: options["limit"]], file["labels"][: options["limit"]]
    else:
        rows = list(csv.reader(options["labels"].read_text().splitlines()))[1:]
        pixels = np.stack([reference.resize_and_crop(data / row[0], 256, 224) for row in rows])
        labels = np.array([int(row[1]) for row in rows])
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    values = (pixels * options["scale"] - np.array(options["mean"] or 0)) / np.array(options["std"] or 1)
    feeds = ({session.get_inputs()[0].name: each.transpose(2, 0, 1)[None].astype("f4")} for each in values)
    return np.array([session.run(None, feed)[0].argmax() for feed in feeds]) == labels


def first(data, count):
    """A gate's own limit spreads over the data."""
    if not data.suffix:
        return data
    with np.load(data) as file:
        return file["images"][:count], file["labels"][:count]


def is_quantized(name):
    return re.search(r"(^|_)int8", name) or name == "damaged_quant"


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_every_image_model_scans_selects_and_fuzzes(shared, name):
    model, data, options = case(shared, name)
    entry, result = ENTRIES[name], dfonnx.scan(model, data, **options)
    assert len(result.maps) == (88 if name == "if_branch" else entry["feature_maps"])
    if is_quantized(name):  # a scan's figure is the exposed model's, whose convolutions no longer fuse
        accuracy = dfonnx.gate(model, first(data, options["limit"]), min_accuracy=0.1, **options).clean_accuracy
        assert accuracy == pytest.approx(plain_answers(model, data, options).mean(), abs=1e-3)
    else:
        assert result.clean_accuracy == pytest.approx(entry.get("accuracy"), abs=0.003 if name in EXPORTS else 0.016)
    options["limit"] = 40 if data.suffix else 2
    assert len(dfonnx.select(model, data, budget=2, **options).selected) == 2
    # Bounds so wide that every model breaks: a replay of no failures would show nothing.
    options |= {"bounds": "paper", "operators": ["contrast"], "ranges": {"contrast": [0.01, 0.02]}}
    if name == "ppocr_det":  # these photos have no text to lose, and grey has none either
        options |= {"task": "tensor", "operators": ["impulse_noise"], "ranges": None}
    found = dfonnx.fuzz(model, data, out="run", shrink=bool(data.suffix), **options)
    assert dfonnx.replay(model, "run").still_failing == len(found.failures) > 0


HEALTHY = [
    path for path in sorted(MANIFEST.parent.rglob("*.onnx")) if not re.search("silero|damaged|fault|kinds", str(path))
]


@pytest.mark.parametrize("model", HEALTHY, ids=lambda path: path.stem)
def test_no_healthy_model_has_a_failing_finding(shared, model):
    _, data, options = case(shared, model.stem) if model.stem in ENTRIES else (None, shared / "data/coco/images", {})
    options = {"scale": 1 if "ssd" in model.stem else 1 / 255} | options
    options |= {"limit": 8 if data.suffix else 4, "unlabelled": True, "labels": None}
    options |= UNSCALED.get(model.stem.split("_")[0], {}) | ({"fit": "stretch"} if data.suffix else {})
    assert [each for each in dfonnx.compare(model, model, data, **options).findings if each.fails] == []


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_beside_ref(shared, name):
    (ref, data, _), model = case(shared, "ref"), case(shared, name)[0]
    allow = "output_kind" if name in ("softmax", "label_and_probs") else None  # ref gives logits, and they do not
    origin = dfonnx.compare(ref, model, data, limit=500).origin
    verdict = dfonnx.gate(model, first(data, GATED), baseline=ref, max_accuracy_drop=0.01, allow=allow)
    wanted = {"damaged_channel": ("channel", 1, 8), "damaged_quant": ("input", 0, None)}.get(name)
    drop = 0.0 if not wanted else 1.0
    if is_quantized(name):  # a healthy file may lose accuracy on a processor whose int8 kernels saturate
        whole = case(shared, name)[2] | {"limit": GATED}
        drop = plain_answers(ref, data, whole).mean() - plain_answers(model, data, whole).mean()
        assert verdict.checks[0].value == pytest.approx(drop, abs=1e-3)
    assert verdict.passed == (drop <= 0.01)
    if wanted or verdict.passed:
        assert (origin and (origin.kind, origin.layer_index, origin.channel)) == wanted
        assert (verdict.origin and verdict.origin.node) == (origin and origin.node)
    if not wanted:
        scores = [reference.scores(dfonnx.scan(each, data, limit=500)) for each in (model, ref)]
        assert spearmanr(*scores)[0] >= 0.98
        np.testing.assert_allclose(*scores, rtol=0.1 if "int8" in name else 5e-3 if name == "fp16" else 1e-3)


def test_the_damaged_channel_is_found_after_quantizing(shared, fashion):
    small = graphs.quantized(case(shared, "damaged_channel")[0], "q.onnx", fashion[0])
    origin = dfonnx.compare(case(shared, "ref")[0], small, fashion).origin
    assert (origin.layer_index, origin.channel) == (1, 8)


@pytest.mark.parametrize("name", [name for name in CONVOLUTIONAL if not is_quantized(name)])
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
