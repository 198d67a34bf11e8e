"""A Hugging Face folder as a model, and its files beside a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import dfonnx
from dfonnx.commands.fuzz.search import Search
from tests import graphs, reference

NAMES = ["zebra", "cat", "dog", "ant", "bee"]
CONFIG = {"model_type": "vit", "id2label": dict(enumerate(NAMES))}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
PREPROCESSOR = {"size": 8, "image_mean": MEAN, "image_std": STD, "resample": 3}
PIXELS = graphs.images(24, (8, 8, 3))


def network(shape=("N", 3, 8, 8), name="pixel_values"):
    model = graphs.classifier(shape)
    model.ClearField("metadata_props")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    return model


def folder(preprocessor=PREPROCESSOR, config=CONFIG, file="model.onnx", model=None):
    Path("hub", file).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model or network(), Path("hub", file))
    for name, content in (("config.json", config), ("preprocessor_config.json", preprocessor)):
        if content is not None:
            Path("hub", name).write_text(content if isinstance(content, str) else json.dumps(content))
    return "hub"


def said(result, words):
    return any(words in warning for warning in result.warnings)


@pytest.mark.parametrize("file", ["model.onnx", "onnx/model.onnx", "onnx/only.onnx"])
def test_a_folder_gives_the_model_its_classes_and_its_preprocessing(file):
    photos = graphs.images(24, (20, 14, 3))
    fitted = np.stack([Image.fromarray(each).resize((8, 8), Image.Resampling.BICUBIC) for each in photos])
    labels = [NAMES[each] for each in reference.run(network(), fitted, mean=MEAN, std=STD).argmax(axis=1)]
    for source in (folder(file=file), f"hub/{file}"):
        result = dfonnx.coverage(source, (photos, labels))
        assert (result.clean_accuracy, result.class_names, Path(result.model.path)) == (1, NAMES, Path("hub", file))


def test_a_folder_without_one_clear_model_is_refused():
    Path(folder(), "model.onnx").rename("hub/a.onnx")
    shutil.copy("hub/a.onnx", "hub/b.onnx")
    with pytest.raises(dfonnx.ModelError, match=r"several models: a\.onnx, b\.onnx"):
        dfonnx.inspect("hub")
    for file in Path("hub").glob("*.onnx"):
        file.unlink()
    with pytest.raises(dfonnx.ModelError, match="holds no ONNX file"):
        dfonnx.inspect("hub")


def typed(kind, **entries):
    return {"image_processor_type": f"{kind}ImageProcessor"} | entries


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        (typed("ViT", size={"height": 12, "width": 16}), {"size": [12, 16], "fit": "stretch", "mean": [0.5]}),
        (typed("Bit", size={"shortest_edge": 16}, crop_size=12), {"size": [12, 12], "resize": 16}),
        ({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 14, "crop_pct": 0.875}, {"resize": 16}),
        (typed("ConvNext", size=384), {"fit": "stretch", "interpolation": "bicubic"}),
        (typed("PoolFormer", size=18, crop_size=18), {"resize": 20, "mean": [0.485, 0.456, 0.406]}),
        (typed("MobileViT", size=16, crop_size=12, do_normalize=True), {"bgr": True, "std": [1]}),
        (typed("ViT", size=8, do_rescale=False, do_normalize=False, resample=0), {"scale": 1, "mean": [0]}),
        (typed("EfficientNet", size=8, rescale_offset=True), {"mean": [1.5], "std": [0.25]}),
    ],
)
def test_each_processors_rules(entries, wanted):
    result = dfonnx.inspect(folder(entries, model=network(("N", 3, "H", "W"))))
    assert ({name: result.settings[name] for name in wanted}, said(result, "cannot do this")) == (wanted, False)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (typed("ViT", size=8, resample=1), "resample 1"),
        (typed("DeiT", size=10, crop_size=8), "a stretch to 10x10"),
        (typed("Detr", size={"shortest_edge": 8, "longest_edge": 12}), "each image's proportions"),
    ],
)
def test_what_cannot_be_applied_is_named(entries, words):
    assert any("cannot do this" in each and words in each for each in dfonnx.inspect(folder(entries)).warnings)


@pytest.mark.parametrize("entries", [typed("ViT", size=8, do_color_quantize=True), typed("Novel", size=8)])
def test_an_unknown_step_or_processor_declares_no_numbers(entries):
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.scan(folder(entries), PIXELS)


@pytest.mark.parametrize("content", ["{", "[]", {"image_std": [0, 1, 1]}, {"size": "big"}, {"size": {"height": 8}}])
def test_a_damaged_file_stops_only_those_who_rely_on_it(content):
    with pytest.raises(dfonnx.ModelError, match=r"preprocessor_config\.json"):
        dfonnx.inspect(folder(content))
    assert dfonnx.inspect("hub", scale=1).settings["scale"] == 1


def test_an_option_leaves_the_files_other_values():
    result = dfonnx.inspect(folder(), fit="crop")
    assert [result.settings[name] for name in ("fit", "mean", "interpolation")] == ["crop", MEAN, "bicubic"]


def test_a_model_without_a_head_is_an_embedder():
    headless = {"model_type": "dinov2", "architectures": ["Dinov2Model"]}
    assert dfonnx.inspect(folder(config=headless)).task == "embedding"
    net = graphs.Net(("N", 3, 8, 8))
    tokens = net.model(net.op("Reshape", net.body(channels=3), [0, 6, 64], into="last_hidden_state"))
    other = graphs.with_weight(tokens, "Conv", 1, lambda weights: weights[1:].fill(0))  # all but the first token
    onnx.save(other, Path(folder(config=headless, model=tokens), "other.onnx"))
    assert dfonnx.compare("hub", "hub/other.onnx", PIXELS).likeness["cosine"] == pytest.approx(1)


def test_a_copy_that_lies_elsewhere_is_fed_as_its_partner_is():
    onnx.save(network(), "copy.onnx")
    for pair in ((folder(), "copy.onnx"), ("copy.onnx", "hub")):
        assert dfonnx.compare(*pair, PIXELS).output_sqnr_db == 200
    assert dfonnx.compare("hub", "copy.onnx", PIXELS).class_names == NAMES


def test_saved_failures_are_not_replayed_in_another_class_order():
    dfonnx.fuzz(folder(), PIXELS, out="run", bounds="paper", shrink=False)
    folder(config=CONFIG | {"id2label": dict(enumerate(NAMES[::-1]))})
    with pytest.raises(dfonnx.DataError, match="another order"):
        dfonnx.replay("hub", "run")


def test_a_mended_model_is_measured_with_the_files_preprocessing():
    graphs.quantized(folder() + "/model.onnx", "hub/int8.onnx", PIXELS, factor=255)
    options = {"mean": MEAN, "std": STD, "to": "mended.onnx"}
    pixels = graphs.images(400, (8, 8, 3))
    given = dfonnx.requantize("hub", "hub/int8.onnx", pixels, **options)
    read = dfonnx.requantize("hub", "hub/int8.onnx", pixels, to="mended.onnx")
    assert (read.helped, read.after.sqnr_db) == (True, given.after.sqnr_db)


def test_replay_and_resume_keep_the_runs_preprocessing(monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    options = {"bounds": "paper", "shrink": False}
    whole = dfonnx.fuzz(folder(), PIXELS, out="whole", **options)
    with monkeypatch.context() as patch:
        patch.setattr(Search, "run", stop)
        for baseline, out in ((None, "part"), ("hub", "pair")):
            with pytest.raises(dfonnx.Interrupted):
                dfonnx.fuzz("hub", PIXELS, baseline=baseline, out=out, **options)
    folder(PREPROCESSOR | {"image_mean": 3, "resample": 0})
    assert dfonnx.fuzz("hub", PIXELS, out="part", resume=True, **options).failures == whole.failures
    pair = dfonnx.fuzz("hub", PIXELS, baseline="hub", out="pair", resume=True, **options)
    assert (pair.failures, pair.settings["baseline_preprocessing"]["mean"]) == ([], MEAN)
    with pytest.raises(dfonnx.SettingsError, match="Say which holds"):
        dfonnx.replay("hub", "whole")
    replayed = dfonnx.replay("hub", "whole", mean=MEAN, std=STD)
    assert (replayed.still_failing, replayed.settings["mean"]) == (len(whole.failures), MEAN)
    assert whole.failures


def test_init_writes_all_of_the_file():
    labels = reference.run(network(), PIXELS, mean=MEAN, std=STD).argmax(axis=1)
    result = dfonnx.init(folder(), (PIXELS, labels))
    assert (result.accuracy, 'interpolation = "bicubic"' in result.toml) == (1, True)


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json"])
def test_the_files_are_never_overwritten(name):
    with pytest.raises(dfonnx.SettingsError, match="would be overwritten"):
        dfonnx.expose(folder(), to=f"hub/{name}")
    with pytest.raises(dfonnx.SettingsError, match="would be overwritten"):
        dfonnx.init("hub", PIXELS, to=f"hub/{name}", force=True)
