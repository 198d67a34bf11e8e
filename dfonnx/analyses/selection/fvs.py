"""The paper's selector: how far one layer's most vulnerable maps move between an input and its mutant."""

from __future__ import annotations

from functools import partial

import numpy as np

from dfonnx.analyses.common.profile import as_traces, describe_outputs
from dfonnx.analyses.selection.ranking import Pool, Ranking
from dfonnx.errors import DataError
from dfonnx.mutations.space import Space
from dfonnx.runtime.units import Record, Unit
from dfonnx.tasks.task import Task
from dfonnx_kernels.statistics import DISTANCE


def rank(profile: Pool) -> Ranking:
    study, settings, layer = profile.study, profile.settings, profile.layers[-1]
    lanes = [study.lane([layer])]
    if settings.originals is not None:
        originals = study.more_data(settings.originals, unlabelled=True)
        if len(originals) < len(study.data) or (len(originals) > len(study.data) and not settings.limit):
            raise DataError(f"--originals has {len(originals):,} images for {len(study.data):,} inputs. Give one each.")
        lanes.append(study.lane([layer], originals))
    record = study.run(partial(_distances, study.task, study.space), lanes, step="Scanning", passes=2)
    top = np.argsort(-record["distance"].sum(axis=0, dtype=np.float64), kind="stable")[: settings.top]
    scores = record["distance"][:, top].mean(axis=1, dtype=np.float64)
    return Ranking(
        as_traces(record), scores, lambda row: f"layer {layer.index}'s vulnerable maps move by {scores[row]:.3g}"
    )


def _distances(task: Task, space: Space, unit: Unit) -> Record:
    twin = unit.images[1] if len(unit.images) > 1 else space.random(unit.indices)
    seen = unit.engine.observe(unit.pixels, [None, twin])
    distance = np.nan_to_num(seen.statistics[0, :, DISTANCE], posinf=0)
    return describe_outputs(task, seen.outputs[0], unit) | {"distance": distance}
