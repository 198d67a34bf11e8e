import numpy as np
import pytest
from scipy import ndimage

import dfonnx
from dfonnx.commands.scan.aligned import Aligner
from dfonnx.graph.model import load_model
from dfonnx.mutations.space import Space
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.describing import describe
from tests import graphs, reference, tiny_transformers
from tests.tiny_transformers import Form

SHAPE = (16, 24, 1)
PIXELS = graphs.images(24, SHAPE)


def aligner_of(model, **options):
    subject = describe(load_model(model), ModelSettings(**options))
    return Aligner.of(subject, subject.layers, Space("paper", ["basic"])), subject.layers


def by_hand(clean, mutated, rows, first, step, size=SHAPE[:2]):
    """For maps [input, channel, row, column] whose top left cell lies at the pixel `first`, as (x, y)."""
    height, width = clean.shape[2:]
    places = first + step * np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    centre, squares = (np.array(size[::-1]) - 1) / 2, []
    for old, new, (across, down, rotate, shear, scale) in zip(clean, mutated, rows[:, :5], strict=True):
        cos, sin = np.cos(np.radians(rotate)), np.sin(np.radians(rotate))
        forward = scale * np.array([[cos, sin], [-sin, cos]]) @ [[1, np.tan(np.radians(shear))], [0, 1]]
        sources = (places - centre - [across * size[1], down * size[0]]) @ np.linalg.inv(forward).T + centre
        x, y = np.moveaxis((sources - first) / step, -1, 0)
        in_view = (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)
        moved = np.stack([ndimage.map_coordinates(each, [y, x], order=1, mode="nearest") for each in old])
        squares.append(np.square(moved - new)[:, in_view])
    return squares


@pytest.mark.parametrize("bounds", ["paper", "mild"])
def test_the_score_equals_scipy_moving_the_maps(bounds):
    net = graphs.Net(("N", 1, *SHAPE[:2]))
    x = net.op("Relu", net.conv("x", 1, 4, pads=[0, 0, 1, 1], strides=[2, 2]))
    x = net.op("Relu", net.conv(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 4, 6))
    model = net.model(net.head(x, 6))
    result = dfonnx.scan(model, PIXELS, rank="aligned", mutants=2, bounds=bounds, batch_size=5)
    space, sources = Space(bounds, ["basic"]), np.concatenate([PIXELS] * 2)
    drawn = space.random(np.tile(np.arange(24), 2), np.repeat([0, 1], 24))
    clean, mutated = (reference.run(model, each, reference.relus(model)) for each in (sources, drawn.render(sources)))
    expected = [
        np.mean([each.mean(axis=1) for each in by_hand(old, new, drawn.rows, first, step)], axis=0)
        / (old.var((0, 2, 3)) + 1e-12)
        for old, new, first, step in zip(clean, mutated, (1, 2), (2, 4), strict=True)
    ]
    np.testing.assert_allclose(reference.scores(result, "aligned"), np.concatenate(expected), rtol=1e-3)
    assert [each.aligned for each in result.maps] == sorted(reference.scores(result, "aligned"), reverse=True)


@pytest.mark.parametrize("form", ["plain", "channels last", "letterbox", "mirrored inside"])
def test_a_convolution_that_follows_a_shift_scores_near_zero(form):
    net = graphs.Net(("N", 32, 32, 1) if form == "channels last" else ("N", 1, 32, 32))
    x = net.op("Transpose", "x", perm=[0, 3, 1, 2]) if form == "channels last" else "x"
    x = net.op("Slice", x, [-1], [-99], [3], [-1]) if form == "mirrored inside" else x
    x = net.conv(x, 1, 4)
    x = net.op("Transpose", x, perm=[0, 2, 3, 1]) if form == "channels last" else x
    pixels = np.zeros((12, 24 if form == "letterbox" else 32, 32, 1), np.uint8)
    pixels[:, 7:-7, 7:-7] = graphs.images(12, pixels[0, 7:-7, 7:-7].shape)
    model = net.model(net.op("Gemm", net.op("Flatten", x), net.random(4096, 5)))
    result = dfonnx.scan(model, pixels, aligned=True, operators="shift", fit="letterbox")
    assert reference.scores(result, "aligned").max() < 1e-3 < 0.3 < reference.scores(result, "relative").min()


