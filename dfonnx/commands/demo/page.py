"""What demo says and shows."""

from dfonnx.commands.demo.result import DemoResult
from dfonnx.report.summary import Summary


def summary(result: DemoResult) -> Summary:
    return Summary(
        f"A small Fashion-MNIST model, tested on {result.data.count:,} images: scanned, searched for faults and gated.",
        ["Then a damaged int8 copy of it is mended, and it is adapted to darkened images."] if result.mends else [],
    )
