"""drift, and what select and gate do with a reference. The truth comes from labels and plain ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import dfonnx
from dfonnx.commands.drift.estimate import audited_estimate
from dfonnx.commands.drift.testing import differ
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


def test_a_changed_class_mix_is_told_from_changed_images(model, known, pool, darkened):
    images = pool[0][np.isin(pool[1], (1, 5, 8))]
    plain = dfonnx.drift(model, images, reference=known[0])
    blurred = dfonnx.drift(model, gaussian_filter(images, (0, 0.8, 0.8, 0)), reference=darkened.profile)
    assert (plain.drifted, plain.class_mix_changed, blurred.drifted, blurred.class_mix_changed) == (0, 1, 1, 1)
    assert {each.name for each in plain.class_mix if each.data > 0.2} == {"1", "5", "8"}
    assert plain.estimated_accuracy is None  # that reference has no labels


def test_the_images_that_moved_most_are_the_changed_ones(model, pool, darkened):
    images = pool[0][:200].copy()
    images[:40] = 255 - images[:40]
    result = dfonnx.drift(model, images, reference=darkened.profile)
    assert result.drifted
    assert all(each.index < 40 for each in result.moved_inputs[:30])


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
    Path("cut.profile").write_bytes(Path(darkened.profile).read_bytes()[:5000])
    with pytest.raises(dfonnx.DataError, match="damaged"):
        dfonnx.drift(model, pool[0], reference="cut.profile")


def test_a_further_input_costs_two_passes(model, pool, darkened):
    few, many = (np.tile(dark(pool[0]), (times, 1, 1, 1)) for times in (1, 2))
    small, large = (dfonnx.select(model, each, reference=darkened.profile).forward_passes for each in (few, many))
    assert large - small == 2 * 500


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
    as_reference = dfonnx.drift(model, dark(pool[0][:50]), reference="pool.npy", reference_labels="filled.csv")
    assert estimate.low - 0.05 < as_reference.reference.accuracy < estimate.high + 0.05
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
    with pytest.raises(dfonnx.DataError, match="cannot pass on an estimate alone"):
        dfonnx.gate(quantized, dark(pool[0]), reference=known, min_estimated_accuracy=0.2)


@pytest.mark.parametrize(
    "change",
    [np.zeros_like, lambda images: np.rot90(images, 1, (1, 2)), lambda images: gaussian_filter(images, (0, 6, 6, 0))],
    ids=["blank", "turned", "smeared"],
)
def test_a_change_that_realigning_cannot_mend_passes_no_gate(model, pool, darkened, change):
    images, labels = change(pool[0][:100]).copy(), pool[1][:100]
    assert wrong(model, images, labels).mean() > 0.7
    try:
        assert not dfonnx.gate(model, images, reference=darkened.profile, min_estimated_accuracy=0.001).passed
    except dfonnx.DataError as refusal:
        assert "cannot pass on an estimate alone" in str(refusal)


def test_labels_that_refute_the_estimate_decide(model, pool, darkened):
    labels = np.where(np.arange(500) % 3, pool[1], 0)
    result = dfonnx.gate(model, (pool[0], labels), reference=darkened.profile, min_estimated_accuracy=0.8)
    assert (result.passed, result.checks[0].value) == (False, pytest.approx(1 - wrong(model, pool[0], labels).mean()))


def test_a_lopsided_reference_does_not_bend_the_estimate(model, known, pool):
    kept = (known[1] < 5) | ((np.arange(500) % 8 == 0) & (known[1] != 6))
    estimate = dfonnx.drift(model, pool[0], reference=(known[0][kept], known[1][kept])).estimated_accuracy
    assert estimate.value == pytest.approx(1 - wrong(model, *pool).mean(), abs=0.05)


def test_swapped_classes_are_not_estimated_as_right(model, known, pool):
    net = graphs.Net.extending(model)
    swapped = net.model(net.op("Gather", net.end, np.array([0, 8, 2, 3, 4, 5, 6, 7, 1, 9]), axis=1))
    assert dfonnx.drift(swapped, pool[0][np.isin(pool[1], (1, 8))], reference=known).estimated_accuracy.value < 0.15


@pytest.mark.parametrize("task", broken.SUBJECTS)
@pytest.mark.slow
def test_drift_is_seen_for_every_task(task, tmp_path):
    subject = broken.SUBJECTS[task]
    model, images = subject.build(None), subject.data(tmp_path)["data"]
    if isinstance(images, Path):
        images = np.array([np.asarray(Image.open(file)) for file in sorted(images.rglob("*.png"))])
    images = images[0] if isinstance(images, tuple) else images
    same, changed = (dfonnx.drift(model, each, reference=images, **subject.options) for each in (images, dark(images)))
    assert (same.drifted, changed.drifted) == (False, True)
