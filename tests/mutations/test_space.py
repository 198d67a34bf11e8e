import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dfonnx
from dfonnx.mutations.space import Space
from dfonnx.options.operators import OPERATORS

INDICES = np.arange(2000)


def column(mutants, name):
    return mutants.rows[:, mutants.layout.names.index(name)]


@given(
    st.sampled_from(["paper", "mild"]),
    st.sets(st.sampled_from(list(OPERATORS)), min_size=1),
    st.integers(0, 2**40),
    st.floats(0, 3),
)
def test_no_way_of_choosing_leaves_the_bounds(bounds, operators, seed, step):
    space, indices = Space(bounds, sorted(operators), seed=seed), INDICES[:20]
    points = space.draw(indices)
    for each in (points, space.to_corners(points), space.nudge(points, indices, indices, step), points * step):
        for mutants in (space.mutants(each, indices), space.rounded(space.mutants(each, indices))):
            for name, operator in OPERATORS.items():
                low, high = getattr(operator, bounds) if name in operators else (operator.identity,) * 2
                assert all(
                    low <= column(mutants, p).min() and column(mutants, p).max() <= high for p in operator.parameters
                )


def test_paper_bounds_draw_one_operator_of_a_least_strength():
    mutants = Space("paper", ["basic"]).random(INDICES)
    assert {len(mutants.operators(row)) for row in INDICES} == {1}
    for name, (least, most) in {"shift_x": (0.05, 0.15), "rotate": (5, 25), "shear": (15, 30), "blur": (1, 1)}.items():
        values = column(mutants, name)[column(mutants, name) != 0]
        assert len(values) == pytest.approx(len(INDICES) / 7, rel=0.2)
        assert (np.abs(values).min(), np.abs(values).max()) == pytest.approx((least, most), rel=0.03)
        assert (values.min() < 0) == (name != "blur")


def test_mild_bounds_draw_all_operators_together():
    mutants = Space("mild", ["basic"]).random(INDICES)
    assert {len(mutants.operators(row)) for row in INDICES} == {7}
    assert np.quantile(np.log(column(mutants, "contrast")), [0, 0.25, 1]) == pytest.approx(
        [-0.15, -0.075, 0.15], abs=0.01
    )


def test_a_draw_depends_only_on_its_seed_input_and_number():
    rows = Space("mild", ["all"]).random(INDICES, 3).rows
    assert np.array_equal(Space("mild", ["all"]).random(INDICES[[77, 5]], 3).rows, rows[[77, 5]])
    assert (Space("mild", ["all"]).random(INDICES, 4).rows != rows).any(axis=1).all()
    assert (Space("mild", ["all"], seed=1).random(INDICES, 3).rows != rows).any(axis=1).all()


def test_own_ranges_apply_and_are_checked():
    values = column(Space("mild", ["basic"], {"rotate": (-1, 10)}).random(INDICES), "rotate")
    assert (values.min(), values.max()) == pytest.approx((-1, 10), abs=0.1)
    with pytest.raises(dfonnx.SettingsError, match="scale must lie from"):
        Space("mild", ["basic"], {"scale": (-0.1, 0.1)})


def test_a_mutation_reads_as_words():
    mutants = Space("mild", ["all"]).unchanged(1)
    mutants.rows[0, [mutants.layout.names.index(name) for name in ("shift_y", "rotate", "fog")]] = -0.02, 2.5, 1
    assert mutants.describe(0) == "shift 2.0% up, rotate 2.5°, fog 1"
    assert {"shift_x", "scale", "fog", "key"} <= mutants.parameters(0).keys()
