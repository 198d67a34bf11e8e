"""Preprocessing is declared, found by the labels, or shown not to matter. Otherwise there is no result."""

import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import dfonnx
from dfonnx.feeding.race import race
from tests import graphs, reference
from tests.variations import halved, in_folders, saved, taking, then

RECIPES = {
    "0-1": {"scale": 1 / 255, "mean": 0.0, "std": 1.0},
    "0-255": {"scale": 1.0, "mean": 0.0, "std": 1.0},
    "±1": {"scale": 1 / 255, "mean": 0.5, "std": 0.5},
    "±0.5": {"scale": 1 / 255, "mean": 0.5, "std": 1.0},
    "MNIST": {"scale": 1 / 255, "mean": 0.1307, "std": 0.3081},
}


def accuracy(model, data):
    return np.mean(reference.run(model, data[0]).argmax(axis=1) == data[1])


def used(result):
    return {name: np.ravel(result.settings[name])[0] for name in ("scale", "mean", "std")}


@pytest.mark.parametrize("name", RECIPES)
def test_the_labels_find_the_recipe(bare_model, data, name):
    result = dfonnx.gate(taking(bare_model, **RECIPES[name]), data, min_accuracy=0.8)
    assert used(result) == RECIPES[name]
    assert (result.clean_accuracy, result.preprocessing_source) == (accuracy(bare_model, data), "verified")
    assert (0 < result.search_passes <= 1000, result.warnings) == (True, [])


def test_a_recipe_far_from_every_usual_one_is_refused(bare_model, fashion):
    with pytest.raises(dfonnx.SettingsError, match=r"does clearly better with .* than under the best usual recipe"):
        dfonnx.gate(taking(bare_model, mean=0.3, std=0.12), fashion, min_accuracy=0.8)


def test_hazy_images_do_not_choose_the_recipe_that_undoes_the_haze(bare_model, data):
    hazy = (data[0] * 0.3081 + 0.1307 * 255).round().astype(np.uint8)
    with pytest.raises(dfonnx.SettingsError, match="may merely restore their contrast"):
        dfonnx.gate(bare_model, (hazy, data[1]), min_accuracy=0.8)


def test_numbers_that_a_uint8_input_cannot_take_are_the_float_models(bare_model, data):
    net = graphs.Net.extending(bare_model)
    name, nodes = net.inputs[0].name, net.nodes
    net.inputs, net.nodes = [graphs.value("raw", np.uint8, shape=("N", 1, 28, 28))], []
    net.op("Div", net.op("Cast", "raw", to=onnx.TensorProto.FLOAT), np.float32(255), into=name)
    net.nodes += nodes
    baseline = taking(bare_model, **RECIPES["±1"])
    result = dfonnx.gate(
        net.model(net.end, declares=False), data[0], baseline=baseline, min_agreement=0.9, **RECIPES["±1"]
    )
    assert (result.passed, result.checks[0].value) == (True, 1)


def test_the_labels_find_the_order_of_the_channels(bare_model, data):
    blue = np.concatenate([np.zeros_like(data[0])] * 2 + [data[0]], axis=3)
    result = dfonnx.scan(taking(bare_model, colour=0), (blue, data[1]), limit=10)
    assert (result.settings["bgr"], used(result)) == (True, RECIPES["0-1"])


def test_the_labels_find_the_fit_where_the_normalisation_is_given(bare_model, data):
    wide = np.pad(data[0], [(0, 0), (0, 0), (20, 20), (0, 0)])
    result = dfonnx.gate(bare_model, (wide, data[1]), scale=1 / 255, min_accuracy=0.8)
    assert (result.settings["fit"], result.clean_accuracy) == ("crop", accuracy(bare_model, data))
    assert result.preprocessing_source == "given"


def test_where_the_labels_cannot_choose_an_imagenet_classifier_gets_imagenets_recipe():
    """It gives the brightest of three channels, whatever their scale and the image's fit."""
    net = graphs.Net(("N", 3, 96, 96))
    winners = net.op("Hardmax", net.op("Flatten", net.op("GlobalAveragePool", "x")))
    model = net.model(net.op("MatMul", winners, np.eye(3, 1000)), declares=False)
    labels = np.arange(60) % 3
    pixels = np.broadcast_to((np.eye(3, dtype=np.uint8) * 255)[labels, None, None], (60, 100, 120, 3))
    settings = dfonnx.init(model, (pixels, labels)).preprocessing
    assert (settings.mean, settings.fit, settings.resize) == ([0.485, 0.456, 0.406], "crop", 110)


def test_a_race_drops_clear_losers_early_and_keeps_the_plainest_of_a_tie():
    chance = np.random.default_rng(0)
    right, asked = (chance.random(512) < 0.9).astype(float), {}
    scores = {"poor": right * 0.1, "plain": right, "twin": np.minimum(right + 0.004, 1)}

    def merits(name, count):
        asked[name] = count
        return scores[name][:count]

    assert race(list(scores), merits, 512, doubt=2) == "plain"
    assert (asked["poor"], asked["twin"] <= 64) == (8, True)


