"""Progress bars, on stderr and only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dfonnx.options.shared import Progress

COMPILING = "Compiling kernels for this machine, which only a first run does"


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    from dfonnx_kernels import compiling

    columns = (progress.SpinnerColumn(), *progress.Progress.get_default_columns())
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks = {"": bars.add_task("Loading", total=None)}

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step)
            for name, task in tasks.items():
                bars.update(task, visible=name == step)
            bars.update(tasks[step], completed=done, total=total)

        waiting = bars.add_task(COMPILING, total=None, visible=False)
        with compiling.watch(lambda busy: bars.update(waiting, visible=busy, refresh=True)):
            yield show
