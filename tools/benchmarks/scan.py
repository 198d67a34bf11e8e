"""A whole scan beside plain ONNX Runtime and beside other ways of getting every map's statistics.

Only dfonnx pays for mutation and normalisation. The others get finished floats, and their best batch size and threads.
"""

import atexit
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import dfonnx
from benchmarks.common import SCALE, Timer, input_shape, medians, photos, processor, rounds_of, timed
from dfonnx.commands.scan.options import ScanSettings
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.graph.editor import Editor
from dfonnx.runtime.devices import usable_cores
from dfonnx.study.opening import open_study
from experiments.common import table

SECONDS = 1.2  # of plain inference in each round
Step = Callable[[np.ndarray, np.ndarray], object]  # given a batch and its twin
Peer = Callable[[str, int], Step]  # given the model and the threads that one step may use


def overhead(models: list[str], rounds: int) -> None:
    """Without the other ways, which read only convolutions."""
    run(models, rounds, {"plain ONNX Runtime": _plain})


def run(models: list[str], rounds: int, peers: dict[str, Peer] | None = None) -> None:
    rows = {}
    for model in models:
        shape = input_shape(model)
        probe, step = as_floats(photos(8, shape)), _plain(model, usable_cores())
        count = 2 ** round(np.log2(8 * SECONDS / min(timed(lambda: step(probe, probe))() for _ in range(3))))  # noqa: B023
        count = max(count, 8 * usable_cores())  # or a slow model's last batch would leave cores idle
        pixels = photos(count, shape)
        with open_study("scan", model, pixels, ScanSettings(scale=SCALE, device="cpu")) as study:
            layers = study.subject.layers
            study.subject.exposing(layers, blocked=True)  # as any scan of more than a few seconds does
            timers = {"dfonnx": timed(lambda: measure_vulnerability(study, layers))}  # noqa: B023
            timers |= {name: tuned(peer, model, as_floats(pixels)) for name, peer in (peers or PEERS).items()}
            times = rounds_of(timers, rounds, rest=0.25)
        limit = times.pop("plain ONNX Runtime")
        rows[Path(model).stem] = [
            f"{2 * count / np.median(limit):,.0f}",
            *(ratio(each, limit) for each in times.values()),
        ]
    table(
        f"Time over plain ONNX Runtime's, on {processor()}",
        ["Model", "Plain, passes a second", *times],
        ([k, *v] for k, v in rows.items()),
    )


def ratio(times: np.ndarray, limit: np.ndarray) -> str:
    """The median of the rounds' ratios, and its quartiles."""
    return "{:.2f} ({:.2f}-{:.2f})".format(*np.quantile(times / limit, [0.5, 0.25, 0.75]))


def tuned(peer: Peer, model: str, floats: np.ndarray) -> Timer:
    """One thread pool inside the runtime or one worker for each core, at the best batch size."""

    def timer(step: Step, workers: int, batch: int, images: np.ndarray) -> Timer:
        def work(first: int) -> None:
            for start in range(first * batch, len(images), workers * batch):
                step(images[start : start + batch], twins[start : start + batch])

        twins = np.roll(images, 1, axis=0)
        return timed(lambda: list(POOL.map(work, range(workers))))

    cores, sample = usable_cores(), floats[: max(4, len(floats) // 8)]
    steps = {1: peer(model, cores)} | ({cores: peer(model, 1)} if peer not in (_hooks, _polygraphy) else {})
    batches = [
        batch for batch in (1, 2, 4, 8, 16, 32, 64, 128, 256) if len(sample) / 128 <= batch <= len(sample) / cores
    ]
    if fixed := onnx.load(model).graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        batches = [fixed]
    trials = {key: timer(steps[key[0]], *key, sample) for key in itertools.product(steps, batches)}
    times = medians(trials, 3 if peer is _plain else 1)
    workers, batch = min(times, key=times.get)
    return timer(steps[workers], workers, batch, floats)


def as_floats(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 255


def _session(proto: onnx.ModelProto, threads: int) -> Callable[[np.ndarray], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contestant
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {name: batch})


def _statistics(maps: list[np.ndarray], twins: list[np.ndarray]) -> list[object]:
    pairs = [(a, b) for a, b in zip(maps, twins, strict=True) if a.ndim == 4]
    return [(a.mean(axis=(2, 3)), a.var(axis=(2, 3)), np.square(a - b).mean(axis=(2, 3))) for a, b in pairs]


def _plain(model: str, threads: int) -> Step:
    forward = _session(onnx.load(model), threads)
    return lambda batch, twin: (forward(batch), forward(twin))


def _exposed(model: str, threads: int) -> Step:
    proto = onnx.load(model)
    proto.graph.output.extend(onnx.ValueInfoProto(name=layer.tap) for layer in dfonnx.inspect(model).layers)
    forward = _session(proto, threads)
    return lambda batch, twin: _statistics(forward(batch), forward(twin))


def _in_graph(model: str, threads: int) -> Step:
    """A batch and its twin run as one, and ONNX operators reduce the maps."""
    editor = Editor(onnx.load(model))
    for layer in dfonnx.inspect(model).layers:
        halves = editor.add("Reshape", editor.tensors[layer.tap], np.array([2, -1, layer.channels, *layer.shape]))
        clean, twin = (editor.add("Gather", halves, np.array(half)) for half in range(2))
        gap = editor.add("Sub", clean, twin)
        for values in (clean, editor.add("Mul", clean, clean), editor.add("Mul", gap, gap)):
            editor.publish(editor.add("GlobalAveragePool", values))
    forward = _session(editor.finish(), threads)
    return lambda batch, twin: forward(np.concatenate([batch, twin]))


def _polygraphy(model: str, threads: int) -> Step:
    from polygraphy.backend.onnx import modify_outputs
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.ERROR
    proto = onnx.load(model)
    names = [proto.graph.output[0].name, *(node.output[0] for node in proto.graph.node if node.op_type == "Conv")]
    runner = OnnxrtRunner(SessionFromOnnx(modify_outputs(proto, outputs=names).SerializeToString(), ["cpu"]))
    runner.activate()
    atexit.register(runner.deactivate)
    name = proto.graph.input[0].name
    return lambda *pair: _statistics(*(list(runner.infer({name: x}, check_inputs=False).values()) for x in pair))


def _hooks(model: str, threads: int) -> Step:
    """The graph as PyTorch modules, with a forward hook on each convolution."""
    import torch

    from dfonnx.autograd import interpreter, operators, windows

    class Convolution(torch.nn.Module):
        forward = staticmethod(windows.conv)

    proto, seen, module = onnx.load(model), [], Convolution()
    module.register_forward_hook(lambda _, inputs, output: seen.append(output))
    operators.OPERATORS["Conv"] = module
    network = interpreter.Interpreter(proto.graph, proto.opset_import[0].version, "")
    torch.set_num_threads(threads)

    @torch.inference_mode()
    def step(*pair: np.ndarray) -> object:
        seen.clear()
        for batch in pair:
            network.run({proto.graph.input[0].name: torch.from_numpy(batch)}, [proto.graph.output[0].name])
        halves = zip(seen, seen[len(seen) // 2 :], strict=False)
        return [[each.mean((2, 3)) for each in (a, a * a, (a - b).square())] for a, b in halves]

    return step


POOL = ThreadPoolExecutor(usable_cores())
PEERS = {
    "plain ONNX Runtime": _plain,
    "exposed outputs, NumPy": _exposed,
    "reducing in the graph": _in_graph,
    "Polygraphy, NumPy": _polygraphy,
    "PyTorch hooks": _hooks,
}
