"""Are a large transformer's layers right, and does `compare` find a damaged block?

A subject's NAME is its name at Hugging Face, and MODEL its export by tools/export_transformer.py. `twin=FILE` is the
other exporter's file, and `trials=N` the number of damaged copies. Needs torch and transformers.
"""

import re
import tempfile
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import dfonnx
from dfonnx.commands.inspect.result import LayerInfo
from experiments.common import Subject, table

INPUTS, DAMAGED_INPUTS = 4, 2
NOISE = 0.5  # of the weights' standard deviation


def run(subjects: list[Subject], args: Namespace) -> None:
    for subject in subjects:
        options = dict(subject.options)
        twin, trials = options.pop("twin", None), int(options.pop("trials", 0))
        noise = float(options.pop("noise", NOISE))
        with tempfile.TemporaryDirectory() as folder:
            layers = dfonnx.expose(subject.model, to=Path(folder, "exposed.onnx")).layers
            gaps = _gaps_from_pytorch(subject.name, Path(folder, "exposed.onnx"), layers)
        counts = Counter((layer.kind, layer.channels) for layer in layers)
        rows = [("Layers", ", ".join(f"{count} {kind} of {maps}" for (kind, maps), count in counts.items()))]
        rows += [(f"Largest relative error of the {kind} maps", f"{gap:.1e}") for kind, gap in gaps.items()]
        if twin:
            first, second = (_scores(model, subject, options) for model in (subject.model, twin))
            gap = np.max(np.abs(first - second) / np.maximum(first, 1e-30))
            rows.append(("Largest relative difference of two exporters' scores", f"{gap:.1e}"))
        if trials:
            placed = sum(_trial(subject, options, layers, seed, noise) for seed in range(trials))
            rows.append(("Damage placed in its block", f"{placed} of {trials}"))
        table(subject.name, ["Measure", "Value"], rows)


def _gaps_from_pytorch(name: str, exposed: Path, layers: list[LayerInfo]) -> dict[str, float]:
    """Against the hidden states, and against what each attention's last projection reads."""
    import torch
    from export_transformer import load

    session = onnxruntime.InferenceSession(exposed, providers=["CPUExecutionProvider"])
    image = session.get_inputs()[0]
    values = np.random.default_rng(0).normal(size=(2, *image.shape[1:])).astype(np.float32)
    model, heads = load(name), []
    for part, module in model.named_modules():
        if re.search(r"attention\.(output\.dense|o_proj)$", part):
            module.register_forward_pre_hook(lambda _, inputs: heads.append(inputs[0].numpy()))
    with torch.no_grad():
        states = model(pixel_values=torch.from_numpy(values), output_hidden_states=True).hidden_states[1:]
    wanted = {"block": [state.numpy() for state in states], "head": heads}
    # PyTorch keeps a hidden state after each MLP.
    names = [layer.output for layer in layers if layer.op == "mlp" or layer.kind == "head"]
    maps = [each.swapaxes(1, 2) for each in session.run(names, {image.name: values})]
    found = {"block": maps[: len(states)], "head": maps[len(states) :]}
    return {
        kind: max(
            np.abs(own.reshape(theirs.shape) - theirs).max() / np.abs(theirs).max()
            for own, theirs in zip(found[kind], wanted[kind], strict=True)
        )
        for kind in wanted
    }


def _scores(model: str, subject: Subject, options: dict) -> np.ndarray:
    maps = dfonnx.scan(model, subject.data, limit=INPUTS, **options).maps
    return np.array([(each.fvs, each.relative) for each in sorted(maps, key=lambda m: (m.layer_index, m.channel))])


def _trial(subject: Subject, options: dict, layers: list[LayerInfo], seed: int, noise: float) -> bool:
    """The TorchScript exporter names each node after its module, which says its block."""
    chance, model = np.random.default_rng(seed), onnx.load(subject.model)
    stored = {weight.name: weight for weight in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in stored]
    node = products[chance.integers(len(products))]
    weights = numpy_helper.to_array(stored[node.input[1]])
    weights = weights + chance.normal(0, noise * weights.std(), weights.shape).astype(np.float32)
    stored[node.input[1]].CopyFrom(numpy_helper.from_array(weights, node.input[1]))
    origin = dfonnx.compare(subject.model, model, subject.data, limit=DAMAGED_INPUTS, **options).origin
    named = layers[origin.layer_index].name if origin and origin.layer_index is not None else ""
    print(f"{node.name}: {origin and origin.explanation}", flush=True)
    return _block(named) == _block(node.name) and origin.kind in ("layer", "channel")


def _block(name: str) -> str | None:
    return found[1] if (found := re.search(r"/layers?\.(\d+)/", name)) else None
