"""What was tested, in words: the models, the data, the preprocessing and the provider."""

from collections.abc import Mapping
from typing import Any

from dfonnx.measures.table import MEASURES, METRIC, format_of, title_of
from dfonnx.report.formats import formatted, percent
from dfonnx.runs.result import ModelFile, Result

_SOURCES = {
    "model": "as the model declares",
    "verified": "found by the labels",
    "irrelevant": "unknown, but the verdict is the same under all the usual ones. The figures are for",
}


def model_name(result: Result) -> str:
    if function := result.settings.get("model_function"):
        return f"the function {function}"
    return result.model.path or "a model in memory"


def baseline_name(result: Result) -> str | None:
    """None for a run without a baseline."""
    if function := result.settings.get("baseline_function"):
        return f"the baseline function {function}"
    baseline: ModelFile | None = getattr(result, "baseline", None)
    return f"the baseline {baseline.path or 'in memory'}" if baseline else None


def opening(result: Result) -> str:
    """The first sentences. Preprocessing that the user did not give is always among them."""
    words, is_news = measured(result), result.preprocessing_source in _SOURCES
    return f"{words} {feeding(result)}".strip() if is_news or not words else words


def measured(result: Result, *, with_provider: bool = True) -> str:
    """What shows wrong preprocessing soonest."""
    if result.clean_accuracy is not None:
        return f"Clean accuracy: {percent(result.clean_accuracy)}{_provider(result.settings) * with_provider}."
    if values := {
        name: value
        for name, value in (result.metrics or {}).items()
        if name in MEASURES and MEASURES[name].kind == METRIC and name != "accuracy"
    }:
        return f"On the clean images: {metrics_text(values)}{_cap(result)}."
    return ""


def feeding(result: Result) -> str:
    source = _SOURCES.get(result.preprocessing_source or "")
    return f"Preprocessing{f', {source}' if source else ''}: {preprocessing(result.settings)}."


def metrics_text(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{title_of(name)} {formatted(value, format_of(name))}" for name, value in metrics.items())


def task_text(result: Result) -> str:
    decoder = result.settings.get("decoder")
    part = {"corners": " and rotated boxes", None: ""}.get(part := result.settings.get("part"), f" and {part}")
    return f"{result.task}, with the decoder {decoder}{part}" if decoder else result.task


def preprocessing(used: Mapping[str, Any]) -> str:
    size = "x".join(map(str, used.get("size") or ()))
    fit = f"resize to {used['resize']} and crop" if used.get("resize") else used.get("fit")
    steps = [f"{fit} to {size}" + f", padded with {used.get('pad_value')}" * bool(used.get("pad_value"))]
    if used.get("interpolation"):
        steps.append(f"{used['interpolation']} interpolation")
    steps.append(f"then the function {used['preprocess']}" if used.get("preprocess") else normalisation(used))
    if used.get("bgr"):
        steps.append("BGR")
    return ", ".join(steps) + _provider(used)


def baseline_difference(result: Result) -> list[str]:
    """A sentence on the baseline's preprocessing and provider, if they are not the model's."""
    theirs = result.settings.get("baseline_preprocessing")
    if not theirs or preprocessing(theirs) == preprocessing(result.settings):
        return []
    return [f"For the baseline: {preprocessing(theirs)}."]


def normalisation(used: Mapping[str, Any]) -> str:
    scale = "1/255" if used.get("scale") == 1 / 255 else f"{used.get('scale', 1):g}"
    mean = ",".join(f"{value:g}" for value in used.get("mean") or ())
    std = ",".join(f"{value:g}" for value in used.get("std") or ())
    return f"scale {scale}, mean {mean}, std {std}"


def _provider(used: Mapping[str, Any]) -> str:
    return f"; run with the provider {used['provider']}" if used.get("provider") else ""


def _cap(result: Result) -> str:
    most = result.settings.get("most_boxes")
    return f", with up to {most:,} boxes an image" if most else ""