@pytest.fixture
def miscalibrated(bare_model, fashion):
    """A model that takes ±1, and an int8 copy that was calibrated on 0 to 1."""
    source = saved(taking(bare_model, **RECIPES["±1"]), "float.onnx")
    return source, graphs.quantized(source, "int8.onnx", fashion[0][:100])


def test_the_baseline_chooses_the_recipe_and_not_a_miscalibrated_candidate(miscalibrated, data):
    result = dfonnx.gate(miscalibrated[1], data, baseline=miscalibrated[0], max_accuracy_drop=0.02)
    plain = [reference.run(each, data[0], mean=0.5, std=0.5).argmax(axis=1) == data[1] for each in miscalibrated]
    assert (result.passed, used(result)) == (False, RECIPES["±1"])
    assert result.checks[0].value == pytest.approx(plain[0].mean() - plain[1].mean(), abs=0.011)


@pytest.mark.slow
def test_a_verdict_that_depends_on_the_recipe_is_refused_with_lines_that_work(miscalibrated, data, run):
    np.save("pool.npy", data[0])
    words = ["gate", miscalibrated[1], "pool.npy", "--baseline", miscalibrated[0], "--min-agreement", 0.8]
    done = run(*words)
    assert (done.returncode, "the verdict depends on that" in done.stderr) == (2, True)
    lines = [line.strip() for line in done.stderr.splitlines()]
    pasted = run(*words, *shlex.split(next(line for line in lines if line.endswith("  # ±1")), comments=True))
    start = lines.index("# ±1")
    Path("dfonnx.toml").write_text("\n".join(lines[start : start + 4]))
    assert pasted.stdout.splitlines()[-1] == run(*words).stdout.splitlines()[-1]
    assert pasted.returncode == 1
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.compare(*miscalibrated, data[0])


def test_a_verdict_that_is_the_same_under_every_recipe_stands(bare_model, data):
    same = dfonnx.gate(halved(bare_model), data[0][:10], baseline=bare_model, min_agreement=0.99)
    broken = dfonnx.gate(then(bare_model, "Neg", declares=False), data[0], baseline=bare_model, min_agreement=0.9)
    assert [(each.passed, each.preprocessing_source) for each in (same, broken)] == [
        (True, "irrelevant"),
        (False, "irrelevant"),
    ]


def test_two_models_do_not_pass_by_agreeing_on_a_blank(bare_model, data):
    """Fed 0 to 1, a model that takes 0 to 255 gives nearly one output, and so does a damaged copy of it."""
    sound = taking(bare_model, scale=1)
    net = graphs.Net.extending(sound)
    net.inputs, nodes, net.nodes = [graphs.value("raw", shape=("N", 1, 28, 28))], net.nodes, []
    net.op("Min", "raw", np.float32(20), into="x")
    net.nodes += nodes
    try:
        assert not dfonnx.gate(net.model(net.end, declares=False), data[0], baseline=sound, min_agreement=0.9).passed
    except dfonnx.SettingsError as refusal:
        assert "preprocessing is unknown" in str(refusal)


@pytest.mark.parametrize("command", ["scan", "select", "coverage", "adequacy", "fuzz", "attack", "init"])
def test_without_labels_a_command_is_refused(bare_model, data, run, command):
    np.save("pool.npy", data[0])
    done = run(command, bare_model, "pool.npy")
    assert (done.returncode, "  --scale 1/255  # 0-1\n" in done.stderr) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["pool.npy"]


