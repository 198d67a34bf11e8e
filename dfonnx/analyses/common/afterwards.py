"""What to do after each command. A gate's steps belong to its checks."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dfonnx.analyses.common.next_steps import Advice
from dfonnx.results.adequacy import AdequacyResult
from dfonnx.results.base import NextStep, Result
from dfonnx.results.drift import AdaptResult, DriftResult
from dfonnx.results.inputs import FuzzResult, ReplayResult, SelectResult
from dfonnx.results.maps import AttackResult
from dfonnx.results.mending import RequantizeResult
from dfonnx.results.preparation import InspectResult
from dfonnx.results.shipping import CompareResult, RepairResult
from dfonnx.settings.techniques import STRATEGIES
from dfonnx.tasks.metrics.sufficiency import FEWEST
from dfonnx.tasks.wording import class_title, is_trainable

Steps = list[NextStep]
AUDIT = 50  # images


def next_steps(advice: Advice, result: Result) -> Steps:
    return _STEPS[result.command](advice, result) if result.command in _STEPS else []


def draw_an_audit(advice: Advice, why: str) -> NextStep:
    count = min(AUDIT, len(advice.study.data))
    return advice.with_reference(why, "select", budget=count, audit=count)


def _inspect(advice: Advice, result: InspectResult) -> Steps:
    if result.written:
        return [NextStep("Run the written model with any ONNX runtime. The Output column names each layer's tensor.")]
    return [
        NextStep("Give the model some images with the command gate, compare or scan. Labels settle the preprocessing.")
    ]


def _scan(advice: Advice, result: Result) -> Steps:
    return [advice.on_data("To find the images that small changes affect", "fuzz")]


def _coverage(advice: Advice, result: Result) -> Steps:
    return [NextStep("To hold a test set to a level, give a gate the limit --min-coverage.")]


def _adequacy(advice: Advice, result: AdequacyResult) -> Steps:
    if result.score == 1:
        tried_all = result.mutants + len(result.discarded) == result.possible_mutants
        return [NextStep(f"To try more damage, {'name more --model-operators' if tried_all else 'raise --mutants'}.")]
    weakest = min(result.classes, key=lambda each: each.score, default=None)
    wanted = f"images of {class_title(weakest.label, result.class_names)}" if weakest else "images"
    return [NextStep(f"To raise the score, add {wanted} that the model is unsure of. The command select finds them.")]


def _attack(advice: Advice, result: AttackResult) -> Steps:
    if advice.study.baseline:
        return [advice.on_pair("To see where the two models differ", "compare")]
    return [advice.on_data("To see which maps carry ordinary failures", "scan", impact=5)]


def _select(advice: Advice, result: SelectResult) -> Steps:
    form, folder = result.settings.get("export"), result.settings.get("served_folder")
    if folder:
        words = (
            f"In Label Studio, add {folder} as local storage, with the folder above it as the document root. "
            "Paste in label_config.xml, and import tasks.json."
        )
    elif form:
        words = f"Correct the boxes in {'annotations.json' if form == 'coco' else 'labels/'} in your labelling tool."
    elif result.settings.get("decoder"):
        words = "To start labelling from the model's boxes, run this again with --export label-studio, coco or yolo."
    else:
        words = "Fill in the label column of selected.csv."
    return [NextStep(words), NextStep("For a second round, give those labels as --labels, and this run as --exclude.")]


def _fuzz(advice: Advice, result: FuzzResult) -> Steps:
    if not result.failures:
        is_crafted = STRATEGIES[result.strategy].needs_gradients
        more = " or --epsilon" if is_crafted else ", --operators all or --bounds paper"
        return [NextStep(f"Search harder with --queries{more}.")]
    out = advice.study.settings.out
    if not out or result.partial or (result.baseline and advice.study.task.bulky and advice.study.task.relative):
        return []
    can_train = is_trainable(result.task) and bool(advice.study.labels)
    steps = [advice.replay("To try them again, on this or any later model", Path(out))]
    return steps + [NextStep("To train on them, give this run to repair as --failures.")] * can_train


def _replay(advice: Advice, result: ReplayResult) -> Steps:
    if not result.still_failing:
        return [NextStep("To keep it so, give a gate the same run as --regressions.")]
    if is_trainable(result.task):
        return [NextStep("To train on them, give the same run to repair as --failures.")]
    return [NextStep("Add images like them to the training data.")]


def _compare(advice: Advice, result: CompareResult) -> Steps:
    study = advice.study
    is_quantized = study.subject.graph and study.subject.graph.quantized
    if result.origin and is_quantized and advice.baseline and len(study.data) >= 2 * FEWEST and not study.doubt:
        return [advice.on_pair("To mend the file", "requantize", to=advice.new_file("mended"))]
    if result.origin or any(each.fails for each in result.findings):
        return [NextStep("Mend the export where the difference starts, and compare the two again.")]
    if advice.baseline is None:
        return []
    return [advice.on_data("To search for images on which they differ", "fuzz", baseline=advice.baseline)]


def _requantize(advice: Advice, result: RequantizeResult) -> Steps:
    if result.written:
        return [advice.on_pair("To check the new model on all the images", "compare", candidate=result.written)]
    return [advice.on_pair("To see how the two differ", "compare")]


def _repair(advice: Advice, result: RepairResult) -> Steps:
    if not result.written:
        return [NextStep("Try more data, more --epochs or a larger --max-accuracy-drop.")]
    return [
        NextStep("Gate the new model on your test set, with the old one as --baseline. It has not seen those images.")
    ]


def _drift(advice: Advice, result: DriftResult) -> Steps:
    if result.adapt_helps:
        return [
            advice.with_reference("Realigning should help. To write that model", "adapt", to=advice.new_file("adapted"))
        ]
    if result.drifted:
        return [draw_an_audit(advice, "To measure what it costs, label a few images. To draw them")]
    if result.profile or result.reference.is_profile:
        return [NextStep("Run this on each new batch of images.")]
    return [NextStep("To watch new images without the reference's own, save it once with --save-profile.")]


def _adapt(advice: Advice, result: AdaptResult) -> Steps:
    if result.written:
        return [
            NextStep("Use it only on images like these."),
            draw_an_audit(advice, "To draw a few to confirm the gain on"),
        ]
    if result.drifted:
        return [advice.with_reference("To see what changed", "drift")]
    return [NextStep("Keep the model as it is.")]


_STEPS: dict[str, Callable[[Advice, Any], Steps]] = {
    "inspect": _inspect,
    "expose": _inspect,
    "scan": _scan,
    "coverage": _coverage,
    "adequacy": _adequacy,
    "attack": _attack,
    "select": _select,
    "fuzz": _fuzz,
    "replay": _replay,
    "compare": _compare,
    "requantize": _requantize,
    "repair": _repair,
    "drift": _drift,
    "adapt": _adapt,
}
