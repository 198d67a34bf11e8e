"""drift, and what select and gate do with a reference. The truth comes from labels and plain ONNX Runtime."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import dfonnx
from dfonnx.analyses.drifting.estimate import audited_estimate
from dfonnx.analyses.drifting.testing import differ
from tests import broken, graphs


def dark(images):
    return np.rint(images * 0.3).astype(np.uint8)


def wrong(model, images, labels):
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    scores = session.run(None, {session.get_inputs()[0].name: images.transpose(0, 3, 1, 2).astype("f4") / 255})[0]
    return scores.argmax(axis=1) != labels


@pytest.fixture(scope="module")
def known(fashion):
    return fashion[0][:500], fashion[1][:500]


@pytest.fixture(scope="module")
def pool(fashion):
    return fashion[0][500:], fashion[1][500:]


@pytest.fixture(scope="module")
def darkened(model, known, pool, tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "known.profile"
    return dfonnx.drift(model, dark(pool[0]), reference=known, save_profile=path)


def test_the_same_kind_of_images_have_not_drifted(model, known, pool):
    result = dfonnx.drift(model, pool[0], reference=known)
    assert (result.drifted, result.class_mix_changed, result.adapt_helps, result.resembles) == (False, False, False, [])
    assert result.estimated_accuracy.low < 1 - wrong(model, *pool).mean() < result.estimated_accuracy.high


def test_darkness_is_seen_named_and_priced(model, pool, darkened):
    accuracy, estimate = 1 - wrong(model, dark(pool[0]), pool[1]).mean(), darkened.estimated_accuracy
    assert (darkened.drifted, darkened.class_mix_changed, darkened.failed) == (True, False, False)
    assert (darkened.resembles[0].operator, darkened.resembles[0].severity) == ("brightness", 4)
    assert accuracy < darkened.reference.accuracy - 0.1
    assert estimate.low < accuracy < estimate.high
    assert estimate.value == pytest.approx(accuracy, abs=0.05)


def test_a_maps_shift_is_that_of_its_spatial_mean(model, known, pool, darkened):
    proto = onnx.load(model)
    first = next(node for node in proto.graph.node if node.op_type == "Relu").output[0]
    proto.graph.output.append(onnx.ValueInfoProto(name=first))
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    before, after = (
        session.run([first], {proto.graph.input[0].name: each.transpose(0, 3, 1, 2) / np.float32(255)})[0].mean((2, 3))
        for each in (known[0], dark(pool[0]))
    )
    channel = before.std(axis=0).argmax()
    found = next(each.shift for each in darkened.maps if (each.layer_index, each.channel) == (0, channel))
    assert found == pytest.approx(((after.mean(axis=0) - before.mean(axis=0)) / before.std(axis=0))[channel], rel=1e-3)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_changed_class_mix_is_told_from_changed_images(model, known, pool, labelled):
    images, reference = pool[0][np.isin(pool[1], (1, 5, 8))], known if labelled else known[0]
    plain = dfonnx.drift(model, images, reference=reference)
    blurred = dfonnx.drift(model, gaussian_filter(images, (0, 0.8, 0.8, 0)), reference=reference)
    assert (plain.drifted, plain.class_mix_changed, blurred.drifted, blurred.class_mix_changed) == (0, 1, 1, 1)
    assert {each.name for each in plain.class_mix if each.data > 0.2} == {"1", "5", "8"}
    assert (plain.estimated_accuracy is not None) == labelled


def test_the_images_that_moved_most_are_the_changed_ones(model, known, pool):
    images = pool[0].copy()
    images[:40] = 255 - images[:40]
    result = dfonnx.drift(model, images, reference=known)
    assert result.drifted
    assert all(each.index < 40 for each in result.moved_inputs[:30])


def test_blank_images_are_drift_and_not_a_class(model, known):
    assert dfonnx.drift(model, np.zeros((60, 28, 28, 1), np.uint8), reference=known).drifted


def test_a_profile_gives_the_same_answer_without_the_images(model, pool, darkened):
    again = dfonnx.drift(model, dark(pool[0]), reference=darkened.profile)
    for field in ("p_value", "maps", "resembles", "estimated_accuracy", "moved_inputs", "adapt_helps"):
        assert getattr(again, field) == getattr(darkened, field)
    assert Path(darkened.profile).stat().st_size < 1e6


def test_a_profile_that_does_not_fit_is_refused(model, pool, darkened):
    other = graphs.with_weight(model, "Conv", 0, lambda weights: weights[0].fill(0))
    with pytest.raises(dfonnx.DataError, match="another model"):
        dfonnx.drift(other, pool[0], reference=darkened.profile)
    with pytest.raises(dfonnx.DataError, match="another --mean"):
        dfonnx.drift(model, pool[0], reference=darkened.profile, mean=0.1)
    with pytest.raises(dfonnx.SettingsError, match="needs the reference's images"):
        dfonnx.coverage(model, pool[0], reference=darkened.profile)
    with pytest.raises(dfonnx.SettingsError, match="would be overwritten"):
        dfonnx.drift(model, pool[0], reference=darkened.profile, save_profile=darkened.profile)
    with zipfile.ZipFile(darkened.profile) as whole, zipfile.ZipFile("cut.profile", "w") as cut:
        cut.writestr("dfonnx-profile.npy", whole.read("dfonnx-profile.npy"))
    with pytest.raises(dfonnx.DataError, match="damaged"):
        dfonnx.drift(model, pool[0], reference="cut.profile")


def test_a_further_input_costs_two_passes(model, pool, darkened):
    few, many = (np.tile(dark(pool[0]), (times, 1, 1, 1)) for times in (1, 3))
    for command in (dfonnx.drift, dfonnx.select):
        small, large = (command(model, each, reference=darkened.profile).forward_passes for each in (few, many))
        assert large - small == 2 * 1000


def test_the_p_value_holds_its_level_on_skewed_maps_and_few_images():
    chance, values = np.random.default_rng(0), []
    for _ in range(150):
        contents = chance.dirichlet(np.full(5, 0.1), 80)
        looks = np.exp(contents @ chance.normal(size=(5, 40)) + chance.normal(size=(80, 40)))
        values.append(differ(looks[:50], looks[50:], contents).p_value)
    assert 0.02 < np.mean(np.array(values) < 0.1) < 0.16


@pytest.mark.parametrize("bias", [0, 0.3])
@pytest.mark.parametrize("skew", [0.1, 1])
def test_an_audited_interval_covers_even_if_the_estimate_is_biased(bias, skew):
    chance, audited = np.random.default_rng(0), np.arange(1000) < 40
    found, truths = [], []
    for _ in range(400):
        likely = chance.beta(1, skew, 1000)
        right = chance.random(1000) < likely * (1 - bias)
        found.append(audited_estimate(likely, right, audited))
        truths.append(right.mean())
    assert np.mean([each.low <= truth <= each.high for each, truth in zip(found, truths, strict=True)]) > 0.925


def test_only_the_audits_random_labels_count(model, pool, darkened):
    np.save("pool.npy", dark(pool[0]))
    dfonnx.select(model, "pool.npy", reference=darkened.profile, budget=150, audit=100, out="picks")
    header, *rows = (line.split(",") for line in Path("picks/selected.csv").read_text().splitlines())
    for row in rows:
        row[header.index("label") - len(header)] = str(pool[1][int(row[header.index("file")])])
    Path("filled.csv").write_text("\n".join(map(",".join, [header, *rows])))
    estimate = dfonnx.drift(model, "pool.npy", reference=darkened.profile, labels="filled.csv").estimated_accuracy
    assert estimate.audited == 100
    assert estimate.low < 1 - wrong(model, dark(pool[0]), pool[1]).mean() < estimate.high < estimate.low + 0.17


def test_selection_under_drift_warns_finds_more_and_keeps_its_chances_true(model, known, pool):
    mistakes = wrong(model, dark(pool[0]), pool[1])
    result = dfonnx.select(model, dark(pool[0]), reference=known, budget="100%")
    gini = dfonnx.select(model, dark(pool[0]), reference=known, method="gini")
    assert all(any("drifted" in each for each in run.warnings) for run in (result, gini))
    picks, chances = np.array([(each.index, each.error_probability) for each in result.selected]).T
    found = mistakes[picks.astype(int)]
    assert found[:50].sum() >= 45 > mistakes[[each.index for each in gini.selected]].sum()
    for part in (slice(100), slice(100, None)):
        assert chances[part].mean() == pytest.approx(found[part].mean(), abs=0.08)


def test_a_gate_says_that_it_rests_on_an_estimate(model, pool, darkened):
    clean, shifted = (
        dfonnx.gate(model, images, reference=darkened.profile, min_estimated_accuracy=0.8)
        for images in (pool[0], dark(pool[0]))
    )
    assert (clean.passed, shifted.passed) == (True, False)
    assert all("rests on an estimate" in each.reason for each in (clean, shifted))


def test_an_estimate_without_a_second_opinion_passes_no_drifted_data(model, known, pool):
    quantized = graphs.quantized(model, "int8.onnx", known[0][:100])
    with pytest.raises(dfonnx.DataError, match="cannot be judged"):
        dfonnx.gate(quantized, dark(pool[0]), reference=known, min_estimated_accuracy=0.2)


def test_swapped_classes_are_not_estimated_as_right(model, known, pool):
    net = graphs.Net.extending(model)
    swapped = net.model(net.op("Gather", net.end, np.array([0, 8, 2, 3, 4, 5, 6, 7, 1, 9]), axis=1))
    assert dfonnx.drift(swapped, pool[0][np.isin(pool[1], (1, 8))], reference=known).estimated_accuracy.value < 0.15


@pytest.mark.parametrize("task", broken.SUBJECTS)
def test_drift_is_seen_for_every_task(task, tmp_path):
    subject = broken.SUBJECTS[task]
    model, images = subject.build(None), subject.data(tmp_path)["data"]
    if isinstance(images, Path):
        images = np.array([np.asarray(Image.open(file)) for file in sorted(images.rglob("*.png"))])
    images = images[0] if isinstance(images, tuple) else images
    same, changed = (dfonnx.drift(model, each, reference=images, **subject.options) for each in (images, dark(images)))
    assert (same.drifted, changed.drifted) == (False, True)
