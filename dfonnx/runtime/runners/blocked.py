"""Reading feature maps in the layout that ONNX Runtime's CPU convolutions write.

On x86 they interleave 8 or 16 channels, and exposing a map adds a node that copies it back to NCHW. The statistics
kernel reads either layout, so this takes the optimised graph and drops those copies.
"""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from dfonnx.runtime.buffers import unblock
from dfonnx.runtime.program import MapOutput, Program
from dfonnx.runtime.runners.sessions import Session, open_session


def open_blocked(model: bytes, program: Program) -> tuple[Session, tuple[MapOutput, ...]] | None:
    """A session and its taps, or None where this does not apply or fails its check."""
    try:
        return _strip(model, program)
    except Exception:  # no scratch folder, or a graph that does not survive being saved: the plain way still works
        return None


def _strip(model: bytes, program: Program) -> tuple[Session, tuple[MapOutput, ...]] | None:
    shape = (program.step or 1, *program.feed.frame.shape)
    inputs = program.feed.inputs(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "optimised.onnx")
        plain = open_session(model, save_to=str(path)).run([tap.name for tap in program.taps], inputs)
        proto = onnx.load(path)
    readers = Counter(name for node in proto.graph.node for name in node.input)
    outputs = {value.name: value for value in proto.graph.output}
    names = {tap.name for tap in program.taps}
    sources = {}
    for node in list(proto.graph.node):
        is_copy = node.op_type == "ReorderOutput" and not any(a.name == "channels_last" and a.i for a in node.attribute)
        if is_copy and node.output[0] in names and not readers[node.output[0]] and node.input[0] not in outputs:
            sources[node.output[0]] = node.input[0]
            outputs[node.output[0]].CopyFrom(onnx.ValueInfoProto(name=node.input[0]))
            proto.graph.node.remove(node)
    if not sources:
        return None
    model = proto.SerializeToString()
    del proto, outputs
    session = open_session(model, optimise=False)
    stored = session.run([sources.get(tap.name, tap.name) for tap in program.taps], inputs)
    for block in (16, 8):
        taps = tuple(
            replace(tap, name=sources[tap.name], block=block) if tap.name in sources else tap for tap in program.taps
        )
        if all(
            raw.shape[1:] == tap.stored_shape and np.array_equal(raw if tap.token_major else unblock(raw, tap), maps)
            for tap, raw, maps in zip(taps, stored, plain, strict=True)
        ):
            return session, taps
    return None
