"""What inspect says and shows."""

from dfonnx.commands.inspect.result import InspectResult
from dfonnx.report.setup import task_text
from dfonnx.report.summary import Column, Summary, Table


def summary(result: InspectResult) -> Summary:
    image = result.input
    batch = f"batches of {image.batch}" if image.batch else "any batch size"
    rows = [
        (layer.index, layer.name, layer.kind, layer.op, layer.channels, layer.shape, layer.output or layer.tap)
        for layer in result.layers
    ]
    columns = (
        "Layer",
        "Name",
        "Kind",
        "Op",
        "Maps",
        Column("Size", separator="x"),
        "Output" if result.written else "Tap",
    )
    return Summary(
        f"{result.feature_maps:,} feature maps in {len(result.layers)} layers.",
        [
            f"Input: {image.name}, {image.dtype} {image.layout} {image.shape}; it runs at {batch}.",
            f"The answer is read from {', '.join(result.outputs)}.",
            *([f"Wrote {result.written}."] if result.written else []),
        ],
        [Table("Layers", columns, rows, None)],
        result.findings,
        opening=f"Taken for the task {task_text(result)}, because {result.reason}." * bool(result.reason),
    )
