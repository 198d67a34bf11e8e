"""The `aligned` score: `relative`, against the clean map moved by the mutant's own warp."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.scan.vulnerability import Vulnerability, relative_score
from dfonnx.errors import SettingsError, some
from dfonnx.graph.cells import Cells, find_cells
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.options.operators import OPERATORS
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.merging import total
from dfonnx.runtime.subject import Subject
from dfonnx.study.study import Study
from dfonnx_kernels.aligning import find_sources, moved_distances


@dataclass(frozen=True)
class Aligner:
    """What it takes to move a subject's maps with the image."""

    size: tuple[int, int]  # the input's height and width
    cells: Mapping[int, Cells]  # by the layer's index
    unknown: Sequence[str]  # the operators that may move pixels in a way that no warp describes

    @classmethod
    def of(cls, subject: Subject, layers: Sequence[Layer], space: Space) -> Aligner:
        feed, graph = subject.feed, subject.require_graph("the aligned score")
        if feed.preprocess:
            raise SettingsError(
                "The aligned score needs to know where pixels go, and dfonnx cannot see into preprocess. "
                "Use scale, mean and std, or go by the relative score."
            )
        height, width, channels = feed.frame.shape
        count = feed.image.batch or 1
        pixels = np.arange(width) + 1j * np.arange(height)[:, None]
        start = np.broadcast_to(pixels[..., None], (count, height, width, channels))
        start = (start.transpose(0, 3, 1, 2) if feed.planar else start).reshape(feed.shape(count))
        cells = find_cells(graph.flat, feed.image.name, start, layers, subject.probe)
        return cls((height, width), cells, [name for name in space.operators if _is_unknown(name)])

    def explain(self, found: Vulnerability, scores: Mapping[int, float]) -> list[str]:
        """What `scores` leaves out, and why."""
        gaps = []
        if lost := [str(layer.index) for layer in found.layers if layer.index not in self.cells]:
            gaps.append(
                "These layers have no aligned score, because dfonnx finds no grid of rows and columns on which their "
                f"maps lie over the image: {some(lost, 20)}. Go by their relative score."
            )
        if self.unknown:
            gaps.append(
                f"The aligned score leaves out the mutants with {some(self.unknown)}, because dfonnx does not know "
                "where their pixels move. Choose other --operators to score every mutant."
            )
        elif empty := sum(layer.index in self.cells for layer, _ in found.maps) - len(scores):
            gaps.append(
                f"{empty:,} maps have no aligned score, because every mutant moved them out of view or made them NaN. "
                "Go by their relative score."
            )
        return gaps

    def sources(self, layer: Layer, mutants: Mutants) -> tuple[np.ndarray, np.ndarray]:
        """Each [mutant, position, 4]: the clean map's positions that a position comes from, and their weights.

        The weights sum to 1, or to 0 where there is nothing to compare with.
        """
        cells = self.cells[layer.index]
        shape = (len(mutants.rows), cells.count, 4)
        positions, weights = np.empty(shape, np.uint32), np.zeros(shape, np.float32)
        positions[:], weights[..., 0] = np.arange(cells.count)[:, None], 1  # what lies nowhere stays
        find_sources(
            mutants.rows, self.size, cells.grid, np.array([*cells.first, *cells.step], float), (positions, weights)
        )
        weights[mutants.rows[:, [mutants.layout.names.index(name) for name in self.unknown]].any(axis=1)] = 0
        return positions, weights


@dataclass(frozen=True)
class _Sums:
    distances: np.ndarray = total()
    counted: np.ndarray = total()


def measure_aligned(
    study: Study[Settings],
    aligner: Aligner,
    found: Vulnerability,
    indices: np.ndarray | None = None,
    *,
    mutants: int = 1,
    subject: Subject | None = None,
) -> dict[int, float]:
    """For each column of `found` that has a score. Give the inputs, mutants and subject that it was measured with."""
    layers = [layer for layer in found.layers if layer.index in aligner.cells]
    if not layers:
        return {}
    variant = (subject or study.subject).maps_only([layer.tap for layer in layers])
    job, sources = partial(_compare, study.space, aligner, layers, mutants), {MODEL: Source(variant, study.data)}
    sums = study.run(job, sources, indices, step="Aligning", passes=1 + mutants, keeps_maps=True)
    columns = np.flatnonzero([layer.index in aligner.cells for layer, _ in found.maps])
    scores = relative_score(sums.distances / np.maximum(sums.counted, 1), found.variance[columns])
    return dict(zip(columns[sums.counted > 0].tolist(), scores[sums.counted > 0].tolist(), strict=True))


def _is_unknown(operator: str) -> bool:
    """True of `elastic`, and of a user's operator: nothing checks that it leaves objects where they are."""
    return operator not in OPERATORS or bool(OPERATORS[operator].geometric and OPERATORS[operator].render)


def _compare(space: Space, aligner: Aligner, layers: Sequence[Layer], mutants: int, batch: Batch) -> _Sums:
    def maps_of(view: Mutants | None, rows: slice) -> list[np.ndarray]:
        kept = batch.model.observe([view], rows, keep_maps=True).maps
        return [maps[0].reshape(*maps.shape[1:3], -1) for maps in kept]

    sums, counted = np.zeros((2, sum(layer.channels for layer in layers)))
    size = batch.model.engine.program.batch  # the maps of all the inputs would take too much memory
    for start in range(0, len(batch.indices), size):
        rows = slice(start, start + size)
        clean = maps_of(None, rows)
        for draw in range(mutants):
            drawn = space.random(batch.indices[rows], draw)
            pairs = zip(layers, clean, maps_of(drawn, rows), strict=True)
            distances = np.hstack(
                [moved_distances(old, new, *aligner.sources(layer, drawn)) for layer, old, new in pairs]
            )
            sums += np.nan_to_num(distances, posinf=0).sum(axis=0)
            counted += np.isfinite(distances).sum(axis=0)
    return _Sums(sums, counted)
