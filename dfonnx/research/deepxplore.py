"""An adaptation of DeepXplore's generator (Pei and others) to a model and its baseline.

Nearly equal models would cancel each other's gradients. So a walk heads for the float model's decision boundary, and
then crosses it to and fro, until the two files disagree.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.attack.ball import require_same_size
from dfonnx.commands.fuzz.crafting import Contesting, Walkers, each_image, unit_rms
from dfonnx.commands.fuzz.strategy import Feedback
from dfonnx.errors import SettingsError
from dfonnx.mutations import keyed
from dfonnx.runtime.subject import Subject
from dfonnx.study.gradients import unit_means

if TYPE_CHECKING:
    from torch import Tensor

# A seed's walks take these in turn. Each has the side of its patch, as a share of the image's, and its description.
CONSTRAINTS = {
    "light": (1.0, "all pixels lighter or darker"),
    "occlusion": (10 / 28, "one rectangle changed"),
    "blackout": (6 / 28, "small patches darkened"),
}
STRIDE = 10  # grey levels
UNIT_WEIGHT = 0.1
NEAR = 1.0  # within this margin the unit is left out, so that a step can aim at the boundary
BESIDE = 0.05  # the margin that a step aims at, on either side in turn


class DeepXplore(Contesting):
    length = 10

    @classmethod
    def allowance(cls) -> int:
        return len(CONSTRAINTS) * super().allowance()

    def source_of_gradients(self) -> Subject:
        model, baseline = self.state.seeds.study.subject, self.state.seeds.baseline
        if baseline is None:
            raise SettingsError(
                f"{self.purpose} looks for images on which two models disagree. Give the other with --baseline."
            )
        require_same_size(model, baseline, self.purpose)
        return model if _is_float(model) and not _is_float(baseline) else baseline

    def step(self, walkers: Walkers) -> Tensor:
        import torch

        seeds, tries = walkers.seeds, self.state.tries[walkers.seeds]
        *maps, outputs = self.network(walkers.images, [layer.tap for layer in self.subject.feature_layers])
        margin = self.task.contest(outputs, self.state.seeds.expected(seeds)).margin
        gap = margin.detach() - torch.from_numpy(np.where(tries % 2, -BESIDE, BESIDE)).float()
        objective = -gap.sign() * margin
        if maps:
            objective = objective + UNIT_WEIGHT * (gap > NEAR) * self._unit(seeds, unit_means(maps))
        return self._constrained(walkers, walkers.slopes(objective), gap.abs())

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        super().learn(seeds, points, reply)
        self.away[self.at_end(seeds)] = False

    def origin(self, seed: int) -> tuple[str, str]:
        name = self._constraint(seed, self.state.tries[seed] - 1)
        return name, f"{CONSTRAINTS[name][1]}, within {self.state.settings.epsilon:g}"

    def _constraint(self, seed: int, tries: int) -> str:
        return list(CONSTRAINTS)[(self.state.seeds.index[seed] + tries // self.length) % len(CONSTRAINTS)]

    def _unit(self, seeds: np.ndarray, means: Tensor) -> Tensor:
        """One at random for each walk, over the mean size of its layer's."""
        import torch

        state = self.state
        chance = keyed.uniform(state.space.seed, "unit", state.seeds.index[seeds], state.tries[seeds] // self.length)
        chosen = means.gather(1, torch.from_numpy((chance * means.shape[1]).astype(int)))[:, 0]
        return chosen / means.detach().abs().mean(1).clamp_min(1e-30)

    def _constrained(self, walkers: Walkers, slopes: Tensor, gaps: Tensor) -> Tensor:
        """A step that each walk's constraint allows. It is cut short where it would close more than the gap."""
        import torch

        names = np.array([self._constraint(seed, self.state.tries[seed]) for seed in walkers.seeds])
        is_free, is_dark = (each_image(torch.from_numpy(names == name)) for name in ("occlusion", "blackout"))
        patches = torch.from_numpy(np.stack([self._patch(*pair) for pair in zip(walkers.seeds, names, strict=True)]))
        free = unit_rms(walkers.unblocked(slopes) * patches) * each_image(patches.mean((1, 2, 3)).sqrt())
        signs = each_image((slopes * patches).sum((1, 2, 3)).sign())
        directions = torch.where(is_free, free, patches * torch.where(is_dark, signs.clamp_max(0), signs))
        gains = (slopes * walkers.unblocked(directions)).sum((1, 2, 3))
        lengths = each_image((gaps / gains.clamp_min(1e-30)).clamp_max(STRIDE))
        # In whole levels, or rounding would move a patch's pixels unequally.
        return directions * torch.where(is_free, lengths, lengths.ceil())

    def _patch(self, seed: int, constraint: str) -> np.ndarray:
        """Ones where pixels may change. An occlusion keeps its place for a walk, and a blackout moves at each step."""
        state, patch = self.state, np.zeros((*self.images.shape[1:3], 1), np.float32)
        draw = state.tries[seed] // (self.length if constraint == "occlusion" else 1)
        chance = keyed.uniform(state.space.seed, constraint, state.seeds.index[[seed]], draw, 2)[0]
        sides = np.maximum(np.rint(CONSTRAINTS[constraint][0] * np.array(patch.shape[:2])), 1).astype(int)
        top, left = (chance * (patch.shape[:2] - sides + 1)).astype(int)
        patch[top : top + sides[0], left : left + sides[1]] = 1
        return patch


def _is_float(subject: Subject) -> bool:
    return bool(subject.graph and not subject.graph.quantized)
