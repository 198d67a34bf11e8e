"""What a command that reports on feature maps cannot see. A verdict on the answers does not depend on it."""

from __future__ import annotations

from dfonnx.analyses.common.study import Study
from dfonnx.graph.editor import Editor
from dfonnx.graph.flow import Flow
from dfonnx.graph.weight_share import coverage_warnings
from dfonnx.settings.shared import ModelSettings


def report_weights_outside_layers(study: Study[ModelSettings]) -> None:
    subject = study.subject
    if subject.graph and subject.all_layers:
        flow = Flow(Editor(subject.graph.flat), subject.feed.image.name)
        for warning in coverage_warnings(flow, {name for layer in subject.all_layers for name in layer.nodes}):
            study.warn(warning)
