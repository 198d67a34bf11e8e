"""A model as a differentiable function of pixels, and its weights' way back into the ONNX file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor

from dfonnx.autograd.interpreter import Interpreter
from dfonnx.autograd.limits import kind_of
from dfonnx.autograd.operators import as_tensor
from dfonnx.graph.editor import SHAPE_READERS, Editor
from dfonnx.graph.edits import weights as stored
from dfonnx.graph.taps import Tap

# The inputs at which each operator takes weights.
_PRODUCTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "com.microsoft.FusedGemm", "com.microsoft.Attention"), (1, 2)),
    **dict.fromkeys(("MatMul", "Einsum", "com.microsoft.FusedMatMul"), (0, 1)),
}
_WEIGHTS = _PRODUCTS | {
    "Add": (0, 1),
    **{f"{kind}Normalization": (1, 2) for kind in ("Batch", "Instance", "Layer", "Group", "RMS", "SimplifiedLayer")},
    **{f"com.microsoft.Skip{kind}Normalization": (2, 3, 4) for kind in ("Layer", "SimplifiedLayer")},
    **dict.fromkeys(("PRelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu"), (1,)),
    "com.microsoft.MultiHeadAttention": (3,),
}
_MOVERS = {"Identity", "Reshape", "Transpose", "Cast", "Unsqueeze", "Squeeze", "Flatten"}


@dataclass(frozen=True)
class InputSpec:
    """How NHWC pixels become the model's inputs."""

    name: str
    planar: bool  # one channel follows another
    shape: Callable[[int], tuple[int, ...]]  # of the input, for so many images
    gain: np.ndarray  # for each of the model's channels
    offset: np.ndarray
    bgr: bool
    extras: Callable[[int], Mapping[str, np.ndarray]]


class Network:
    def __init__(self, flat: onnx.ModelProto, folder: str | None, spec: InputSpec, answers: Sequence[str]) -> None:
        editor = Editor(flat)
        self.spec, self.answers = spec, list(answers)
        self.interpreter = Interpreter(editor.finish().graph, editor.opset, folder or "")
        self.step: int | None = None  # the only batch size that works, if there is one

    def __call__(self, pixels: Tensor, taps: Sequence[Tap] = (), *, answers: bool = True) -> list[Tensor]:
        """Each tap's maps, and last the flattened answers. `pixels` is float NHWC, from 0 to 255."""
        step, count = self.step or len(pixels), len(pixels)
        parts = [self._run(part, taps, answers) for part in _padded(pixels, step).split(step)]
        return parts[0] if count == step else [torch.cat(each)[:count] for each in zip(*parts, strict=True)]

    def slopes_at(self, tap: Tap, pixels: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient at a tap's maps of each image's `score`, which is a function of the flattened answers."""
        return self._maps_and_slopes(pixels, [tap], score)[0][1]

    def relevance(self, pixels: Tensor, taps: Sequence[Tap], direction: Tensor) -> Tensor:
        """[input, map]: each map's values times the gradient of the answers along `direction`, summed over the map."""
        pairs = self._maps_and_slopes(pixels, taps, lambda scores: scores * direction)
        return torch.cat([(maps * slopes).reshape(*maps.shape[:2], -1).sum(2) for maps, slopes in pairs], 1)

    def bypasses(self, tap: Tap) -> bool:
        """Whether some of the image reaches the answers without crossing this tap."""
        reached = {self.spec.name}
        for node in self.interpreter.needed(self.answers):
            if node.op_type not in SHAPE_READERS and not reached.isdisjoint(node.input):
                reached.update(name for name in node.output if name != tap.tensor)
        return not reached.isdisjoint(self.answers)

    def weights(self, original: onnx.ModelProto) -> dict[str, Tensor]:
        """The trainable tensors that `with_weights` can write back. Input normalisation is none of them."""
        graph, writable = self.interpreter.graph, stored.weight_tensors(original)
        makers = {node.output[0]: node for node in graph.node}
        found, started = {}, False
        for node in self.interpreter.needed(self.answers):
            started = started or kind_of(node) in _PRODUCTS
            for name in [node.input[at] for at in _WEIGHTS.get(kind_of(node), ()) if at < len(node.input) and started]:
                while name in makers and makers[name].op_type in _MOVERS:
                    name = makers[name].input[0]
                tensor = self.interpreter.stored.get(name)
                if name not in writable or tensor is None or not tensor.is_floating_point():
                    continue
                if node.op_type != "Add" or _is_bias(tensor):
                    found[name] = tensor
        return found

    def _maps_and_slopes(
        self, pixels: Tensor, taps: Sequence[Tap], score: Callable[[Tensor], Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        """For each tap its maps, and the gradient there of the summed `score` of the flattened answers."""
        step, count, names = self.step or len(pixels), len(pixels), [*(tap.tensor for tap in taps), *self.answers]
        parts = _padded(pixels.detach().requires_grad_(), step).split(step)
        runs = [self.interpreter.run(self._inputs(part), names) for part in parts]
        answers = torch.cat([torch.cat([result.reshape(step, -1) for result in run[len(taps) :]], 1) for run in runs])
        stored = [result for run in runs for result in run[: len(taps)]]
        slopes = torch.autograd.grad(score(answers[:count]).sum(), stored, allow_unused=True, materialize_grads=True)

        def joined(tensors: Sequence[Tensor], number: int) -> Tensor:
            parts = [_as_maps(each, taps[number]) for each in tensors[number :: len(taps)]]
            return (parts[0] if len(parts) == 1 else torch.cat(parts))[:count].detach()

        return [(joined(stored, number), joined(slopes, number)) for number in range(len(taps))]

    def _inputs(self, pixels: Tensor) -> dict[str, Tensor]:
        spec, count = self.spec, len(pixels)
        values = (pixels.flip(3) if spec.bgr else pixels) * as_tensor(spec.gain) + as_tensor(spec.offset)
        values = values.permute(0, 3, 1, 2) if spec.planar else values
        values = values.reshape(spec.shape(count))
        return {name: as_tensor(value) for name, value in spec.extras(count).items()} | {spec.name: values}

    def _run(self, pixels: Tensor, taps: Sequence[Tap], answers: bool) -> list[Tensor]:
        count = len(pixels)
        results = self.interpreter.run(self._inputs(pixels), [tap.tensor for tap in taps] + self.answers * answers)
        maps = [_as_maps(result, tap) for tap, result in zip(taps, results, strict=False)]
        return (
            [*maps, torch.cat([result.reshape(count, -1) for result in results[len(taps) :]], 1)] if answers else maps
        )


def _as_maps(stored: Tensor, tap: Tap) -> Tensor:
    return stored.reshape(tap.view or stored.shape).permute(tap.axes)


def _padded(pixels: Tensor, step: int) -> Tensor:
    """With images repeated up to a whole number of steps."""
    count = len(pixels)
    return pixels[torch.arange(-(-count // step) * step) % count] if count % step else pixels


def _is_bias(added: Tensor) -> bool:
    """A single number is an epsilon, and zeros among very negative numbers are an attention's mask."""
    return added.numel() > 1 and not (added.max() == 0 and added.min() <= -100)


def with_weights(original: onnx.ModelProto, weights: Mapping[str, Tensor]) -> onnx.ModelProto:
    """A copy with these values, in each tensor's own type."""
    arrays = {name: values.detach().numpy() for name, values in weights.items()}
    return stored.with_weights(original, arrays)
