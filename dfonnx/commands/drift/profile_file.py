"""A reference as one small file, with no image in it: a NumPy archive of plain arrays (docs/drift.md, "Profiles")."""

import io
import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dfonnx.commands.drift.calibration import MOST_CLASSES, Calibration
from dfonnx.commands.drift.minority import Crowd, surveyed_for_drift
from dfonnx.commands.drift.moments import MOST_MIXED, Moments
from dfonnx.commands.drift.reference import FEATURES, Reference, SavedProfile, Standing, Targets, sites_of
from dfonnx.commands.drift.resemblance import Signatures
from dfonnx.commands.drift.sample import FEWEST_IMAGES, Sample, Tested
from dfonnx.errors import DataError
from dfonnx.files import write_file
from dfonnx.options.declaring import flag
from dfonnx.runs.result import plain
from dfonnx.runtime.subject import Subject
from dfonnx.study.concluding import feeding_of
from dfonnx.study.neighbours import MEANS_FROM
from dfonnx.study.saved import FORMAT, PROFILE_HEADER, REMEDY, reading_profile

T = TypeVar("T", Sample, Signatures, Moments, Calibration, Crowd)


def save_profile(path: Path, reference: Reference, subject: Subject) -> None:
    arrays = _arrays("sample", reference.sample) | _arrays("signatures", reference.signatures)
    header: dict[str, Any] = {"format": FORMAT, "sha256": subject.file.sha256, "options": _options(subject)}
    arrays |= _arrays("crowd", reference.crowd) if reference.crowd else {}
    if standing := reference.standing:
        header["standing"] = {"labelled": standing.labelled, "accuracy": standing.accuracy}
        arrays |= _arrays("calibration", standing.calibration)
    if targets := reference.targets:
        arrays["features"] = targets.features
        for number, moments in enumerate(targets.moments):
            arrays |= _arrays(f"site{number}", moments)
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **{PROFILE_HEADER: np.array(json.dumps(header))} | arrays)
    write_file(path, content.getvalue())


def load_profile(path: Path, subject: Subject) -> SavedProfile:
    with reading_profile(path, subject.file.sha256, subject.name) as (header, archive):
        arrays = dict(archive)
        _check(path, header, subject)
        check_arrays(arrays, subject)
        standing = targets = None
        if subject.task.exclusive:
            standing = Standing(_revived(Calibration, "calibration", arrays), **header["standing"])
            if standing.labelled and standing.accuracy is None:
                raise KeyError("accuracy")
        if "features" in arrays:
            moments = [_revived(Moments, f"site{number}", arrays) for number in range(len(sites_of(subject)))]
            targets = Targets(moments, arrays["features"])
        sample, signatures = _revived(Sample, "sample", arrays), _revived(Signatures, "signatures", arrays)
        crowd = _revived(Crowd, "crowd", arrays) if "crowd/looks" in arrays else None
    return SavedProfile(str(path), sample, standing, targets, signatures, crowd)


def _check(path: Path, header: dict[str, Any], subject: Subject) -> None:
    """Other preprocessing would move the maps, and be taken for drift."""
    for name, value in _options(subject).items():
        if (saved := header["options"].get(name, value)) != value:
            shown = "" if name == "layers" else f" ({json.dumps(saved)}, not {json.dumps(value)})"
            raise DataError(f"The profile {path} was made with another {flag(name)}{shown}. Use the same. {REMEDY}")


def _options(subject: Subject) -> dict[str, Any]:
    values = feeding_of(subject) | {"task": subject.task.kind, "tap": subject.settings.tap}
    values |= {"preprocess": bool(values["preprocess"]), "interpolation": values["interpolation"] or "bilinear"}
    values |= {
        "layers": [layer.name for layer in subject.layers],
        "threshold": subject.task.settings().get("threshold"),
    }
    values["output"] = [output.name for output in subject.task.outputs]
    del values["provider"]
    return dict(plain(values))


def _arrays(prefix: str, part: T) -> dict[str, Any]:
    return {f"{prefix}/{field.name}": getattr(part, field.name) for field in fields(part)}


def _revived(kind: type[T], prefix: str, arrays: dict[str, Any]) -> T:
    return kind(**{field.name: arrays[f"{prefix}/{field.name}"][()] for field in fields(kind)})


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

    if "crowd/looks" in arrays:
        surveyed = surveyed_for_drift(layers)
        blank = np.zeros((1, 3, sum(layer.channels for layer in surveyed.layers)))
        crowd = len(expect("crowd/looks", "f", None, surveyed.looks_of(blank).shape[1]))
        if (
            crowd < FEWEST_IMAGES
            or min(expect(f"crowd/{each}", "iu", crowd).min() for each in ("index", "digests", "classes")) < 0
        ):
            raise ValueError("its crowd is too small, or holds a negative number")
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