def test_a_mirrored_mutant_is_compared_with_the_mirrored_map():
    aligner, layers = aligner_of(graphs.classifier())
    positions, weights = aligner.sources(layers[0], Space("paper", ["basic"]).unchanged(1).mirrored())
    assert np.array_equal((positions * weights).sum(axis=2).reshape(8, 8), np.arange(64).reshape(8, 8)[:, ::-1])


def mean_of(net, x, size, channels=1, kind="Conv", **attributes):
    return net.op(kind, x, np.full((1, channels, size, size), 1 / (channels * size**2)), **attributes)


def halves(net, x):
    return [net.op("Slice", x, [row, column], [99, 99], [2, 3], [2, 2]) for row in (0, 1) for column in (0, 1)]


SMOOTH = {
    "same upper": lambda net: mean_of(net, "x", 3, strides=[2, 2], auto_pad="SAME_UPPER"),
    "same lower": lambda net: mean_of(net, "x", 3, strides=[2, 2], auto_pad="SAME_LOWER"),
    "dilated": lambda net: mean_of(net, "x", 3, dilations=[2, 1], strides=[1, 3], pads=[1, 0, 0, 2]),
    "padded": lambda net: mean_of(net, net.op("Pad", "x", [0, 0, 3, -1, 0, 0, 0, 2]), 2),
    "pooled": lambda net: net.op("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "transposed": lambda net: net.op(
        "ConvTranspose", "x", np.outer(*[[0.25, 0.75, 0.75, 0.25]] * 2)[None, None], strides=[2, 2], pads=[1, 2, 1, 0]
    ),
    "sliced to depth": lambda net: mean_of(net, net.op("Concat", *halves(net, "x"), axis=1), 1, 4),
    "to depth": lambda net: mean_of(net, net.op("SpaceToDepth", "x", blocksize=2), 1, 4),
    **{
        mode: lambda net, mode=mode: net.op(
            "Resize", "x", "", [1.0, 1, 2, 1.5], mode="linear", coordinate_transformation_mode=mode
        )
        for mode in ("half_pixel", "asymmetric", "align_corners")
    },
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_cell_lies_where_a_mean_of_pixel_coordinates_says(name):
    net = graphs.Net(("N", 1, *SHAPE[:2]))
    tap = mean_of(net, SMOOTH[name](net), 1)
    model = net.model(net.head(tap, 1))
    aligner, layers = aligner_of(model)
    cells, ramps = aligner.cells[layers[-1].index], np.stack(np.meshgrid(np.arange(24), np.arange(16)))[..., None]
    (seen,) = reference.run(model, 255 * ramps, [tap])
    for cell in (4, 5):  # away from the padding
        assert seen[:, 0, cell, cell] == pytest.approx(np.add(cells.first, cell * np.array(cells.step)), abs=1e-3)


@pytest.mark.parametrize(
    "form",
    [
        Form("pieces", opset=14, learned=2),
        Form(attention="einsum"),
        Form("fused", "Attention"),
        Form(attention="folded", sequence_first=True, learned=0, windows=2),
    ],
)
def test_patch_tokens_move_and_learned_ones_stay(form):
    aligner, layers = aligner_of(tiny_transformers.classifier(form))
    assert [layer.kind for layer in layers] == ["conv", *["block"] * 4, *["head"] * 2]
    for layer in layers[1:]:
        cells, width = aligner.cells[layer.index], tiny_transformers.HEAD_WIDTH if layer.kind == "head" else 1
        assert (cells.first, cells.step) == ((1.5, 1.5), (4, 4))
        assert np.array_equal(cells.grid, np.arange(cells.count)[form.learned * width :].reshape(3, 4, width))


def test_a_class_token_is_compared_in_place():
    model, pixels = tiny_transformers.classifier(), tiny_transformers.images()
    result, drawn = dfonnx.scan(model, pixels, aligned=True, layers="1"), Space("paper", ["basic"]).random(np.arange(6))
    old, new = (
        reference.run(model, each, ["stream0"])[0].transpose(0, 2, 1) for each in (pixels, drawn.render(pixels))
    )
    patches = by_hand(*(each[..., 1:].reshape(6, -1, 3, 4) for each in (old, new)), drawn.rows, 1.5, 4, (12, 16))
    means = [np.hstack(parts).mean(axis=1) for parts in zip(patches, np.square(old - new)[..., :1], strict=True)]
    np.testing.assert_allclose(reference.scores(result, "aligned"), np.mean(means, 0) / old.var((0, 2)), rtol=1e-3)


def test_one_position_scores_as_relative_and_a_map_with_no_grid_has_no_score():
    net = graphs.Net(("N", 1, *SHAPE[:2]))
    x = net.conv("x", 1, 4)
    gate = net.op("Sigmoid", net.op("Conv", net.op("GlobalAveragePool", x), net.random(4, 4, 1, 1)))
    x = net.conv(net.op("Mul", x, gate), 4, 4)
    scrambled = net.conv(net.op("Reshape", x, [0, 4, 24, 16]), 4, 4)
    result = dfonnx.scan(net.model(net.head(scrambled, 4)), PIXELS, rank="aligned", out="run")
    aligned, relative = (reference.scores(result, name).reshape(4, 4) for name in ("aligned", "relative"))
    assert aligned[1].tolist() == pytest.approx(relative[1], rel=1e-4)
    assert (aligned[[0, 2]] < relative[[0, 2]]).all()
    assert [(each.layer_index, each.aligned) for each in result.maps[-4:]] == [(3, None)] * 4
    assert "over the image: 3." in " ".join(result.warnings)


def test_a_summary_joined_to_a_map_does_not_move_it():
    net = graphs.Net()
    summary = net.op("Resize", net.op("GlobalAveragePool", "x"), "", [1.0, 1, 8, 8])
    aligner, _ = aligner_of(net.model(net.head(net.conv(net.op("Concat", summary, "x", axis=1), 2, 4), 4)))
    assert (aligner.cells[0].first, aligner.cells[0].step) == ((0, 0), (1, 1))


class Flip:
    name = "flip"

    def apply(self, image, severity, rng):
        return image[:, ::-1]


@pytest.mark.parametrize("operator", [Flip(), "elastic"])
def test_mutants_whose_geometry_is_unknown_are_left_out(operator):
    model, pixels = graphs.classifier(), graphs.images(24)
    alone = dfonnx.scan(model, pixels, rank="aligned", operators=[operator], out="run")
    assert {each.aligned for each in alone.maps} == {None}
    assert "does not know where their pixels move" in " ".join(alone.warnings)
    drawn = Space("paper", ["contrast", operator]).random(np.arange(24))
    known = [drawn.operators(row) == ["contrast"] for row in range(24)]
    old, new = (reference.run(model, each, reference.relus(model))[0] for each in (pixels, drawn.render(pixels)))
    mixed = dfonnx.scan(model, pixels, aligned=True, operators=["contrast", operator], layers="0")
    expected = np.square(old - new)[known].mean((0, 2, 3)) / (old.var((0, 2, 3)) + 1e-12)
    np.testing.assert_allclose(reference.scores(mixed, "aligned"), expected, rtol=1e-3)


def test_it_is_measured_only_when_asked_for_and_never_through_preprocess():
    model, pixels = graphs.classifier(), graphs.images()
    assert {each.aligned for each in dfonnx.scan(model, pixels).maps} == {None}
    with pytest.raises(dfonnx.SettingsError, match="cannot see into preprocess"):
        dfonnx.scan(model, pixels, aligned=True, preprocess=lambda images: images.transpose(0, 3, 1, 2) / 255)
