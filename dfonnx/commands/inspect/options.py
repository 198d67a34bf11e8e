"""The options of inspect."""

from dfonnx.options.shared import ModelSettings


class InspectSettings(ModelSettings):
    probes_batches = True
    example = "model.onnx"
    usual = ("task", "output", "size", "channels", "input", "tap_tensor", "layers", "out")
    arguments = ("model",)
    always_saved = False
