import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import dfonnx
from tests import graphs, reference


@pytest.fixture
def caffe(model):
    """The demo's model behind Caffe's preprocessing. It reads the blue channel alone."""
    net, inner = graphs.Net(("N", 3, 28, 28)), onnx.load(model).graph
    net.op("Div", net.op("Add", net.op("Gather", "x", [0], axis=1), 104.0), 255.0, into="image")
    net.nodes += inner.node
    net.weights += inner.initializer
    onnx.save(net.model("logits", declares=False), "caffe.onnx")
    return "caffe.onnx"


def test_init_finds_the_recipe_and_later_commands_use_it(run, caffe, model, data):
    colour = np.concatenate([255 - data[0], 255 - data[0], data[0]], axis=3)
    np.savez("d.npz", images=colour, labels=data[1] + 1)
    found = json.loads(run("init", caffe, "d.npz", "--json").stdout)
    assert (found["preprocessing"]["bgr"], found["preprocessing"]["scale"], found["label_offset"]) == (True, 1, -1)
    assert json.loads(run("scan", caffe, "d.npz", "--json").stdout)["accuracy"]["clean"] == found["accuracy"]
    assert found["accuracy"] >= dfonnx.scan(model, data).clean_accuracy
    written = Path("dfonnx.toml").read_text()
    assert run("init", caffe, "d.npz").returncode == 2
    assert Path("dfonnx.toml").read_text() == written


def test_without_labels_it_writes_only_what_is_declared(model, bare_model, data):
    assert dfonnx.init(model, data[0]).accuracy is None
    with pytest.raises(dfonnx.SettingsError, match="preprocessing is unknown"):
        dfonnx.init(bare_model, data[0])


def test_without_labels_the_preprocessing_is_shown_and_one_class_is_suspect(run, model, npz):
    done = run("select", model, npz, "--unlabelled", "--scale", "0.00001")
    assert done.stdout.splitlines()[1].startswith("Preprocessing: stretch to 28x28, scale 1e-05")
    assert "takes 100% of the predictions" in done.stderr


def test_a_fractional_scale_for_an_integer_input_is_an_error():
    net = graphs.Net(dtype="uint8")
    with pytest.raises(dfonnx.SettingsError, match="uint8"):
        dfonnx.inspect(net.model(net.head(net.body(net.op("Cast", "x", to=1)), 6)), scale=1 / 255)


@pytest.mark.parametrize("order", [sorted, list])
def test_init_finds_the_order_of_numbered_folders(run, model, data, order):
    names = order(str(number) for number in range(1, 11))
    for index, (image, label) in enumerate(zip(*data, strict=True)):
        Path("photos", names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"photos/{names[label]}/{index}.png")
    for options in ((), ("--label-offset", -1)):
        done = run("scan", model, "photos", "--json", *options)
        assert done.returncode == 2 or json.loads(done.stdout)["clean_accuracy"] > 0.85
    found = json.loads(run("init", model, "photos", "--scale", 1 / 255, "--mean", 0, "--std", 1, "--json").stdout)
    later = run("scan", model, "photos", "--fit", "stretch", "--json")
    right = np.mean(reference.run(model, data[0]).argmax(axis=1) == data[1])
    assert json.loads(later.stdout)["clean_accuracy"] == right <= found["accuracy"]
