"""The values that reach a graph's quantizers, and what each quantizer does to them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import onnx

from dfonnx.graph.editor import with_outputs
from dfonnx.graph.quantization.anatomy import Site
from dfonnx.graph.quantization.grids import Grid
from dfonnx.graph.quantization.twins import UNBOUNDED
from dfonnx.runtime.devices import usable_cores
from dfonnx.runtime.runners.sessions import open_session, running
from dfonnx.runtime.subject import Subject

SAMPLED = 1024  # values of each tensor and image


@dataclass(frozen=True)
class Activations:
    values: np.ndarray  # a random sample
    low: float
    high: float
    means: np.ndarray  # of each channel
    reaches: np.ndarray  # each field's largest magnitude. A table's fields lie along its shorter side
    size: int  # for one image

    def best(self, site: Site) -> Grid:
        grid = site.grid.fitted(self.values, self.low, self.high)
        # The last quantizers hold the answers, and those are in the rare extremes.
        return site.grid.spanning(self.low, self.high) if site.is_last else grid

    def is_misfit(self, site: Site) -> bool:
        """Whether a new range would lower its error by over 6 dB."""
        return sum(site.grid.errors(self.values)) > 4 * sum(self.best(site).errors(self.values)) + 1e-30

    def fault(self, site: Site) -> str:
        """It completes "the quantizer ..."."""
        grid, (clipping, rounding) = site.grid, site.grid.errors(self.values)
        span = f"{grid.low:.3g} to {grid.high:.3g}"
        if clipping > rounding:
            share = np.mean((self.values > grid.high + grid.step / 2) | (self.values < grid.low - grid.step / 2))
            return f"clips {share:.1%} of its values to {span}, which run from {self.low:.3g} to {self.high:.3g}"
        crushed = (self.reaches > 0) & (self.reaches < 2 * grid.step)
        if crushed.any() and not self.is_misfit(site):
            return (
                f"has a step of {grid.step:.3g}, which is too coarse for {crushed.sum():,} of its {len(crushed):,} "
                f"fields: they stay under {self.reaches[crushed].max():.3g}, and others reach {self.reaches.max():.3g}"
            )
        return f"has a step of {grid.step:.3g}, which is too coarse for values from {self.low:.3g} to {self.high:.3g}"


def observe(
    subject: Subject, proto: onnx.ModelProto, sites: Sequence[Site], pixels: np.ndarray
) -> dict[Site, Activations]:
    feed, graph = subject.feed, subject.require_graph("editing")
    names = list(dict.fromkeys(site.source for site in sites if site.source != feed.image.name))
    with running(subject.name):
        content = with_outputs(proto, [*names, proto.graph.output[0].name][: len(names) or 1]).SerializeToString()
        session, batch = open_session(content, graph.model.folder), feed.image.batch or 1

        def on_image(number: int) -> list[Activations]:
            inputs, chance = feed.inputs(feed.alone(pixels[number])), np.random.default_rng(number)
            tensors = inputs | dict(zip(names, session.run(names, inputs) if names else (), strict=True))
            return [_summed_up(_bounded(tensors[site.source], site), batch, chance) for site in sites]

        with ThreadPoolExecutor(1 if feed.preprocess else min(subject.settings.threads or usable_cores(), 4)) as pool:
            seen = list(pool.map(on_image, range(len(pixels))))
    return {site: _joined(parts) for site, parts in zip(sites, zip(*seen, strict=True), strict=True)}


def _bounded(tensor: np.ndarray, site: Site) -> np.ndarray:
    tensor = tensor if site.bounds == UNBOUNDED else np.clip(tensor, *site.bounds)
    return tensor if np.isfinite(tensor).all() else np.nan_to_num(tensor)


def _summed_up(tensor: np.ndarray, batch: int, chance: np.random.Generator) -> Activations:
    tensor = tensor.reshape(1, -1) if tensor.ndim < 2 or not tensor.size else tensor
    axis = 2 if tensor.ndim == 3 and tensor.shape[2] < tensor.shape[1] else 1
    others = tuple(number for number in range(tensor.ndim) if number != axis)
    lows, highs = tensor.min(axis=others, initial=0), tensor.max(axis=others, initial=0)
    values = tensor.ravel()[chance.integers(0, tensor.size, SAMPLED)] if tensor.size else np.zeros(1)
    means, size = tensor.mean(axis=others), tensor.size // batch
    return Activations(
        values, float(lows.min(initial=0)), float(highs.max(initial=0)), means, np.maximum(-lows, highs), size
    )


def _joined(parts: Sequence[Activations]) -> Activations:
    alike = [part for part in parts if part.means.shape == parts[0].means.shape]
    return Activations(
        np.concatenate([part.values for part in parts]),
        min(part.low for part in parts),
        max(part.high for part in parts),
        np.mean([part.means for part in alike], axis=0),
        np.max([part.reaches for part in alike], axis=0),
        parts[0].size,
    )
