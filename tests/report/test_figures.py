"""What the charts and pictures say, against the run's numbers and plain ONNX Runtime."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import dfonnx
from dfonnx.data.images.pictures import heat_map
from dfonnx.report.glossary import Explainer
from dfonnx.report.html import page
from dfonnx.report.view import view
from tests import graphs


def figure(result, title):
    return next(each for each in view(result)["figures"] if each["title"].startswith(title))


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)), int)


@pytest.mark.parametrize("rank", ["fvs", "relative", "impact"])
def test_a_scan_goes_by_one_score_and_pictures_every_layer(model, data, rank):
    result = dfonnx.scan(model, data, limit=30, rank=rank, impact=4, out="run")
    heat, top = figure(result, "Where the model"), result.maps[0]
    cells = {(row["layer_index"], cell["channel"]): cell for row in heat["rows"] for cell in row["cells"]}
    assert (heat["measure"], cells[top.layer_index, top.channel]["strength"]) == (rank, 1)
    assert f"By {rank}, the most vulnerable map is layer {top.layer_index}, channel {top.channel}" in repr(result)
    assert all(cells[m.layer_index, m.channel]["value"] == getattr(m, rank) for m in result.maps if not m.dead)
    for layer in range(3):
        worst = [each.channel for each in result.maps if each.layer_index == layer][:3]
        assert [each.channel for each in result.examples if each.layer_index == layer][:3] == worst


def test_a_grid_is_coloured_by_what_it_shows_and_gives_no_rate_for_a_few(model, data):
    result = dfonnx.scan(model, data, limit=40, operators=["shear"])
    for title, strength in (("Flip rate", lambda value: value), ("Accuracy", lambda value: 1 - value)):
        cells = [cell for cell in figure(result, title)["rows"][0]["cells"] if cell["count"]]
        assert [cell["strength"] for cell in cells] == [strength(cell["value"]) for cell in cells] != []
    drawn = page(view(result))
    assert 'class="cell thin"' in drawn and 'class="cell" style' not in drawn


def test_a_failure_is_counted_under_its_own_cause_and_strength(model, data):
    result = dfonnx.fuzz(model, data, limit=60, operators=["rotate", "blur"], ranges={"rotate": (-20, 20)})
    rows = {row["label"]: [cell["value"] for cell in row["cells"]] for row in figure(result, "How much change")["rows"]}
    angles = [abs(each.mutation["rotate"]) for each in result.failures if each.operators[0] == "rotate"]
    assert rows["rotate"] == np.histogram(np.subtract(angles, 1e-4), 5, (0, 20))[0].tolist()
    assert sum(map(sum, rows.values())) == len(result.failures) > 5


def test_compare_shows_the_damaged_map_as_each_model_makes_it(model, data):
    worse = graphs.with_weight(model, "Conv", 1, lambda weights: weights[5].fill(0))
    result = dfonnx.compare(model, worse, data, limit=20, out="run")
    example, tap = result.examples[0], dfonnx.inspect(model).layers[1].tap
    assert (example.layer_index, example.channel) == (result.origin.layer_index, result.origin.channel) == (1, 5)
    maps = []
    for proto in (onnx.load(model), worse):
        proto.graph.output.add(name=tap)
        session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
        image = np.float32(data[0][int(example.id)]).transpose(2, 0, 1)[None] / 255
        maps.append(session.run([tap], {session.get_inputs()[0].name: image})[0][0, 5])
    low, span = np.min(maps), np.ptp(maps)
    for file, plane in zip(example.pictures[1:], [maps[0] - low, maps[1] - low, abs(maps[0] - maps[1])], strict=True):
        np.testing.assert_allclose(pixels(result.attachments[file]), pixels(heat_map(plane / span)), atol=1)
    assert dfonnx.compare(model, model, data, limit=4, out="same").examples == []


def test_every_pick_has_a_card_and_a_picture(model, data):
    shown = view(result := dfonnx.select(model, data, budget=150, method="gini", out="run"))
    assert len(shown["figures"][0]["cards"]) == 150 and {each.picture for each in result.selected} <= set(
        shown["images"]
    )


def test_a_term_is_explained_once_and_never_for_a_users_name():
    explainer = Explainer()

    def explained(text, *cells):
        return [term["name"] for term in explainer.first_used_in([text], cells)]

    assert explained("Tested runs/mutant.onnx with --baseline.", "nac layer", "tknc") == ["tknc"]
    assert explained("3 queries broke 2 seed images.") == ["query", "seed image"]
    assert explained("One query, at 12 dB.") == ["SQNR"]
