"""Write the model with its feature maps as outputs."""

from dfonnx.commands.expose.options import ExposeSettings
from dfonnx.commands.inspect.result import InspectResult
from dfonnx.commands.inspect.run import described
from dfonnx.graph.model import ModelSource
from dfonnx.graph.passes import expose as exposing
from dfonnx.graph.passes.flatten import flatten
from dfonnx.graph.saving import save_model
from dfonnx.study.opening import open_study
from dfonnx.study.protecting import model_to_write


def expose(model: ModelSource, settings: ExposeSettings) -> InspectResult:
    target = model_to_write(settings.to)
    with open_study("expose", model, None, settings) as study:
        subject = study.subject
        source = subject.require_graph("exposing").model
        taps = [layer.tap for layer in subject.require_layers("exposing")]
        proto, names = exposing.expose(flatten(source.proto, subject.probe), taps)
        save_model(proto, source, target, "expose")
        return described(study, names, str(target))
