"""The one pipeline that every analysis uses: read, mutate, run, reduce, merge."""

import os

# ONNX Runtime's wheels report usage to their maker, and warn where there is no home folder. dfonnx uses no network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
