import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dfonnx
from dfonnx.commands.repair import run as command
from tests import graphs

pytestmark = pytest.mark.slow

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


def test_badly_scaled_channels_are_repaired_and_no_checkpoint_is_ruined(model, fashion):
    """The same function as the model's, with its first maps scaled by factors from a millionth to a hundred."""
    scales = 10 ** np.random.default_rng(0).uniform(-6, 2, len(graphs.first_weight(model)[1]))
    scaled = graphs.with_weight(model, "Conv", 0, lambda w: np.multiply(w.T, scales, out=w.T))
    scaled = graphs.with_weight(scaled, "Conv", 0, lambda bias: np.multiply(bias, scales, out=bias), position=2)
    scaled = graphs.with_weight(scaled, "Conv", 1, lambda w: np.divide(w, scales[:, None, None], out=w))
    result = dfonnx.repair(scaled, fashion, to="new.onnx", epochs=2, holdout=0.4, threads=1)
    assert min(each.clean for each in result.checkpoints) > result.start.clean - 0.05
    assert max(each.mutated for each in result.checkpoints) > result.start.mutated + 0.01


def test_a_map_that_only_mutants_wake_cannot_outweigh_the_other_terms():
    import torch

    from dfonnx.commands.repair.training import _instability

    clean, mutated = torch.zeros(8, 2, 5, 5), torch.full((8, 2, 5, 5), 6.0)
    mutated[1:, 1] = 0
    assert _instability(clean, mutated).tolist() == pytest.approx([4, 32 / 15], rel=0.01)


def test_harmful_steps_are_halved_and_then_undone():
    import torch

    from dfonnx.commands.repair.stepping import FIRST, FoundRate

    weight = torch.zeros(1)
    stepper = FoundRate([weight], lambda: float(weight), limit=1, steps=1)
    for reached, left, rate in [(0.1, 0.1, 2), (1.7, 0.9, 1), (50, 0.9, 1 / 8), (np.nan, 0.9, 1 / 64)]:
        weight.fill_(reached)
        stepper.review(1, ends_epoch=True)
        assert (float(weight), stepper.rate) == pytest.approx((left, rate * FIRST))


def transformer(form):
    """One block on 16 patches, with random weights. Also the names of its matrices, and of its attention's mask."""
    net, fused = graphs.Net(("N", 1, 28, 28), opset=23), {"domain": "com.microsoft"}
    patches = net.op("Conv", "x", net.random(16, 1, 7, 7, spread=0.1), strides=[7, 7])
    x = net.op("Transpose", net.op("Reshape", patches, [0, 16, 16]), perm=[0, 2, 1])
    x = net.op("Add", x, net.random(1, 16, 16, spread=0.1))
    matrices = [net.random(16, width, spread=0.2) for width in (48, 16, 16, 10)]
    mask = net.const(np.where(np.eye(16), -1e4, 0).reshape(1, 1, 16, 16))
    if form == "fused":
        mixed = net.op("Attention", x, matrices[0], net.random(48, spread=0.05), "", "", mask, num_heads=2, **fused)
        x = net.op("SkipLayerNormalization", net.op("MatMul", mixed, matrices[1]), x, np.ones(16), **fused)
        x = net.op("BiasGelu", net.op("MatMul", x, matrices[2]), net.random(16, spread=0.05), **fused)
    else:
        joined = net.op("Reshape", net.op("MatMul", x, matrices[0]), [0, 16, 3, 2, 8])
        q, k, v = (net.op("Gather", joined, number, axis=2) for number in range(3))
        scores = net.op("Add", net.op("Einsum", q, k, equation="bihd,bjhd->bhij"), mask)
        mixed = net.op("Einsum", net.op("Softmax", scores), v, equation="bhij,bjhd->bihd")
        mixed = net.op("MatMul", net.op("Reshape", mixed, [0, 16, 16]), matrices[1])
        x = net.op(
            "Gelu", net.op("MatMul", net.op("LayerNormalization", net.op("Add", x, mixed), np.ones(16)), matrices[2])
        )
    return net.model(net.op("MatMul", net.op("ReduceMean", x, [1], keepdims=0), matrices[3])), matrices, mask


@pytest.mark.parametrize("form", ["pieces", "fused"])
def test_a_transformers_matrices_are_trained_and_its_mask_is_not(form, fashion):
    model, matrices, mask = transformer(form)
    onnx.save(model, "old.onnx")
    result = dfonnx.repair("old.onnx", fashion, threads=1, **OPTIONS | {"epochs": 6})
    old, new = weights("old.onnx"), weights("new.onnx")
    assert result.after.clean > result.before.clean + 0.1
    assert all((old[name] != new[name]).mean() > 0.9 for name in matrices)
    assert np.array_equal(old[mask], new[mask])


def test_only_the_targeted_filters_change(model, fashion, monkeypatch):
    measured = command._held_out
    monkeypatch.setattr(command, "_held_out", lambda *given: (*measured(*given)[:2], True))  # whatever it gains
    result = dfonnx.repair(model, fashion, train="maps", top=12, learning_rate=0.01, **OPTIONS)
    old, new = weights(model), weights("new.onnx")
    kernels = [node.input[1] for node in onnx.load(model).graph.node if node.op_type == "Conv"]
    moved = {
        (n, c) for n, name in enumerate(kernels) for c in np.flatnonzero((old[name] != new[name]).any(axis=(1, 2, 3)))
    }
    assert moved == {(each.layer_index, each.channel) for each in result.maps}
    assert np.array_equal(old["classes.weight"], new["classes.weight"])


def test_if_nothing_helps_no_model_is_written(run, model, npz):
    done = run("repair", model, npz, "-o", "new.onnx", "--epochs", 1, "--learning-rate", 1, "--holdout", 0.3)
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
