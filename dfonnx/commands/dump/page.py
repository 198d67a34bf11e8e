"""What dump says."""

from dfonnx.commands.dump.result import DumpResult
from dfonnx.errors import some
from dfonnx.report.summary import Summary, Table
from dfonnx.runtime.dumps.manifest import INPUTS, OTHER_INPUTS, OUTPUTS


def summary(result: DumpResult) -> Summary:
    given, suffix = result.input, ".npy" if len(result.outputs) == 1 else ".npz, by the outputs' names,"
    details = [
        f"Each is the input '{given.name}', as {given.dtype} in the layout {given.layout}, ready to run.",
        *[f"The model also takes {some(result.other_inputs)}, from {OTHER_INPUTS}."] * bool(result.other_inputs),
        f"Run each on your device, and save what it gives in {result.written}/{OUTPUTS} under the same name, "
        f"as {suffix} or as raw .bin.",
    ]
    rows = [(each.name, str(each.shape), each.dtype) for each in result.outputs]
    return Summary(
        f"Wrote {len(result.images):,} inputs to {result.written}/{INPUTS}.",
        details,
        [Table("Outputs", ("Name", "Shape", "Type"), rows, None)],
    )
