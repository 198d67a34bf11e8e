"""What input, task, layers and maps does a model have? And the model with those maps as outputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.left_out import report_weights_outside_layers
from dfonnx.analyses.common.opening import AnyModel, open_study
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.health.exam import examine
from dfonnx.errors import SettingsError
from dfonnx.graph.model import ModelSource
from dfonnx.graph.passes import expose as exposing
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.saving import save_model
from dfonnx.results.preparation import InspectResult, LayerInfo
from dfonnx.settings.commands import ExposeSettings
from dfonnx.settings.shared import ModelSettings


def inspect(model: AnyModel, settings: ModelSettings) -> InspectResult:
    with open_study("inspect", model, None, settings) as study:
        if study.subject.graph and not study.subject.layers:
            study.warn(
                "The model has no convolution or transformer block, so no maps. Name a tensor with --tap-tensor."
            )
        report_weights_outside_layers(study)
        return _describe(study, [None] * len(study.subject.layers), None)


def expose(model: ModelSource, settings: ExposeSettings) -> InspectResult:
    if not settings.to:
        raise SettingsError("Name the model to write with -o OUT.onnx.")
    with open_study("expose", model, None, settings) as study:
        subject, target = study.subject, Path(settings.to)
        source = subject.require_graph("exposing").model
        taps = [layer.tap for layer in subject.require_layers("exposing")]
        proto, names = exposing.expose(flatten(source.proto, subject.probe), taps)
        save_model(proto, source, target, "expose")
        return _describe(study, names, str(target))


def _describe(study: Study[ModelSettings], names: Sequence[str | None], written: str | None) -> InspectResult:
    layers = [
        LayerInfo(
            each.index, each.name, each.op, each.channels, list(each.tap.shape[1:]), each.tap.tensor, name, each.kind
        )
        for each, name in zip(study.subject.layers, names, strict=True)
    ]
    return conclude(
        study,
        InspectResult,
        outputs=[output.name for output in study.task.outputs],
        feature_maps=sum(layer.channels for layer in layers),
        layers=layers,
        written=written,
        decoder=study.task.settings().get("decoder"),
        findings=examine(study, study.subject),
    )
