"""Numba kernels for dfonnx: arrays in, arrays out. They are internal, and may change between releases.

CPU kernels are serial and release the GIL, and the caller brings the threads. That avoids Numba's threading layers,
which abort under concurrent use or after a fork.
"""
