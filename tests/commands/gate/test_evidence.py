"""A pass, and a model that is written, need enough images."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, binomtest, multinomial

import dfonnx
from dfonnx.measures import intervals
from dfonnx.measures.intervals import drop_of, share_of
from dfonnx.measures.sufficiency import bar_for, shortfall
from tests import graphs, reference
from tests.variations import halved, in_folders, then

SIZES = (20, 100, 1000)


def passes(estimate, limit, at_least):
    value, count = estimate.rate.value, estimate.rate.count
    holds = value >= limit if at_least else value <= limit
    return holds and not shortfall(estimate.interval_at, count, bar_for(limit, at_least), at_least)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("limit", [0.7, 0.8, 0.9, 0.95, 0.99])
def test_a_model_with_twice_the_allowed_error_rarely_passes(size, limit):
    """The exact chance: every count of right answers goes through the rule."""
    images = np.arange(size)
    counts = [
        right for right in range(int(limit * size), size + 1) if passes(share_of(images < right, images), limit, True)
    ]
    assert binom.pmf(counts, size, 2 * limit - 1).sum() < 0.03
    assert counts or size < 4 / (1 - limit)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("limit", [0.01, 0.02, 0.05, 0.1])
@pytest.mark.parametrize("gained", [0, 0.01, 0.05])
def test_a_model_that_drops_twice_the_allowed_amount_rarely_passes(size, limit, gained):
    lost, images = 2 * limit + gained, np.arange(size)
    draws = multinomial.rvs(size, [lost, gained, 1 - lost - gained], 20_000, random_state=0)
    outcomes, counts = np.unique(draws[draws[:, 0] - draws[:, 1] <= limit * size + 1e-9], axis=0, return_counts=True)
    verdicts = [
        passes(drop_of(images >= up, (images < up) | (images >= up + down), images), limit, False)
        for down, up, _ in outcomes
    ]
    assert counts[verdicts].sum() / len(draws) < 0.03


@pytest.mark.parametrize(("right", "size"), [(0, 20), (19, 20), (96, 100), (100, 100)])
def test_the_exact_interval_is_scipys(right, size):
    assert intervals.exact(right / size, size) == pytest.approx(tuple(binomtest(right, size).proportion_ci()))


@pytest.fixture
def easy(model, fashion):
    rows = reference.run(model, fashion[0]).argmax(axis=1) == fashion[1]
    return fashion[0][rows], fashion[1][rows]


def test_five_images_settle_nothing_and_the_number_that_it_asks_for_does(model, easy):
    with pytest.raises(dfonnx.DataError, match="too little evidence") as refusal:
        dfonnx.gate(model, easy, limit=5, min_accuracy=0.95)
    needed = int(re.search(r"About (\d+) distinct", str(refusal.value))[1])
    assert 0.9**needed < 0.025 < 0.9 ** (needed - 2)
    assert dfonnx.gate(model, easy, limit=needed, min_accuracy=0.95).passed
    with pytest.raises(dfonnx.DataError, match="About 20 distinct"):
        dfonnx.gate(model, easy, limit=19, min_accuracy=0.5)


def test_copies_of_an_image_are_no_evidence(model, easy):
    with pytest.raises(dfonnx.DataError, match="on 5 distinct images"):
        dfonnx.gate(model, (easy[0][:5].repeat(100, axis=0), easy[1][:5].repeat(100)), min_accuracy=0.9)


def test_a_limit_that_allows_no_loss_goes_by_the_count(model, easy):
    assert dfonnx.gate(model, easy, limit=10, min_recall=1).passed


def test_a_value_beyond_its_limit_fails_on_any_number_of_images(model, easy):
    assert not dfonnx.gate(then(model, "Neg"), easy, limit=5, min_accuracy=0.5, min_coverage={"nac": 0.01}).passed


def test_a_float16_copy_passes_on_ten_images_and_an_int8_one_cannot(model, easy):
    assert dfonnx.gate(halved(model), easy, limit=10, baseline=model, max_accuracy_drop=0.01, min_agreement=0.99).passed
    coarse = graphs.quantized(model, "int8.onnx", easy[0][:200], factor=4)
    with pytest.raises(dfonnx.DataError, match="too little evidence"):
        dfonnx.gate(coarse, easy, limit=10, baseline=model, max_accuracy_drop=0.15)


def test_a_gates_limit_spreads_over_the_data(model, fashion):
    half_dead = then(model, "Add", np.float32([0] * 5 + [-99] * 5))
    result = dfonnx.gate(half_dead, in_folders(*fashion), limit=300, min_accuracy=0.8)
    assert (result.passed, result.data.count, result.clean_accuracy < 0.55) == (False, 300, True)


@pytest.mark.parametrize("option", ["max_accuracy_drop", "max_class_accuracy_drop", "max_flip_rate"])
def test_an_upper_limit_of_one_is_not_read_as_a_percentage(model, data, option):
    with pytest.raises(dfonnx.SettingsError, match=r"1 is 100%. For 1%, give 0.01"):
        dfonnx.gate(model, data, baseline=model, **{option: 1})


def test_repair_is_not_judged_on_five_images(model, data):
    pytest.importorskip("torch")
    with pytest.raises(dfonnx.DataError, match=r"judged on 5 distinct images.*About 190 .* 2,533 in all"):
        dfonnx.repair(model, data, limit=66, to="out.onnx")
    assert not Path("out.onnx").exists()


def test_requantize_holds_out_at_least_twenty(model, data):
    damaged = graphs.quantized(model, "int8.onnx", data[0], factor=255)
    with pytest.raises(dfonnx.DataError, match="at least 40 images"):
        dfonnx.requantize(model, damaged, data, limit=30, to="out.onnx")
    with pytest.raises(dfonnx.DataError, match="judged on 5 distinct images"):
        dfonnx.requantize(model, damaged, data[0][:5].repeat(20, axis=0), to="out.onnx")
    assert not Path("out.onnx").exists()


@pytest.mark.slow
def test_an_estimate_passes_no_mirrored_camera_until_an_audit_is_labelled(model, fashion, run):
    np.savez("known.npz", images=fashion[0][:500], labels=fashion[1][:500])
    np.save("pool.npy", fashion[0][500:, :, ::-1])
    words = ["gate", model, "pool.npy", "--reference", "known.npz", "--min-estimated-accuracy", 0.5]
    done = run(*words)
    assert (done.returncode, "cannot pass on an estimate alone" in done.stderr) == (2, True)
    assert run(*shlex.split(done.stderr.splitlines()[-1])[1:], "--out", "audit").returncode == 0
    header, *rows = Path("audit/selected.csv").read_text().splitlines()
    filled = [f"{row}{fashion[1][500 + int(row.split(',')[1])]}" for row in rows]
    Path("audit/selected.csv").write_text("\n".join([header, *filled]))
    audited = run(*words, "--labels", "audit/selected.csv")
    assert (audited.returncode, "from 50 labels" in audited.stdout) == (0, True)
