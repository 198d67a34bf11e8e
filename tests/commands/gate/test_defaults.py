"""A gate with a baseline and no limits."""

import numpy as np
import onnx
import pytest

import dfonnx
from tests import graphs, reference


def rounded(model, step, shape=None):
    """With a quantizer on its output, so that no finding condemns it."""
    net = graphs.Net.extending(model)
    end = net.op("Reshape", net.end, shape) if shape else net.end
    grid = np.float32(step), np.int8(0)
    return net.model(net.op("DequantizeLinear", net.op("QuantizeLinear", end, *grid), *grid) if step else end)


def chosen(result):
    return result.passed, [check.name for check in result.checks if check.is_default]


def test_equal_outputs_pass_on_a_few_images(model, data, run):
    np.savez("few.npz", images=data[0][:6])
    done = run("gate", model, "few.npz", "--baseline", model)
    assert (done.returncode, "held to max_noise_ratio 0.5" in done.stdout, done.stderr) == (0, True, "")


@pytest.mark.parametrize(("step", "passes"), [(0.3, True), (12, False)])
def test_labels_decide_where_they_can_and_else_the_agreement(model, fashion, step, passes):
    candidate, options = rounded(model, step), {"baseline": model, "diagnose": False}
    old, new = (reference.run(each, fashion[0]).argmax(axis=1) for each in (model, candidate))
    labelled, bare = dfonnx.gate(candidate, fashion, **options), dfonnx.gate(candidate, fashion[0], **options)
    assert (chosen(labelled), chosen(bare)) == ((passes, ["max_accuracy_drop"]), (passes, ["min_agreement"]))
    assert labelled.checks[0].value == pytest.approx(np.mean(old == fashion[1]) - np.mean(new == fashion[1]))
    assert bare.checks[0].value == pytest.approx(np.mean(old == new))


def test_too_few_labels_leave_it_to_the_agreement(model, data):
    assert chosen(dfonnx.gate(rounded(model, 0.3), (data[0][:40], data[1][:40]), baseline=model)) == (
        True,
        ["min_agreement"],
    )


def test_a_loss_that_may_be_chance_fails_nothing(model, fashion):
    candidate = rounded(model, 1.5)
    same = np.equal(*(reference.run(each, fashion[0]).argmax(axis=1) for each in (model, candidate)))
    rows = [*np.flatnonzero(same)[:8], np.flatnonzero(~same)[0]]
    with pytest.raises(dfonnx.DataError, match="a healthy copy may do as badly"):
        dfonnx.gate(candidate, fashion[0][rows], baseline=model)


def test_images_of_one_class_go_by_the_outputs_values(model, fashion):
    trousers = fashion[0][reference.run(model, fashion[0]).argmax(axis=1) == 1][:40]
    trousers = trousers[reference.run(rounded(model, 0.3), trousers).argmax(axis=1) == 1]
    assert chosen(dfonnx.gate(rounded(model, 0.3), trousers, baseline=model)) == (True, ["max_distance"])


def test_an_unknown_task_goes_by_distance_and_is_refused_in_between(model, data):
    shape = [0, 2, 5]
    baseline = rounded(model, 0, shape)

    def gate(step):
        return dfonnx.gate(rounded(model, step, shape), data[0], baseline=baseline, diagnose=False)

    spread = reference.run(baseline, data[0]).std(axis=0).mean()
    assert chosen(gate(0.3 * spread)) == (True, ["max_distance"])
    assert chosen(gate(3 * spread)) == (False, ["max_distance"])
    with pytest.raises(dfonnx.SettingsError, match=r"--task.*--metric"):
        gate(1.1 * spread)


def test_limits_on_size_and_speed_alone_do_not_pass_a_ruined_model(model, data):
    result = dfonnx.gate(rounded(model, 12), data[0], baseline=model, max={"size_ratio": 2}, diagnose=False)
    assert [(check.name, check.passed) for check in result.checks[:2]] == [
        ("max_size_ratio", True),
        ("min_agreement", False),
    ]


def test_size_and_latency_are_limits(model, data):
    onnx.save(onnx.load(small := graphs.quantized(model, "q.onnx", data[0])), small)
    limits = {"size_ratio": 0.05, "latency_ratio": 1000}
    result = dfonnx.gate(small, data[0], baseline=model, max=limits)
    assert {check.name: check.passed for check in result.checks if not check.is_default} == {
        "max_latency_ratio": True,
        "max_size_ratio": False,
    }
    assert result.metrics["size_ratio"] == onnx.load(small).ByteSize() / model.stat().st_size
    assert result.metrics["latency_ratio"] == pytest.approx(np.divide(*result.speed.milliseconds[::-1]))
    assert result.origin is None
