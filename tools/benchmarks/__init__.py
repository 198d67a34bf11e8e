"""The benchmarks that tools/bench.py runs."""

import dfonnx.runtime  # noqa: F401  (turns off ONNX Runtime's telemetry before that loads)
