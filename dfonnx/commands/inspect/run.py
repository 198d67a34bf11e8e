"""What input, task, layers and maps does a model have? And the model with those maps as outputs."""

from collections.abc import Sequence

from dfonnx.commands.inspect.result import InspectResult, LayerInfo
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import Finding, NextStep
from dfonnx.study.concluding import conclude
from dfonnx.study.health.checking import examine
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.study import Study, report_weights_outside_layers
from dfonnx.tasks.inference import reason_for


def inspect(model: AnyModel, settings: ModelSettings) -> InspectResult:
    with open_study("inspect", model, None, settings) as study:
        if study.subject.graph and not study.subject.layers:
            study.warn(
                "The model has no convolution or transformer block, so no maps. Name a tensor with --tap-tensor."
            )
        report_weights_outside_layers(study)
        return described(study, [None] * len(study.subject.layers), None)


def described(study: Study[ModelSettings], names: Sequence[str | None], written: str | None) -> InspectResult:
    layers = [
        LayerInfo(
            each.index, each.name, each.op, each.channels, list(each.tap.shape[1:]), each.tap.tensor, name, each.kind
        )
        for each, name in zip(study.subject.layers, names, strict=True)
    ]
    return conclude(
        study,
        InspectResult,
        _next_steps,
        outputs=[output.name for output in study.task.outputs],
        feature_maps=sum(layer.channels for layer in layers),
        layers=layers,
        written=written,
        decoder=study.task.settings().get("decoder"),
        reason=reason_for(study.task, study.subject.clues),
        findings=list(map(Finding.of, examine(study, study.subject))),
    )


def _next_steps(study: Study[ModelSettings], result: InspectResult) -> list[NextStep]:
    if result.written:
        return [NextStep("Run the written model with any ONNX runtime. The Output column names each layer's tensor.")]
    return [
        NextStep("Give the model some images with the command gate, compare or scan. Labels settle the preprocessing.")
    ]
