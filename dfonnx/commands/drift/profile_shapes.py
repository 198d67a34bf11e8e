"""Whether the arrays of a saved profile have the types and shapes that the model gives them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfonnx.commands.drift.calibration import MOST_CLASSES
from dfonnx.commands.drift.moments import MOST_MIXED
from dfonnx.commands.drift.reference import FEATURES, sites_of
from dfonnx.commands.drift.sample import FEWEST_IMAGES, Tested
from dfonnx.runtime.subject import Subject
from dfonnx.study.neighbours import MEANS_FROM


def check_arrays(arrays: Mapping[str, Any], subject: Subject) -> None:
    """Raises a KeyError or a ValueError that names the array."""

    def expect(name: str, kinds: str, *sides: int | None) -> np.ndarray:
        """`kinds` are NumPy's letters for types. A side of None may have any length."""
        array = np.asarray(arrays[name])
        fits = array.ndim == len(sides) and all(side in (None, array.shape[at]) for at, side in enumerate(sides))
        if not fits or array.dtype.kind not in kinds:
            raise ValueError(f"{name} is {array.dtype} of the shape {list(array.shape)}, which does not fit the model")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} holds NaN or infinity")
        return array

    layers = subject.require_layers("measuring drift")
    looks = 2 * len(Tested.among(layers).columns)
    images = len(expect("sample/index", "iu", None))
    if images < FEWEST_IMAGES:
        raise ValueError(f"it describes only {images} images")
    expect("sample/finite", "b", images)
    classes = expect("sample/contents", "f", images, subject.task.class_count or None).shape[1]
    expect("sample/looks", "f", images, looks)
    expect("sample/sums", "f", 3, sum(layer.channels for layer in layers))

    tried = len(expect("signatures/operators", "U", None))
    expect("signatures/severities", "iu", tried)
    expect("signatures/descriptions", "U", tried)
    expect("signatures/moves", "f", tried, looks)

    if subject.task.exclusive:
        divisors = [expect(f"calibration/{name}", "f", classes) for name in ("shares", "prior", "mix")]
        if any((each <= 0).any() for each in (*divisors, expect("calibration/temperature", "f"))):
            raise ValueError("its calibration holds values that are not positive")
        expect("calibration/trust", "f", classes)

    if "features" in arrays:
        maps = sum(layer.channels for layer in subject.feature_layers)
        # A narrow layer's features are its pooled maps, whose size only a run of the model shows.
        expect("features", "f", images, min(maps, FEATURES) if maps >= MEANS_FROM else None)
        groups = classes if classes <= MOST_CLASSES else 1
        for number, site in enumerate(sites_of(subject)):
            maps = site.layer.channels
            expect(f"site{number}/counts", "f", groups)
            expect(f"site{number}/first", "f", groups, maps)
            expect(f"site{number}/second", "f", groups, *[maps] * (2 if site.can_mix and maps <= MOST_MIXED else 1))
