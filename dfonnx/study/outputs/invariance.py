"""Showing that a verdict is the same under all the usual preprocessing, where nothing says which is right."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from dfonnx.errors import ModelError, SettingsError
from dfonnx.feeding import usual
from dfonnx.feeding.recipe import IRRELEVANT, SIZE, Recipe
from dfonnx.options.shared import ModelSettings
from dfonnx.study.health.constancy import ignores_the_image
from dfonnx.study.opening import require_known
from dfonnx.study.snapshots import take_snapshot
from dfonnx.study.study import Study

S = TypeVar("S", bound=ModelSettings)

FEW = 8  # images, which show whether two models' outputs are the same
SAMPLE, SCENES = 64, 24  # images on which their answers are compared, if they are not
OTHER_SIDES = (128, 320)


@dataclass(frozen=True)
class Invariance(Generic[S]):
    study: Study[S]  # under a recipe at which the model works
    guessing: Study[S] | None = None  # as it was opened, if its preprocessing is unknown
    verdict: bool | None = None  # on a sample, under every recipe. None if there is none under any

    def require(self, verdict: bool) -> None:
        """Refuse a verdict on all the images which the sample does not bear out."""
        if self.guessing and verdict != self.verdict and (verdict or self.verdict is not None):
            require_known(self.guessing, "a sample of the images does not show the verdict to be the same under any")


def under_any_recipe(study: Study[S], judge: Callable[[Study[S]], bool | None]) -> Invariance[S]:
    """`judge` says whether the candidate is sound, or None if it cannot tell. Raises where the recipes differ."""
    unknown = [each for each in study.subjects if each.feed.unknown]
    if not unknown:
        return Invariance(study)
    own_size = Recipe.of({"size": study.subject.feed.frame.shape[:2]}, IRRELEVANT)
    choices = usual.scalings(unknown[0].feed) if unknown[0].feed.unknown != [SIZE] else {"as given": {}}
    recipes = {name: Recipe.of(options, IRRELEVANT) for name, options in choices.items()}
    verdicts: dict[bool, str] = {}
    working = None

    def ask(name: str, varied: Study[S]) -> bool:
        verdict = judge(varied)
        # Under a recipe at which a model ignores the image, it agrees with anything. That recipe is not the right one.
        if verdict is None or (verdict and _is_deaf(varied)):
            return False
        verdicts.setdefault(verdict, name)
        if len(verdicts) > 1:
            require_known(
                study, f"the verdict depends on that: it is good with {verdicts[True]}, and bad with {verdicts[False]}"
            )
        return True

    for name, recipe in recipes.items():
        if ask(name, _fed(study, recipe.completed(own_size))):
            working = working or recipe
    working = working or next(iter(recipes.values()))
    for name, resized in _at_other_sizes(study, working):
        ask(name, resized)
    return Invariance(_fed(study, working.completed(own_size)), study, next(iter(verdicts), None))


def _fed(study: Study[S], recipe: Recipe) -> Study[S]:
    return replace(study, subject=study.subject.under(recipe), baseline=study.baseline and study.baseline.under(recipe))


def _at_other_sizes(study: Study[S], recipe: Recipe) -> Iterator[tuple[str, Study[S]]]:
    for side in OTHER_SIDES if any(SIZE in each.feed.unknown for each in study.subjects) else ():
        resized = None
        with suppress(ModelError, SettingsError):  # a size at which the baseline stops is not the right one
            study.models.alone().under(Recipe.of({"size": (side, side)}, IRRELEVANT)).described()
            resized = recipe.completed(Recipe.of({"size": (side, side)}, IRRELEVANT))
        if resized:
            try:
                yield f"{side}x{side}", study.under(resized)
            except ModelError:
                require_known(study, f"the verdict depends on that: the candidate does not run at {side}x{side}")


def _is_deaf(study: Study[S]) -> bool:
    few, judge = study.sampled(FEW), study.baseline or study.subject
    return ignores_the_image(few, judge, take_snapshot(few, judge, None, counted=False).predictions)