def test_no_model_is_written_on_a_guess(miscalibrated, data):
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.requantize(*miscalibrated, data[0], to="out.onnx")
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.adapt(miscalibrated[0], data[0] // 4, reference=data[0], to="out.onnx")
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.repair(miscalibrated[0], data[0], to="out.onnx")
    assert not Path("out.onnx").exists()
    dfonnx.requantize(*miscalibrated, data, to="out.onnx")
    right = reference.run("out.onnx", data[0], mean=0.5, std=0.5).argmax(axis=1) == data[1]
    assert right.mean() > 0.9


def test_the_references_labels_come_before_those_of_data_that_drifted(bare_model, fashion):
    known, dark = (fashion[0][:300], fashion[1][:300]), (fashion[0][300:500] // 4, fashion[1][300:500])
    result = dfonnx.drift(bare_model, dark, reference=known, save_profile="known.profile")
    assert (used(result), result.drifted) == (RECIPES["0-1"], True)
    assert used(dfonnx.drift(bare_model, dark[0], reference="known.profile")) == RECIPES["0-1"]


def test_labels_that_no_usual_recipe_fits_give_no_verdict(bare_model, data):
    with pytest.raises(dfonnx.SettingsError, match="under no usual preprocessing"):
        dfonnx.gate(bare_model, (data[0], np.roll(data[1], 7)), min_accuracy=0.5)


def test_saved_failures_are_fed_as_their_run_was(bare_model, data):
    model = taking(bare_model, **RECIPES["±1"])
    dfonnx.fuzz(model, data, out="run", shrink=False)
    result = dfonnx.scan(model, "run/failures")
    assert (used(result), result.clean_accuracy) == (RECIPES["±1"], 0)


def test_python_reads_a_settings_file_only_if_it_is_named(bare_model, data):
    model = taking(bare_model, **RECIPES["±1"])
    dfonnx.init(model, data, to="dfonnx.toml")
    with pytest.raises(dfonnx.SettingsError, match=r'config="dfonnx\.toml"'):
        dfonnx.scan(model, data[0])
    result = dfonnx.scan(model, data[0], config="dfonnx.toml", std=0.25)
    assert (used(result), result.preprocessing_source) == (RECIPES["±1"] | {"std": 0.25}, "given")


def test_init_writes_nothing_that_it_does_not_know(model, data):
    assert tomllib.loads(dfonnx.init(model, data[0]).toml).keys() == {"scale", "mean", "std"}


def with_any_size(model):
    """The demo's model, which sees only the top left 28 pixels of an input of any size."""
    net = graphs.Net.extending(model)
    name, nodes = net.inputs[0].name, net.nodes
    net.inputs, net.nodes = [graphs.value("x", shape=("N", 1, "H", "W"))], []
    net.op("Slice", "x", [0, 0], [28, 28], [2, 3], into=name)
    net.nodes += nodes
    return net.model(net.end)


def test_an_open_size_on_photos_is_found_or_refused(bare_model, data):
    model, folder = with_any_size(bare_model), in_folders(*data)
    result = dfonnx.gate(model, folder, min_accuracy=0.8)
    assert (result.settings["size"], result.preprocessing_source) == ([28, 28], "verified")
    with pytest.raises(dfonnx.SettingsError, match=r"(?s)which image size.*--size 224x224"):
        dfonnx.scan(model, folder, unlabelled=True)


@pytest.fixture
def hub(bare_model):
    saved(taking(bare_model, **RECIPES["±1"]), "hub/model.onnx")
    entries = {"image_processor_type": "ViTImageProcessor", "size": 28, "image_mean": 0.5, "image_std": 0.5}
    Path("hub/preprocessor_config.json").write_text(json.dumps(entries | {"resample": 3}))
    return "hub"


@pytest.mark.parametrize("option", [{"fit": "crop"}, {"size": 28}, {"interpolation": "nearest"}, {"scale": 1 / 255}])
def test_one_option_leaves_the_other_values_of_a_folder(hub, data, option):
    result = dfonnx.scan(hub, data[0][:5], **option)
    assert (used(result), result.warnings) == (RECIPES["±1"], [])
    assert result.settings["interpolation"] == option.get("interpolation", "bicubic")


def test_a_replay_obeys_another_models_folder_and_refuses_a_changed_one(hub, bare_model, data):
    found = dfonnx.fuzz(hub, data, out="run", shrink=False)
    saved(taking(bare_model, **RECIPES["MNIST"]), "other/model.onnx")
    entries = json.dumps({"size": 28, "image_mean": 0.1307, "image_std": 0.3081})
    Path("other/preprocessor_config.json").write_text(entries)
    result = dfonnx.replay("other", "run")
    assert (used(result), result.still_failing) == (RECIPES["MNIST"], len(found.failures))
    Path("hub/preprocessor_config.json").write_text(entries)
    with pytest.raises(dfonnx.SettingsError, match="now give other preprocessing"):
        dfonnx.replay(hub, "run")


def test_timms_configuration_is_read():
    saved(graphs.classifier(("N", 3, "H", "W")), "timm/model.onnx")
    proto = onnx.load("timm/model.onnx")
    del proto.metadata_props[:]
    onnx.save(proto, "timm/model.onnx")
    entries = {"input_size": [3, 16, 16], "crop_pct": 0.8, "interpolation": "bicubic", "mean": [0.1, 0.2, 0.3]}
    Path("timm/config.json").write_text(json.dumps({"pretrained_cfg": entries | {"std": [0.5, 0.5, 0.5]}}))
    Image.fromarray(graphs.images(1, (30, 40, 3))[0]).save("photo.png")
    result = dfonnx.scan("timm", "photo.png")
    wanted = {"size": [16, 16], "resize": 20, "fit": "crop", "interpolation": "bicubic", "mean": [0.1, 0.2, 0.3]}
    assert ({name: result.settings[name] for name in wanted}, result.preprocessing_source) == (wanted, "model")


def test_an_ultralytics_classifier_declares_its_names_and_preprocessing():
    proto = graphs.classifier(("N", 3, 8, 8), 2, "Softmax")
    onnx.helper.set_model_props(proto, {"task": "classify", "names": "{0: 'dogs', 1: 'cats'}", "imgsz": "[8, 8]"})
    result = dfonnx.scan(proto, graphs.images(4, (8, 12, 3)))
    assert (result.class_names, result.settings["fit"], used(result)) == (["dogs", "cats"], "crop", RECIPES["0-1"])
    assert (result.preprocessing_source, result.warnings) == ("model", [])
