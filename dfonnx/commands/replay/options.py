"""The options of replay."""

from dfonnx.options.shared import MAPS, ModelSettings


class ReplaySettings(ModelSettings):
    example = "model.onnx runs/fuzz-1"
    usual = ("task", "decoder", "device", "scale", "mean", "std", "size", "out")
    arguments = ("model", "run")
    unused = MAPS
