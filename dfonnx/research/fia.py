"""The Feature Importance-aware Attack (Wang and others): suppress what a middle layer holds for the right answer.

It is crafted on the baseline, if there is one, and judged on the model, which then needs no gradients.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.attack.ball import Keys, control, levels, moved, noise, parts, require_same_size
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.commands.attack.result import AttackedLayer, MapImportance
from dfonnx.data.images.pictures import thumbnail
from dfonnx.errors import ModelError, SettingsError
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.taps import Tap
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.subject import Subject
from dfonnx.study.gradients import differentiable, explaining_failures, read_logits
from dfonnx.study.seeds import CLEAR, Seeds
from dfonnx.tasks.classes.classifier import Classifier, as_classifier

if TYPE_CHECKING:
    from torch import Tensor

    from dfonnx.autograd.network import Network

PURPOSE = "--method fia"
COPIES, KEEP = 30, 0.7
STEPS = 10


@dataclass(frozen=True)
class Crafter:
    network: Network
    task: Classifier
    tap: Tap

    def weights(self, pixels: np.ndarray, expected: np.ndarray, keys: Keys, keep: float = KEEP) -> Tensor:
        """The right logit's gradient at the maps, summed over copies with dropped pixels. Each image's has length 1."""
        import torch

        def logit(outputs: Tensor) -> Tensor:
            return self.task.contest(outputs, expected).own

        summed = torch.zeros(())
        for copy in range(COPIES):
            kept = noise(pixels.shape, "dropping", (keys[0], keys[1], copy)) <= 2 * keep - 1
            slopes = self.network.slopes_at(self.tap, torch.from_numpy(pixels * kept).float(), logit)
            summed = summed + slopes.nan_to_num(0, 0, 0)
        return torch.nn.functional.normalize(summed.flatten(1), eps=1e-30).reshape(summed.shape)

    def support(self, images: Tensor, weights: Tensor) -> Tensor:
        """[image, map]: each map's values times their weights, summed."""
        maps = self.network(images, [self.tap], answers=False)[0]
        return (weights * maps).reshape(*maps.shape[:2], -1).sum(2)

    def suppressed(self, pixels: np.ndarray, weights: Tensor, radius: int, steps: int) -> np.ndarray:
        """Signed steps with momentum, which together just span the radius."""
        import torch

        source = torch.from_numpy(pixels.astype(np.float32))
        images, momentum = source.clone(), torch.zeros_like(source)
        for _ in range(steps):
            images.requires_grad_()
            slopes = torch.autograd.grad(self.support(images, weights).sum(), images)[0].nan_to_num(0, 0, 0)
            momentum += slopes / slopes.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
            images = (images.detach() - radius / steps * momentum.sign()).clamp(0, 255)
        return moved(pixels, (images - source).clamp(-radius, radius).numpy())


def attack(seeds: Seeds, chosen: np.ndarray, settings: AttackSettings) -> AttackedLayer:
    study, source = seeds.study, _source(seeds, settings)
    network = differentiable(source)
    layer, tap = middle_tap(source, network)
    crafter = Crafter(network, read_logits(source, network, PURPOSE), tap)
    steps = study.recorder.resolved["steps"] = settings.steps or STEPS
    import torch

    pixels = seeds.pixels(chosen)
    attacked, importance = np.empty_like(pixels), np.zeros(tap.shape[0])
    for part in parts(len(chosen), pixels.shape[1:]):
        keys = (settings.seed, seeds.index[chosen[part]], 0)
        with explaining_failures(source, PURPOSE):
            weights = crafter.weights(pixels[part], seeds.expected(chosen[part]), keys)
            attacked[part] = crafter.suppressed(pixels[part], weights, levels(settings.epsilon), steps)
        support = crafter.support(torch.from_numpy(pixels[part].astype(np.float32)), weights)
        importance += support.sum(0).numpy() / len(chosen)
        if settings.progress:
            settings.progress("Attacking", min(part.stop, len(chosen)), len(chosen))
    study.executor.passes += (COPIES + steps + 1) * len(chosen)
    broken = seeds.run(partial(_confirm, settings.epsilon, settings.seed), chosen, given={"attacked": attacked})
    pictures = [
        study.recorder.attach(f"pictures/layer-{layer.index}-{number}.png", thumbnail(images[row]))
        for row in np.flatnonzero(broken[:, 0])[: int(bool(settings.out))]
        for number, images in enumerate((pixels, attacked))
    ]
    success, by_noise, *on_baseline = broken.mean(axis=0).tolist()
    ranked = [MapImportance(int(at), float(importance[at])) for at in np.argsort(-importance, kind="stable")]
    return AttackedLayer(
        layer=layer.name,
        layer_index=layer.index,
        at_input=tap is not layer.tap,
        success_rate=success,
        noise_success_rate=by_noise,
        baseline_success_rate=on_baseline[0] if on_baseline else None,
        maps=ranked,
        pictures=pictures,
    )


def middle_tap(subject: Subject, network: Network) -> tuple[Layer, Tap]:
    """The maps nearest the middle that every path crosses: a layer's own, or else those that it reads.

    In a residual network each convolution's own maps have a shortcut around them, which would keep the answer.
    """
    kind = (subject.feature_layers or subject.layers)[-1].kind  # in a transformer, this passes over the heads
    layers = [layer for layer in subject.layers if layer.kind == kind]
    nearest = [layers[at] for at in sorted(range(len(layers)), key=lambda at: abs(2 * at - len(layers) + 1))]
    taps = ((layer, tap) for layer in nearest for tap in (layer.tap, layer.entry if layer.parents else None) if tap)
    return next((pair for pair in taps if not network.bypasses(pair[1])), (nearest[0], nearest[0].tap))


def _source(seeds: Seeds, settings: AttackSettings) -> Subject:
    """The model that the attack is crafted on."""
    model, baseline = seeds.study.subject, seeds.baseline
    as_classifier(model.task, PURPOSE)
    if settings.maps:
        raise SettingsError(f"{PURPOSE} attacks a whole layer, so it takes no --maps. Choose the layer with --layers.")
    if baseline:
        require_same_size(model, baseline, PURPOSE)
    elif model.graph and model.graph.quantized:
        raise ModelError(
            f"{model.name} is quantized, so it has no gradients. Give its float model as --baseline, to craft on that."
        )
    return baseline or model


def _confirm(epsilon: float, seed: int, batch: Batch) -> np.ndarray:
    """Whether the answer changes: the model's under the attack and under noise, and a baseline's under the attack."""
    attacked, expected = batch.given["attacked"], batch.given["expected"]
    trials = [(batch.model, attacked), (batch.model, control(batch.model.pixels, epsilon, seed, batch.given["input"]))]
    trials += [(batch.baseline, attacked)] if batch.baseline else []
    return np.column_stack([model.task.margin(model.predict(view), expected) < -CLEAR for model, view in trials])
