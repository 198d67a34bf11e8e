"""The pipeline on CUDA. None of it has run on a real GPU: docs/performance.md says what has been checked.

Jobs run on the same threads as on a CPU, and call the same `Engine.observe`. Its `FedEngine` does the host's share of
each batch, and submits it to the GPU's feeder thread before it waits for the last. The feeder queues a batch's views
(passes.py), and runs ONNX Runtime on its own buffers without waiting (inference.py). device.py has the calls to
numba-cuda, which tests/gpus.py replaces.

Two rules keep a buffer from being overwritten while it is in use. The workspace, which holds the maps, is touched only
on the compute stream. A pass's inputs and results travel in one of three lanes, and a lane is reused only after the
host has seen those results arrive.

A GPU is given hundreds of images at a time, so a job that calls `observe` with `keep_maps` on all its rows must be run
with `keeps_maps=True`. The executor then cuts smaller parts for it.
"""
