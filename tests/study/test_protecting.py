"""Nothing of the user's is overwritten or sent away, and no verdict outlives a run that gave none."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import dfonnx
from tests import graphs, reference, scenes
from tests.variations import halved, then

MINE = b"mine"


def commands(model, npz):
    return {
        "expose": ["expose", model, "-o"],
        "init": ["init", model, npz, "-o"],
        "repair": ["repair", model, npz, "-o"],
        "requantize": ["requantize", model, model, npz, "-o"],
        "adapt": ["adapt", model, npz, "--reference", npz, "-o"],
        "drift": ["drift", model, npz, "--reference", npz, "--save-profile"],
    }


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr("dfonnx.study.models.describe", lambda *_: pytest.fail("the work has begun"))


@pytest.mark.parametrize("command", commands(None, None))
@pytest.mark.parametrize(
    ("target", "cause"),
    [("mine", "replace it with --force"), ("mine/under", "cannot be written"), ("x" * 300, "cannot be written")],
)
def test_a_target_is_refused_before_the_work(model, npz, run, no_work, command, target, cause):
    Path("mine").write_bytes(MINE)
    done = run(*commands(model, npz)[command], target)
    assert (done.returncode, cause in done.stderr, Path("mine").read_bytes()) == (2, True, MINE)


@pytest.mark.parametrize("command", ["expose", "drift"])
def test_force_replaces_a_strangers_file_and_dfonnxs_own_needs_none(model, npz, run, command):
    Path("mine").write_bytes(MINE)
    words = [*commands(model, npz)[command], "mine"]
    assert [run(*words, "--force").returncode, run(*words).returncode] == [0, 0]
    assert Path("mine").read_bytes() != MINE


def test_force_never_replaces_an_input(model, npz, run):
    done = run("init", model, npz, "-o", npz, "--force")
    assert (done.returncode, "is an input" in done.stderr) == (2, True)


def test_a_written_model_that_the_user_has_changed_is_theirs(model):
    dfonnx.expose(model, to="out.onnx")
    onnx.save(graphs.with_weight("out.onnx", "Conv", 0, lambda weights: weights.fill(1)), "out.onnx")
    with pytest.raises(dfonnx.SettingsError, match="--force"):
        dfonnx.expose(model, to="out.onnx")


def test_external_weights_do_not_replace_a_users_file(model):
    onnx.save(onnx.load(model), "outside.onnx", save_as_external_data=True, location="weights")
    Path("out.onnx.data").write_bytes(MINE)
    with pytest.raises(dfonnx.SettingsError, match=r"out\.onnx\.data exists"):
        dfonnx.expose("outside.onnx", to="out.onnx")


def test_a_yolo_export_keeps_out_of_the_users_labels(tmp_path):
    scenes.write(tmp_path, *scenes.scenes(4))
    Path("out/labels").mkdir(parents=True)
    Path("out/labels/000.txt").write_bytes(MINE)
    options = {"export": "yolo", "out": "out", "budget": 4, "decoder": "boxes-scores"}
    with pytest.raises(dfonnx.SettingsError, match=r"000\.txt was not written by dfonnx.*--force"):
        dfonnx.select(scenes.detector(), "images", **options)
    assert [path.name for path in Path("out").rglob("*.*")] == ["000.txt"]
    dfonnx.select(scenes.detector(), "images", force=True, **options)
    assert Path("out/labels/000.txt").read_text().startswith("0 ")


def test_a_float16_file_is_written_only_once_it_is_mended(model, data):
    """An epsilon of 1e-12 is 0 in float16, so a black image gives 0 / 0."""
    net = graphs.Net.extending(model)
    ink = net.op("Reshape", net.op("ReduceMean", net.inputs[0].name, axes=[1, 2, 3]), [-1, 1])
    onnx.save(
        net.model(net.op("Mul", net.end, net.op("Div", ink, net.op("Max", ink, np.float32(1e-12))))), "float.onnx"
    )
    half, pixels = halved("float.onnx"), data[0].copy()
    (tiny,) = (each for each in half.graph.initializer if not each.dims)
    tiny.CopyFrom(onnx.numpy_helper.from_array(np.zeros_like(onnx.numpy_helper.to_array(tiny)), tiny.name))
    pixels[::10] = 0
    result = dfonnx.requantize(half, half, pixels, to="out.onnx")  # only the float model knows the epsilon
    assert (result.failed, Path("out.onnx").exists()) == (True, False)
    assert dfonnx.requantize("float.onnx", half, pixels, to="out.onnx").after.agreement == 1
    assert np.isfinite(reference.run("out.onnx", pixels)).all()


def test_an_earlier_pass_does_not_outlive_a_refusal(model, npz, run):
    words = ["gate", model, npz, "--min-accuracy", 0.5, "--out", "gate"]
    assert run(*words).returncode == 0
    earlier = Path("gate/result.json").read_bytes()
    for _ in range(2):
        assert run(*words, "--limit", 5).returncode == 2
        assert not any("PASSED" in path.read_text() for path in Path("gate").glob("*.*"))
        result = json.loads(Path("gate/result.json").read_text())
        assert (result["passed"], result["no_verdict"], "too little evidence" in result["reason"]) == (
            False,
            True,
            True,
        )
        assert Path("gate/earlier/result.json").read_bytes() == earlier
    assert dfonnx.render("gate").no_verdict
    assert "too little evidence" in ElementTree.parse("gate/junit.xml").find(".//error").text
    assert (run(*words).returncode, Path("gate/earlier").exists()) == (0, False)


@pytest.mark.parametrize(
    "line", ['scheduler = "tcp://127.0.0.1:9"', '[scan]\nscheduler = "tcp://127.0.0.1:9"', "force = true"]
)
def test_a_file_that_was_merely_found_neither_sends_nor_replaces(model, npz, run, no_work, line):
    Path("dfonnx.toml").write_text(line)
    done = run("scan", model, npz)
    assert (done.returncode, "add --config dfonnx.toml" in done.stderr) == (2, True)


def test_junit_tells_models_apart_and_gives_each_failure_its_text(model, data):
    onnx.save(then(model, "Neg"), "negated.onnx")
    dfonnx.gate("negated.onnx", data, min_accuracy=0.5, out="gate")
    case = ElementTree.parse("gate/junit.xml").find(".//testcase")
    assert case.get("classname") == "dfonnx.gate.negated.onnx"
    assert case.find("failure").text.startswith("accuracy is 0%, and the limit is 50%.")
