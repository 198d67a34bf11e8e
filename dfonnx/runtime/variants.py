"""One form of a model, ready to run: untouched, with its maps exposed, or edited."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any

from dfonnx.runtime.engine import Engine
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.runner import Runner


class Variant:
    """Cheap to make, and disposable: its session and buffers go with the last reference to it, on a cluster too."""

    def __init__(self, program: Program, runner: Runner) -> None:
        self.program, self.runner = program, runner
        self._local = threading.local()

    def __reduce__(self) -> tuple[type, tuple[Program, Runner]]:
        return Variant, (self.program, self.runner)

    def with_program(self, **changes: Any) -> Variant:
        """The same session with buffers of its own, such as under other preprocessing."""
        return Variant(replace(self.program, **changes), self.runner)

    def engine(self) -> Engine:
        """This thread's."""
        if not hasattr(self._local, "engine"):
            self._local.engine = self.runner.engine(self.program)
        engine: Engine = self._local.engine
        return engine
