"""What init says and shows."""

from dfonnx.commands.init.result import InitResult
from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.setup import feeding, measured, normalisation, task_text
from dfonnx.report.summary import Column, Summary, Table


def summary(result: InitResult) -> Summary:
    written = [f"Wrote {result.written}."] if result.written else []
    if not result.trials:
        return Summary(
            f"There are no labels, so this is only what was declared. {feeding(result)}", written, opening=""
        )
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
        opening=measured(result),
    )
