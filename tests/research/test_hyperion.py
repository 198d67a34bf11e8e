"""The grid of failures by condition. test_fuzz.py checks what all black-box strategies promise."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dfonnx
from dfonnx.research.hyperion import Hyperion
from tests import graphs, reference

GREY = np.full((120, 8, 8, 1), 100, np.uint8)


def dazzled(above):
    """It answers 1 once the mean grey level is above this."""
    net = graphs.Net()
    mean = net.op("Flatten", net.op("GlobalAveragePool", "x"))
    return net.model(net.op("Gemm", mean, [[0.0, 255.0]], [above, 0.0]))


@pytest.mark.parametrize("conditions", [("rotate", "brightness"), ("lightness", "shift_x")])
def test_an_occupant_is_the_worst_of_all_that_fell_into_its_cell(monkeypatch, conditions):
    model, pixels, log, learn = graphs.classifier(), graphs.images(40), [], Hyperion.learn

    def logging(self, seeds, points, reply):
        mutants = self.state.space.mutants(points, seeds)
        log.extend(zip(seeds, mutants.render(pixels[seeds]), map(mutants.parameters, range(len(seeds))), strict=True))
        learn(self, seeds, points, reply)

    monkeypatch.setattr(Hyperion, "learn", logging)
    result = dfonnx.fuzz(model, pixels, strategy="hyperion", conditions=conditions, queries=200, shrink=False)
    seeds, images, mutations = zip(*log, strict=True)
    scores, rows = reference.run(model, np.stack(images)), np.arange(len(log))
    answers = reference.run(model, pixels).argmax(axis=1)[list(seeds)]
    margins = scores[rows, answers] - np.where(np.eye(5)[answers], -np.inf, scores).max(axis=1)
    found, cells = result.failure_map, {}
    for row, mutation in enumerate(mutations):
        values = mutation | {"lightness": images[row].mean()}
        place = tuple(sum(values[each.name] >= edge for edge in each.edges[1:-1]) for each in found.conditions)
        cells.setdefault(place, []).append(row)
    filled = {(cell.row, cell.column): cell for cell in found.cells if cell.worst}
    assert (filled.keys(), len(log)) == (cells.keys(), result.queries)
    for place, members in cells.items():
        worst = filled[place].worst
        assert (filled[place].queries, worst.margin) == (len(members), pytest.approx(margins[members].min(), abs=1e-4))
        assert (worst.index, worst.mutation) in [(seeds[row], mutations[row]) for row in members]
        assert not worst.failing or worst.mutation in [failure.mutation for failure in result.failures]
    farthest = [max(abs(a - c) + abs(b - d) for c, d in cells) for a, b in cells]
    assert found.sparseness == pytest.approx(np.mean(farthest))


def test_a_planted_region_appears_in_its_cells_at_its_true_rate(run):
    options = {"operators": "rotate,brightness", "ranges": {"brightness": (0.5, 1.5)}, "shrink": False}
    result = dfonnx.fuzz(dazzled(135.5), GREY, strategy="hyperion", queries=600, out="run", **options)
    cells = result.failure_map.cells
    assert [each.name for each in result.failure_map.conditions] == ["rotate", "brightness"]
    assert {cell.column for cell in cells if cell.worst and cell.worst.failing} == {8, 9}
    assert {(cell.column == 9, cell.failure_rate) for cell in cells if cell.samples and cell.column != 8} == {
        (True, 1),
        (False, 0),
    }
    # Factors are drawn evenly in their logarithm, and those of this column, 1.3 to 1.4, fail from 1.355 on.
    failed, drawn = np.sum([(cell.failed_samples, cell.samples) for cell in cells if cell.column == 8], axis=0)
    assert failed / drawn == pytest.approx(np.log(1.4 / 1.355) / np.log(1.4 / 1.3), abs=0.15)
    assert sum(cell.samples for cell in cells) == result.queries
    for worst in (cell.worst for cell in cells if cell.worst):
        assert np.mean(Image.open(f"run/{worst.picture}")) == pytest.approx(135.5 - worst.margin, abs=0.01)
    page = Path("run/report.html").read_text()
    assert "Failure rate, by rotate (rows) and brightness (columns)" in page
    assert (run("report", "run").returncode, Path("run/report.html").read_text()) == (0, page)


def test_a_resumed_grid_equals_an_unbroken_one():
    def stop(step, done, total):
        if step == "Fuzzing" and done > 60:
            raise KeyboardInterrupt

    given = {"model": dazzled(110.5), "data": GREY[:40], "strategy": "hyperion", "bounds": "paper", "shrink": False}
    with pytest.raises(dfonnx.Interrupted):
        dfonnx.fuzz(**given, out="run", progress=stop)
    with pytest.raises(dfonnx.SettingsError, match="--conditions"):
        dfonnx.fuzz(**given, out="run", resume=True, conditions="blur,lightness")
    resumed = dfonnx.fuzz(**given, out="run", resume=True, threads=1, batch_size=3)
    assert (resumed.failure_map, resumed.settings["conditions"]) == (
        dfonnx.fuzz(**given).failure_map,
        ["lightness", "variation"],
    )


@pytest.mark.parametrize(("conditions", "words"), [("rotat,blur", "rotate"), ("fog,blur", "in use"), ("blur", "two")])
def test_wrong_conditions_are_refused(conditions, words):
    with pytest.raises(dfonnx.SettingsError, match=words):
        dfonnx.fuzz(dazzled(110.5), GREY[:2], strategy="hyperion", conditions=conditions)
