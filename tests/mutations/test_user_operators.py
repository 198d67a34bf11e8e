"""A user's operator works wherever a camera operator does."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

from dfonnx import SettingsError
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.options.operators import OPERATORS, operator_name

INDICES = np.arange(200)
GREY = np.full((200, 6, 9, 3), 100, np.uint8)


@dataclass
class Glare:
    name: str = "glare"
    calls: list = field(default_factory=list)

    def apply(self, image, severity, rng):
        self.calls.append((image.dtype.name, image.shape, type(severity)))
        image += np.uint8(10)
        return image + 40.0 * severity


@dataclass
class Speckle:
    name: str = "speckle"

    def apply(self, image, severity, rng):
        return rng.integers(0, 256, image.shape)


class Broken:
    name = "broken"

    def __init__(self, change):
        self.change = change

    def apply(self, image, severity, rng):
        return self.change(image)


def severities(mutants, name="glare"):
    return np.array([mutants.parameters(row).get(name, 0) for row in range(len(mutants.rows))])


def render(change, images=GREY[:1]):
    return Space("paper", [Broken(change)]).random(INDICES[:1]).render(images)


@pytest.mark.parametrize("bounds", ["mild", "paper"])
@pytest.mark.parametrize("span", [None, (2, 3.5)])
def test_it_is_drawn_rounded_and_weakened_like_a_camera_operator(bounds, span):
    def trials(operator, name):
        space = Space(bounds, ["basic", operator], {name: span} if span else None)
        drawn, corners = space.random(INDICES), space.corners(30)
        at_corners = space.mutants(corners, INDICES[: len(corners)])
        alone = space.from_rows(space.only([name]).random(INDICES).rows)
        each = (drawn, at_corners, alone, space.rounded(drawn), drawn.weakened(0.3), drawn[5:50].mirrored())
        return np.concatenate([severities(mutants, name) for mutants in each])

    own = trials(Glare(), "glare")
    assert own.max() == (3.5 if span else {"mild": 1, "paper": 5}[bounds])
    np.testing.assert_array_equal(own, trials("jpeg", "jpeg"))


def test_it_renders_on_the_host_from_a_copy():
    glare, sources = Glare(), GREY.copy()
    space = Space("paper", [glare])
    mutants = space.random(INDICES)
    assert set(severities(mutants)) == {1, 2, 3, 4, 5}
    np.testing.assert_array_equal(mutants.render(sources)[:, 0, 0, 0], np.minimum(110 + 40 * severities(mutants), 255))
    assert set(glare.calls) == {("uint8", (6, 9, 3), float)}
    assert (sources == 100).all()
    assert mutants.needs_host.any()
    assert not space.only(["rotate"]).random(INDICES).needs_host.any()
    assert (space.unchanged(2).render(GREY[:2]) == 100).all()


def test_it_is_described_by_its_name():
    space = Space("mild", [Glare(), "rotate"])
    mutants = space.mutants(np.array([[1, 0.5]]), INDICES[:1])
    assert space.operators == mutants.operators(0) == ["rotate", "glare"]
    assert mutants.describe(0) == "rotate 4°, glare 0.5"
    assert "key" in mutants.parameters(0)


def test_its_noise_depends_on_the_key_and_its_name_alone():
    def noise(operators, name, seed=0):
        return Space("paper", operators, seed=seed).only([name]).random(INDICES[:2]).render(GREY[:2])

    first = noise([Speckle()], "speckle")
    np.testing.assert_array_equal(first, noise(["all", Glare(), Speckle()], "speckle"))
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(first, noise([Speckle("other")], "other"))
    assert not np.array_equal(first, noise([Speckle()], "speckle", seed=1))


def test_it_travels_in_a_pickle_and_enters_no_table():
    space = Space("mild", ["basic", Speckle()])
    mutants = space.random(INDICES)
    for copy in (pickle.loads(pickle.dumps(space)).random(INDICES), pickle.loads(pickle.dumps(mutants))):
        np.testing.assert_array_equal(copy.render(GREY), mutants.render(GREY))
    assert "speckle" not in OPERATORS
    with pytest.raises(SettingsError, match="no operator 'speckle'"):
        Space("mild", ["all"]).only(["speckle"])
    with pytest.raises(ValueError, match="from_rows"):
        Mutants(mutants.rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image: image.transpose(2, 0, 1), r"shape \[3, 6, 9\] for an image of \[6, 9, 3\]"),
        (lambda image: image[..., :1], r"shape \[6, 9, 1\]"),
        (lambda image: image * np.nan, "NaN"),
        (lambda image: image / 255, "Multiply .* by 255"),
        (lambda image: None, "NoneType"),
        (lambda image: (image, 3), "tuple"),
        (lambda image: image > 3, "an array of bool"),
    ],
)
def test_a_wrong_result_is_explained(change, message):
    with pytest.raises(SettingsError, match=f"'broken' returned .*{message}"):
        render(change)


def test_black_dark_and_grey_results_are_not_mistakes():
    assert (render(lambda image: image * 0.0) == 0).all()
    assert (render(lambda image: image / 2, GREY[:1] // 50) == 1).all()
    assert (render(lambda image: image[..., 0] + 1, GREY[:1, ..., :1]) == 101).all()


def test_its_own_exception_passes_through():
    error = ValueError("mine")

    def fail(image):
        raise error

    with pytest.raises(ValueError, match="mine") as caught:
        render(fail)
    assert caught.value is error


@pytest.mark.parametrize("name", ["fog", "Motion-Blur", "all", "shift_x", "key", "mirror", "speckle"])
def test_a_name_that_is_taken_is_refused(name):
    with pytest.raises(SettingsError, match=f"'{name}'"):
        Space("mild", [Speckle(), Glare(name)])


def test_ranges_keep_its_spelling_and_are_checked():
    assert [operator_name(name) for name in ("Motion-Blur", "Lens-Flare")] == ["motion_blur", "Lens-Flare"]
    with pytest.raises(SettingsError, match=r"--ranges.*Did you mean 'glare'"):
        Space("mild", [Glare()], {"glar": (0, 1)})
    with pytest.raises(SettingsError, match="glare must lie from 0 to 5"):
        Space("mild", [Glare()], {"glare": (0, 6)})
