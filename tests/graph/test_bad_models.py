from pathlib import Path

import onnx
import pytest
from onnx import helper

import dfonnx
from tests import graphs

WHOLE = graphs.classifier().SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (WHOLE[:500], "truncated"),
        (b"PK\3\4 a checkpoint", "not an ONNX model"),
        (b"version https://git-lfs.example", "LFS pointer"),
    ],
    ids=["missing", "empty", "truncated", "other", "pointer"],
)
def test_a_file_that_is_no_model(run, npz, content, cause):
    if content is not None:
        Path("m.onnx").write_bytes(content)
    done = run("scan", "m.onnx", npz)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "m.onnx" in done.stderr
    assert not Path("runs").exists()


def test_a_model_that_takes_no_image():
    net = graphs.Net(("N", "samples"))
    with pytest.raises(dfonnx.ModelError, match="takes no image"):
        dfonnx.inspect(net.model(net.op("Relu", "x")))


def test_an_unknown_operator_is_named():
    net = graphs.Net()
    with pytest.raises(dfonnx.ModelError, match="Mystery"):
        dfonnx.inspect(net.model(net.op("Mystery", "x", domain="custom")))


def test_external_weights_are_hashed_and_missed():
    onnx.save(graphs.classifier(), "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    before, weights = dfonnx.inspect("m.onnx").model.sha256, Path("w.bin")
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert dfonnx.inspect("m.onnx").model.sha256 != before
    weights.unlink()
    with pytest.raises(dfonnx.ModelError, match=r"w\.bin, which is missing"):
        dfonnx.inspect("m.onnx")


def test_limits_refuse_before_allocating():
    with pytest.raises(dfonnx.ModelError, match="over the limit"):
        dfonnx.inspect(graphs.classifier(("N", 3, 100_000, 100_000)))
    net = graphs.Net()
    endless = helper.make_function("f", "F", ["a"], ["b"], [helper.make_node("F", ["a"], ["b"], domain="f")], [])
    with pytest.raises(dfonnx.ModelError, match="nests"):
        dfonnx.inspect(net.model(net.op("F", "x", domain="f"), functions=[endless]))


def test_no_output_overwrites_the_model():
    Path("m.onnx").write_bytes(WHOLE)
    Path("link.onnx").symlink_to("m.onnx")
    with pytest.raises(dfonnx.SettingsError, match="would be overwritten"):
        dfonnx.expose("m.onnx", to="link.onnx")
    assert Path("m.onnx").read_bytes() == WHOLE
