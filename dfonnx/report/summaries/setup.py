"""What was tested, in words: the models, the data, the preprocessing and the provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dfonnx.report.formats import percent
from dfonnx.results.base import ModelFile, Result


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
    """What shows wrong preprocessing soonest: the clean accuracy or, without labels, the preprocessing itself."""
    if result.clean_accuracy is not None:
        # A gate's details give the preprocessing, and the provider with it.
        provider = "" if result.command == "gate" else _provider(result.settings)
        return f"Clean accuracy: {percent(result.clean_accuracy)}{provider}."
    if result.metrics:
        return f"On the clean images: {metrics_text(result.metrics)}."
    if result.command in ("inspect", "expose", "gate"):
        return ""
    return f"Preprocessing: {preprocessing(result.settings)}."


def metric_title(name: str) -> str:
    return {"ap": "AP", "ap50": "AP50", "miou": "mIoU"}.get(name, name)


def metrics_text(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{metric_title(name)} {percent(value)}" for name, value in metrics.items())


def task_text(result: Result) -> str:
    decoder = result.settings.get("decoder")
    return f"{result.task}, with the decoder {decoder}" if decoder else result.task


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
