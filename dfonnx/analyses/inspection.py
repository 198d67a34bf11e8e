"""What input, task, layers and maps does a model have? And the model with those maps as outputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.health.exam import examine
from dfonnx.errors import SettingsError
from dfonnx.graph.model import ModelSource
from dfonnx.graph.passes import expose as exposing
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.saving import check_target, save_model
from dfonnx.results.preparation import InspectResult, LayerInfo
from dfonnx.settings.commands import ExposeSettings
from dfonnx.settings.shared import ModelSettings


def inspect(model: ModelSource, settings: ModelSettings) -> InspectResult:
    with Study("inspect", model, None, settings) as study:
        if not study.subject.layers:
            study.warnings.append("The model has no convolution, so no feature maps. Name a tensor with --tap-tensor.")
        return _describe(study, [None] * len(study.subject.layers), None)


def expose(model: ModelSource, settings: ExposeSettings) -> InspectResult:
    if not settings.to:
        raise SettingsError("Name the model to write with -o OUT.onnx.")
    with Study("expose", model, None, settings) as study:
        subject, target = study.subject, Path(settings.to)
        check_target(target, subject.model)
        taps = [layer.tap for layer in subject.require_layers("exposing")]
        proto, names = exposing.expose(flatten(subject.model.proto, subject.probe), taps)
        save_model(proto, subject.model, target)
        return _describe(study, names, str(target))


def _describe(study: Study[ModelSettings], names: Sequence[str | None], written: str | None) -> InspectResult:
    layers = [
        LayerInfo(layer.index, layer.name, layer.op, layer.channels, list(layer.tap.shape[1:]), layer.tap.tensor, name)
        for layer, name in zip(study.subject.layers, names, strict=True)
    ]
    outputs, count = [output.name for output in study.subject.outputs], sum(layer.channels for layer in layers)
    findings = examine(study, study.subject)
    return study.result(
        InspectResult, outputs=outputs, feature_maps=count, layers=layers, written=written, findings=findings
    )
