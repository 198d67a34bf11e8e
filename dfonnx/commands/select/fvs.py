"""The paper's selector: how far one layer's most vulnerable maps move between an input and its mutant."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.errors import DataError
from dfonnx.mutations.space import Space
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.study.opening import open_more_data
from dfonnx.study.profile import Traces, traces_of
from dfonnx_kernels.statistics import DISTANCE

ORIGINAL = "original"


@dataclass(frozen=True)
class _Movement:
    traces: Traces
    distances: np.ndarray


def rank(profile: Pool) -> Ranking:
    study, settings, layer = profile.study, profile.settings, profile.study.subject.feature_layers[0]
    sources = study.sources([layer])
    if settings.originals is not None:
        originals = open_more_data(study, settings.originals, unlabelled=True)
        if len(originals) < len(study.data) or (len(originals) > len(study.data) and not settings.limit):
            raise DataError(f"--originals has {len(originals):,} images for {len(study.data):,} inputs. Give one each.")
        sources[ORIGINAL] = Source(sources[MODEL].variant, originals)
    moved = study.run(partial(_movement, study.space), sources, step="Scanning", passes=2)
    study.recorder.count(moved.traces.tally)
    top = np.argsort(-moved.distances.sum(axis=0, dtype=np.float64), kind="stable")[: settings.top]
    scores = moved.distances[:, top].mean(axis=1, dtype=np.float64)
    return Ranking(moved.traces, scores, lambda row: f"layer {layer.index}'s vulnerable maps move by {scores[row]:.3g}")


def _movement(space: Space, batch: Batch) -> _Movement:
    twin = batch.models[ORIGINAL].pixels if ORIGINAL in batch.models else space.random(batch.indices)
    seen = batch.model.observe([None, twin])
    return _Movement(traces_of(batch, seen.predictions[0]), np.nan_to_num(seen.statistics[0, :, DISTANCE], posinf=0))
