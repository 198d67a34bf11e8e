"""A subject's differentiable view, checked against ONNX Runtime before any use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.errors import ModelError, SettingsError, install_hint, some
from dfonnx.feeding.feed import sample_images
from dfonnx.graph.passes.rebatch import rebatch
from dfonnx.graph.quantizers import quantized_operators
from dfonnx.graph.tracing import makers, source_of
from dfonnx.runtime import devices
from dfonnx.runtime.subject import Subject
from dfonnx.tasks.classes.classifier import Classifier, as_classifier

if TYPE_CHECKING:
    from torch import Tensor

    from dfonnx.autograd.network import Network

_BLACK_BOX = "attack --method square and fuzz --strategy guided need no gradients."


def differentiable(subject: Subject, remedy: str = _BLACK_BOX) -> Network:
    """`remedy` tells the user what needs no gradients."""
    name, feed, native = subject.name, subject.feed, subject.feed.image.batch or 1
    graph = subject.require_graph("gradients")
    if feed.preprocess:
        raise SettingsError(f"dfonnx cannot differentiate preprocess. Use scale, mean and std; {remedy}")
    if operators := quantized_operators(graph.model.proto):
        raise ModelError(
            f"{name} is quantized ({some(operators)}), so it has no gradients. Give the float model; {remedy}"
        )
    try:
        import torch

        from dfonnx.autograd.network import InputSpec, Network
    except ImportError:
        raise SettingsError(f"Gradients need PyTorch. {install_hint('repair')}") from None
    torch.set_num_threads(subject.settings.threads or devices.usable_cores())
    levels = feed.normalisation.levels(feed.frame.channels)
    spec = InputSpec(
        feed.image.name,
        feed.planar,
        feed.shape,
        levels[:, 1] - levels[:, 0],
        levels[:, 0],
        feed.normalisation.bgr,
        feed.extras,
    )
    flat = rebatch(graph.flat, feed.image.name, native) if graph.rebatched else graph.flat
    network = Network(flat, graph.model.folder, spec, [output.tensor for output in subject.task.outputs])
    if missing := network.interpreter.unsupported(network.answers):
        raise ModelError(f"{name} uses {some(missing, 20)}, which dfonnx cannot differentiate. {remedy}")
    if any(output.ragged for output in subject.task.outputs):
        raise ModelError(f"{name} gives a varying number of rows, which dfonnx cannot differentiate. {remedy}")
    pixels = sample_images(feed, 2 * native)
    expected = np.concatenate([subject.clues.values(output) for output in subject.task.outputs], axis=1)
    slack = (2e-2 if feed.image.dtype == "float16" else 2e-3) * max(np.abs(expected).max(), 1e-3)
    for step in dict.fromkeys((None, subject.step)):
        network.step = step
        try:
            with torch.no_grad():
                error = np.abs(network(torch.from_numpy(pixels).float())[-1].numpy() - expected).max()
        except (RuntimeError, ValueError, TypeError, IndexError, KeyError) as cause:
            problem = f"fails ({cause})"
            continue
        if error <= slack:
            return network
        problem = f"differs from ONNX Runtime by {error:.3g}"
    raise ModelError(f"The PyTorch view of {name} {problem}, so its gradients cannot be trusted. {remedy}")


def read_logits(subject: Subject, network: Network, purpose: str) -> Classifier:
    """End the network before any last softmax or sigmoid, and give the task that reads what it then returns.

    The probabilities of a sure model underflow, and have no gradient.
    """
    task = as_classifier(subject.task, purpose)
    node = source_of(makers(subject.require_graph(purpose).flat), task.outputs[0].tensor)
    if node is None or node.op_type not in ("Softmax", "LogSoftmax", "Sigmoid"):
        return task
    network.answers = [node.input[0]]
    return replace(task, squashed=False)


def unit_means(maps: Sequence[Tensor]) -> Tensor:
    """[image, map] over all these layers."""
    import torch

    return torch.cat([each.reshape(*each.shape[:2], -1).mean(2) for each in maps], 1)


@contextmanager
def explaining_failures(subject: Subject, purpose: str) -> Iterator[None]:
    """A view that runs may still lack a derivative, above all a second one."""
    try:
        yield
    except RuntimeError as cause:
        raise ModelError(
            f"PyTorch cannot take the derivatives of {subject.name} that {purpose} needs ({cause}). {_BLACK_BOX}"
        ) from None
