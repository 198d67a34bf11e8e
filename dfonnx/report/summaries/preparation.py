"""Summaries of demo, init, inspect and expose."""

from __future__ import annotations

from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.summaries.parts import Column, Summary, Table
from dfonnx.report.summaries.setup import feeding, normalisation, task_text
from dfonnx.results.preparation import DemoResult, InitResult, InspectResult


def demo(result: DemoResult) -> Summary:
    return Summary(
        f"A small Fashion-MNIST model, tested on {result.data.count:,} images: scanned, searched for faults and gated.",
        ["Then a damaged int8 copy of it is mended, and it is adapted to darkened images."] if result.mends else [],
    )


def init(result: InitResult) -> Summary:
    written = [f"Wrote {result.written}."] if result.written else []
    if not result.trials:
        return Summary(f"There are no labels, so this is only what was declared. {feeding(result)}", written)
    rows = [(trial.recipe, trial.label_offset, trial.accuracy) for trial in result.trials]
    best, is_share = result.trials[0], result.measure != "confidence"
    slack = 0.015 if result.measure == "accuracy" else 0.03 * best.accuracy
    rivals = [trial.recipe for trial in result.trials[1:4] if trial.accuracy > best.accuracy - slack]
    close = [f"About as good: {'; '.join(rivals)}."] if rivals else []
    headline = f"The best recipe is {best.recipe}, with {percent(best.accuracy)} {result.measure}."
    meaning = f"That recipe means {normalisation(vars(best.preprocessing))}{', BGR' * best.preprocessing.bgr}."
    score = Column(
        result.measure.capitalize() if result.measure.islower() else result.measure, PERCENT if is_share else ".2f"
    )
    return Summary(
        headline
        if is_share
        else f"Without labels, the best guess is {best.recipe}: the model is most confident with it.",
        [
            meaning,
            f"Task: {task_text(result)}.",
            *close,
            "The leading recipes ran on more images than the others.",
            *written,
        ],
        [Table("Recipes", ("Recipe", "Label offset", score), rows, 12)],
    )


def inspect(result: InspectResult) -> Summary:
    image = result.input
    batch = f"batches of {image.batch}" if image.batch else "any batch size"
    rows = [
        (layer.index, layer.name, layer.kind, layer.op, layer.channels, layer.shape, layer.output or layer.tap)
        for layer in result.layers
    ]
    columns = (
        "Layer",
        "Name",
        "Kind",
        "Op",
        "Maps",
        Column("Size", separator="x"),
        "Output" if result.written else "Tap",
    )
    return Summary(
        f"{result.feature_maps:,} feature maps in {len(result.layers)} layers.",
        [
            f"Input: {image.name}, {image.dtype} {image.layout} {image.shape}; it runs at {batch}.",
            f"Task: {task_text(result)}, read from {', '.join(result.outputs)}.",
            *([f"Wrote {result.written}."] if result.written else []),
        ],
        [Table("Layers", columns, rows, None)],
        result.findings,
    )
