"""The options of demo."""

from dfonnx.options.shared import RunSettings


class DemoSettings(RunSettings):
    example = ""
    usual = ("out", "device", "threads")
    arguments = ()
