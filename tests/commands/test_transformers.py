"""The commands on a transformer's blocks and heads."""

import io
import itertools

import numpy as np
import onnx
import pytest
from PIL import Image

import dfonnx
from dfonnx.commands.scan import vulnerability
from dfonnx.mutations.space import Space
from tests import graphs, reference
from tests import tiny_transformers as tiny
from tests.tiny_transformers import Form

pytestmark = pytest.mark.slow

PIXELS = tiny.images(24)
PIECES, FUSED = Form("pieces", opset=14), Form("fused", "Attention")
DETR = Form(attention="folded", post_norm=True, sequence_first=True, learned=0)


@pytest.mark.parametrize("form", [PIECES, FUSED, DETR])
def test_a_scan_gives_numpys_scores_and_draws_on_the_patch_grid(form, monkeypatch):
    monkeypatch.setattr(vulnerability, "BLOCKED_FROM", 0 if form is PIECES else 1 << 40)
    result = dfonnx.scan(tiny.classifier(form), PIXELS, operators=["basic"], layers="1-6", out="run")
    mutants = Space("paper", ["basic"]).random(np.arange(len(PIXELS))).render(PIXELS)
    clean, moved = (itertools.chain(*tiny.states(form, each)) for each in (PIXELS, mutants))
    wanted = [reference.statistics(*pair)[:, 2].mean(axis=0) for pair in zip(clean, moved, strict=True)]
    np.testing.assert_allclose(reference.scores(result), np.concatenate(wanted), rtol=1e-3)
    drawn = [result.attachments[name] for example in result.examples for name in example.pictures[2:]]
    assert {Image.open(io.BytesIO(png)).size for png in drawn} == {(4, 3)}


@pytest.mark.parametrize(("form", "layer"), [(FUSED, 4), (FUSED, 6), (DETR, 4), (DETR, 6)])
def test_restoring_a_map_changes_the_answer_as_in_the_plainest_form(form, layer):
    plain = Form(post_norm=form.post_norm, learned=form.learned)
    options = {"layers": [layer], "impact": 3, "bounds": "paper"}
    wanted, got = (
        [m.impact for m in dfonnx.scan(tiny.classifier(f), PIXELS, **options).maps[:3]] for f in (plain, form)
    )
    assert np.abs(wanted).max() > 1e-3
    np.testing.assert_allclose(got, wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("forms", "product", "layer"),
    [
        ((PIECES, FUSED), "key0", 5),
        ((DETR, DETR), "out0", 1),
        ((FUSED, PIECES), "up0", 2),
        ((DETR, DETR), "value1", 6),
        ((PIECES, FUSED), "down1", 4),
    ],
)
def test_compare_names_the_damaged_sublayer(forms, product, layer):
    damaged = tiny.classifier(forms[1], tiny.noisy(product, 0.2))
    result = dfonnx.compare(tiny.classifier(forms[0]), damaged, PIXELS[:6])
    assert (result.origin.kind, result.origin.layer_index) == ("layer", layer)
    assert [(each.layer_index, each.name) for each in result.layers] == [*enumerate(e.candidate for e in result.layers)]


def test_two_forms_of_one_model_have_no_origin():
    result = dfonnx.compare(tiny.classifier(PIECES), tiny.classifier(FUSED), PIXELS[:6])
    assert result.origin is None and min(each.worst_db for each in result.layers) > 90


def test_named_tensors_are_compared_too():
    models = tiny.classifier(), tiny.classifier(changed=tiny.noisy("up1", 0.1))
    origin = dfonnx.compare(*models, PIXELS[:6], tap_tensor="up*").origin
    assert (origin.node, origin.layer_index) == ("up1", 2)


def test_a_baseline_without_the_named_tensor_says_so_or_gets_its_own():
    models = tiny.classifier(FUSED), tiny.classifier()
    result = dfonnx.compare(*models, PIXELS[:6], tap_tensor="query0")
    assert len(result.layers) == 7 and any("baseline" in each and "'query0'" in each for each in result.warnings)
    result = dfonnx.compare(*models, PIXELS[:6], tap_tensor="out0", baseline_options={"tap_tensor": "out?"})
    assert [each.candidate for each in result.layers if each.name == "out0"] == ["out0"]


def test_a_bad_quantizer_is_placed_in_its_block_and_mended():
    model = tiny.classifier(DETR)
    proto = onnx.load(graphs.quantized(model, "int8.onnx", PIXELS))
    step = next(each for each in proto.graph.initializer if each.name == "down0_scale")
    step.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(step) * np.float32(400), step.name))
    origin = dfonnx.compare(model, proto, PIXELS, min_agreement=1).origin
    assert (origin.kind, origin.layer_index) == ("quantizer", 2)
    mended = dfonnx.requantize(model, proto, graphs.images(80, PIXELS.shape[1:]), to="mended.onnx")
    assert mended.helped and mended.after.sqnr_db > mended.before.sqnr_db + 6


def test_coverage_and_an_attack_use_blocks_and_heads():
    model = tiny.classifier(DETR)
    assert dfonnx.coverage(model, PIXELS).units == 5 * tiny.WIDTH + 2 * tiny.HEADS
    result = dfonnx.attack(model, PIXELS, maps=["3:1", "6:2"], method="square", steps=30, seeds=4)
    assert [each.distance > each.noise_distance for each in result.maps] == [True, True]
