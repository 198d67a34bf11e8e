"""Which kinds of image does it get wrong, and does it rely on a shortcut?"""

from typing import Any

from dfonnx.commands.advice import Advice
from dfonnx.commands.slices.finding import FEWEST_IMAGES
from dfonnx.commands.slices.groups import group_names, measure_changes, measure_groups, scarce_classes
from dfonnx.commands.slices.leaks import without_seen
from dfonnx.commands.slices.operating import operating_points
from dfonnx.commands.slices.options import SlicesSettings
from dfonnx.commands.slices.result import SlicesResult
from dfonnx.commands.slices.shortcuts import FEWEST, Shortcuts
from dfonnx.commands.slices.survey import Surveyed, take_survey
from dfonnx.commands.slices.weak import Slicing, Worth, measure_title
from dfonnx.errors import DataError, SettingsError
from dfonnx.runs.result import NextStep
from dfonnx.study.concluding import conclude
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.study import Study

FEWEST_TO_MEND = 40  # images of a slice, since some must be held out


def slices(model: AnyModel, data: Any, settings: SlicesSettings) -> SlicesResult:
    with open_study("slices", model, data, settings, baseline=settings.baseline) as opened:
        surveyed = Surveyed.among(opened.subject.require_layers("finding slices"))
        _require_answerable(opened)
        study, leaked = without_seen(opened, settings.seen)
        survey = take_survey(study, surveyed)
        seen, found, shortcuts, unsearched = survey.outcomes, [], [], []
        if worth := Worth.of(study, seen):
            slicing = Slicing(study, surveyed, seen, survey.looks, worth)
            found = slicing.slices()
            if (count := len(slicing.firsts)) < FEWEST_IMAGES:
                unsearched.append(
                    f"Finding slices takes {FEWEST_IMAGES} distinct images or more, and there are {count}."
                )
        else:
            unsearched.append("Finding slices takes labels or a --baseline.")
        if study.task.exclusive and seen.candidate.answers is not None:
            search = Shortcuts(study, surveyed, seen.index, seen.candidate.answers, survey.looks)
            shortcuts = list(map(search.described, search.proofs()))
            if not search.classes:
                unsearched.append(f"Finding shortcuts takes {FEWEST} images that get one class, and as many others.")
        else:
            unsearched.append("Shortcuts are looked for only where an image has one class.")
        return conclude(
            study,
            SlicesResult,
            _next_steps,
            maps_named=[(each.layer_index, each.channel) for part in (*shortcuts, *found) for each in part.maps],  # type: ignore[attr-defined]
            grouped=group_names(study),
            slices=found,
            slice_measure=measure_title(study),
            shortcuts=shortcuts,
            groups=measure_groups(study, seen),
            changes=measure_changes(study, seen),
            leaked=leaked,
            operating_points=operating_points(study, seen, [settings.recall] if settings.recall else []),
            baseline=study.baseline.file if study.baseline else None,
            unsearched=unsearched,
        )


def _require_answerable(study: Study[SlicesSettings]) -> None:
    task = study.task
    if study.doubt:
        raise SettingsError(f"slices must know which answers are right. {study.doubt}")
    if task.collective and not study.baseline:
        raise SettingsError(f"slices has no mistake of one image in the {task.kind} task. Add --baseline MODEL.")
    if not (study.labels or study.baseline or task.exclusive):
        raise DataError(f"slices needs labels or a baseline for the {task.kind} task. Add --labels or --baseline.")
    group_names(study)


def _next_steps(study: Study[SlicesSettings], result: SlicesResult) -> list[NextStep]:
    advice = Advice(study)
    if not (result.slices or result.shortcuts):
        return [advice.on_data("To find the images that small changes affect", "fuzz")]
    steps = [NextStep("Train with more images like those of each slice.")] if result.slices else []
    if result.shortcuts:
        steps = [NextStep("If the patch is no part of the object, take it out of the training images."), *steps]
    is_large = result.shortcuts or any(len(each.ids) >= FEWEST_TO_MEND for each in result.slices)
    if study.labels and study.task.exclusive and is_large and not scarce_classes(study):
        own = {"mend": "slices", "group_by": study.settings.group_by, "to": advice.new_file("mended")}
        steps.append(advice.on_data("To refit the last layer instead", "repair", **own))
    return steps
