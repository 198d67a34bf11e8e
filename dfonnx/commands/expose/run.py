"""Write the model with its feature maps as outputs."""

from __future__ import annotations

from pathlib import Path

from dfonnx.commands.expose.options import ExposeSettings
from dfonnx.commands.inspect.result import InspectResult
from dfonnx.commands.inspect.run import described
from dfonnx.errors import SettingsError
from dfonnx.graph.model import ModelSource
from dfonnx.graph.passes import expose as exposing
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.saving import save_model
from dfonnx.study.opening import open_study


def expose(model: ModelSource, settings: ExposeSettings) -> InspectResult:
    if not settings.to:
        raise SettingsError("Name the model to write with -o OUT.onnx.")
    with open_study("expose", model, None, settings) as study:
        subject, target = study.subject, Path(settings.to)
        source = subject.require_graph("exposing").model
        taps = [layer.tap for layer in subject.require_layers("exposing")]
        proto, names = exposing.expose(flatten(source.proto, subject.probe), taps)
        save_model(proto, source, target, "expose")
        return described(study, names, str(target))
