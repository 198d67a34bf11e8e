# tools/make_docs.py writes this file. Change dfonnx/settings or tools/generating, and run it again.
"""The function `dfonnx.demo`."""

from __future__ import annotations

from dfonnx.analyses.demonstration import demo as analysis
from dfonnx.api.running import public, run_analysis
from dfonnx.results.preparation import DemoResult
from dfonnx.settings.shared import PathLike, Progress


@public
def demo(
    *,
    out: PathLike | None = None,
    force: bool = False,
    device: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    max_memory: int | str | None = None,
    progress: Progress | None = None,
) -> DemoResult:
    """What does this tool do? Try it on a bundled model.

    Args:
        out: The folder to save the run in.
        force: Replace a file that dfonnx did not write, or a model or labels edited since it did.
        device: Where the model runs. auto keeps a quantized one on the CPU. One of: auto, cpu, cuda. Default
            "auto".
        threads: Threads to use. Default: every core that the process may use.
        batch_size: Images in a batch. Default: what fits the CPU's cache, or the GPU's memory.
        max_memory: Bound the batch buffers, such as 512MB.
        progress: Called with a step's name, the work done and the total, as work goes on.

    Returns:
        The `DemoResult`, which adds `parts`, `mends` to the fields of every `Result`.

    Raises:
        SettingsError: An option or a settings file is wrong.
        ModelError: The model cannot be read, run or used for what was asked.
        DataError: The images, labels, class names or saved run cannot be read, or do not fit the model.
        PlatformError: The environment failed: the GPU, the cluster or the disk.
    """
    return run_analysis("demo", analysis, locals())
