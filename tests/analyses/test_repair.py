import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dfonnx
from tests import graphs

pytest.importorskip("torch")
OPTIONS = {"to": "new.onnx", "epochs": 3, "max_accuracy_drop": 0.05, "holdout": 0.3}


def weights(model):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(model).graph.initializer}


def test_repair_writes_the_same_graph_with_more_robust_weights(model, fashion):
    dfonnx.fuzz(model, fashion, limit=100, out="found")
    result = dfonnx.repair(model, fashion, failures="found", **OPTIONS)
    old, new = onnx.load(model).graph, onnx.load("new.onnx").graph
    assert (old.node, old.input, old.output) == (new.node, new.input, new.output)
    assert (result.helped, result.held_out) == (True, 150)
    before, after = (dfonnx.scan(each, fashion, seed=9, mutants=3).accuracy for each in (model, "new.onnx"))
    assert after.mutated > before.mutated + 0.02
    assert sum(each.relative_after for each in result.maps) < sum(each.relative_before for each in result.maps)


def test_only_the_targeted_filters_change(model, fashion):
    result = dfonnx.repair(model, fashion, train="maps", top=12, learning_rate=0.01, **OPTIONS)
    old, new = weights(model), weights("new.onnx")
    kernels = [node.input[1] for node in onnx.load(model).graph.node if node.op_type == "Conv"]
    moved = {
        (n, c) for n, name in enumerate(kernels) for c in np.flatnonzero((old[name] != new[name]).any(axis=(1, 2, 3)))
    }
    assert moved == {(each.layer_index, each.channel) for each in result.maps}
    assert np.array_equal(old["classes.weight"], new["classes.weight"])


def test_if_nothing_helps_no_model_is_written(run, model, npz):
    done = run("repair", model, npz, "-o", "new.onnx", "--epochs", 1, "--learning-rate", 1)
    assert (done.returncode, "did not help" in done.stdout, Path("new.onnx").exists()) == (1, True, False)


def test_what_cannot_be_differentiated_is_named(model, data, monkeypatch):
    with pytest.raises(dfonnx.ModelError, match=r"is quantized.*QuantizeLinear"):
        dfonnx.repair(graphs.quantized(model, "q.onnx", data[0]), data, **OPTIONS)
    net = graphs.Net(("N", 1, 28, 28))
    with pytest.raises(dfonnx.ModelError, match="uses Atan"):
        dfonnx.repair(net.model(net.op("Atan", net.head(net.body(), 6, 10))), data, **OPTIONS)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(dfonnx.SettingsError, match=r"pip install.*\[repair\]"):
        dfonnx.repair(model, data, **OPTIONS)


def test_a_view_that_disagrees_with_onnx_runtime_is_not_used(model, data, monkeypatch):
    from dfonnx.autograd.operators import OPERATORS

    monkeypatch.setitem(OPERATORS, "Relu", OPERATORS["Abs"])
    with pytest.raises(dfonnx.ModelError, match="differs from ONNX Runtime"):
        dfonnx.repair(model, data, **OPTIONS)
