"""Images that are copies of others, also resized, recompressed or cut (docs/methods.md, "Leaks")."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import scipy
from PIL import Image

from dfonnx.commands.slices.groups import group_names
from dfonnx.commands.slices.survey import Surveyed
from dfonnx.data.dataset import Dataset
from dfonnx.data.images.decode import decode, open_upright
from dfonnx.data.images.fitting import Frame
from dfonnx.errors import DataError, some
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.study.opening import open_more_data
from dfonnx.study.study import Study

S = TypeVar("S", bound=Settings)

SIDE, PHOTO, FEATURES = 32, 96, 256  # a thumbnail's side, the least side of a photo, and the maps that describe one
RIVAL = 8  # the training image of this rank shows how alike different images are, as under a fixed camera
CLOSER = 0.3  # a copy's distance, over the rival's
# Correlations: worth a closer look, a small copy, a photo's copy, and the same pixels.
LIKELY, SMALL_COPY, PHOTO_COPY, SAME = 0.9, 0.988, 0.9, 0.9999
LIKELY_FEATURES, ONE_SCENE = 0.6, 0.75
LEVELS = 8  # by which saving a photo again may change a pixel of a small copy
BLURS = (0.5, 0.8, 1.1)  # what resizing does to a small image, in pixels
CUTS = np.geomspace(1, 0.5, 15)  # the share of a photo's side that a copy may keep
ROWS = 2048


@dataclass(frozen=True)
class _Prints:
    index: np.ndarray
    thumbnails: np.ndarray
    sizes: np.ndarray  # the sources' widths and heights
    features: np.ndarray | None


def without_seen(study: Study[S], source: Any) -> tuple[Study[S], list[str]]:
    """The study without the inputs that `source` holds too, and their ids."""
    if source is None:
        return study, []
    seen = open_more_data(study, source, unlabelled=True)
    copies = find_copies(study, seen)
    if len(copies) == len(study.data) - len(study.executor.skipped(study.data)):
        raise DataError(
            f"All the images of {study.data.name} are in {seen.name} too. Test on images that it never saw."
        )
    if (groups := group_names(study)) is not None and (gone := set(groups) - set(np.delete(groups, copies))):
        raise DataError(
            f"All the images of the group {some(sorted(gone))} are in {seen.name} too, so it cannot be judged. Add "
            "images of it that the model never saw, or take it out of the data."
        )
    ids = [study.data.id(index) for index in copies.tolist()]
    return study.on_rows(np.delete(np.arange(len(study.data)), copies)) if ids else study, ids


def find_copies(study: Study[S], seen: Dataset) -> np.ndarray:
    """Thumbnails, and for photos the last layer too, make a shortlist. The images themselves decide."""
    own = _prints(study, study.data, with_features=False)
    is_photo = own.sizes.min(axis=1) >= PHOTO
    by_features = bool(is_photo.any() and study.subject.feature_layers)
    own, theirs = _prints(study, study.data, by_features) if by_features else own, _prints(study, seen, by_features)
    nearest, likeness = _nearest(own.thumbnails, theirs.thumbnails, _detail)
    pairs = {(row, int(nearest[row, rank])) for row, rank in np.argwhere(likeness[:, :2] >= LIKELY).tolist()}
    if own.features is not None and theirs.features is not None:
        centre, spread = own.features.mean(axis=0), own.features.std(axis=0) + 1e-6
        similar, cosines = _nearest(own.features, theirs.features, lambda rows: _unit((rows - centre) / spread))
        pairs |= {
            (int(row), int(similar[row, 0])) for row in np.flatnonzero(is_photo & (cosines[:, 0] >= LIKELY_FEATURES))
        }
    rivals = likeness[:, -1] if len(theirs.index) > RIVAL else np.zeros(len(likeness))
    needed = np.clip(1 - CLOSER * (1 - rivals), np.where(is_photo, PHOTO_COPY, SMALL_COPY), SAME)
    is_one_scene = is_photo & (rivals >= ONE_SCENE)
    found = set(np.flatnonzero((likeness[:, 0] >= needed) & ~is_one_scene).tolist())
    for row, other in (pair for pair in sorted(pairs) if pair[0] not in found):
        is_copy = (
            not is_one_scene[row] and _blurred_likeness(own.thumbnails[row], theirs.thumbnails[other]) >= needed[row]
        )
        if is_photo[row] and not is_copy:
            photos = [
                _whole(data, each.index[at], each.sizes[at])
                for data, each, at in ((study.data, own, row), (seen, theirs, other))
            ]
            is_copy = _is_equal_everywhere(*photos) if is_one_scene[row] else _cut_likeness(*photos) >= needed[row]
        if is_copy:
            found.add(row)
    return np.asarray(own.index[sorted(found)])


def families(study: Study[S]) -> np.ndarray:
    """For each input, the first of those that are nearly the same image, as the frames of a burst are."""
    own, firsts = _prints(study, study.data, with_features=False), np.arange(len(study.data))
    nearest, likeness = _nearest(own.thumbnails, own.thumbnails, _detail)
    rows, ranks = np.nonzero(likeness >= SMALL_COPY)
    links = scipy.sparse.coo_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), shape=(len(nearest),) * 2)
    family = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    firsts[own.index] = own.index[np.unique(family, return_index=True)[1][family]]
    return firsts


def _prints(study: Study[S], data: Dataset, with_features: bool) -> _Prints:
    layers = study.subject.feature_layers if with_features else []
    job = partial(_of_batch, Surveyed(layers, FEATURES) if layers else None)
    return study.executor.run(job, study.sources(layers, data), step="Looking for copies", counted=False)


def _of_batch(surveyed: Surveyed | None, batch: Batch) -> _Prints:
    images = batch.model.images
    grey = [open_upright(each).convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC) for each in images.pixels]
    features = surveyed.looks_of(batch.model.observe().statistics[0])[:, : len(surveyed.maps)] if surveyed else None
    return _Prints(batch.indices, np.array(grey), images.fits[:, :2], features)


def _nearest(own: np.ndarray, theirs: np.ndarray, unit: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each of the own rows: the most alike of theirs, down to the rival, and the correlations with those."""
    vectors = np.concatenate([unit(own[at : at + ROWS]) for at in range(0, len(own), ROWS)])
    rows, best = np.zeros((len(own), 0), int), np.zeros((len(own), 0), np.float32)
    for start in range(0, len(theirs), ROWS):
        others, kept = unit(theirs[start : start + ROWS]), []
        for part in (slice(at, at + ROWS) for at in range(0, len(own), ROWS)):
            values = np.hstack([best[part], vectors[part] @ others.T])
            names = np.hstack([rows[part], np.broadcast_to(start + np.arange(len(others)), (len(values), len(others)))])
            top = np.argpartition(-values, min(RIVAL, values.shape[1]) - 1, axis=1)[:, :RIVAL]
            kept.append([np.take_along_axis(each, top, axis=1) for each in (names, values)])
        rows, best = map(np.concatenate, zip(*kept, strict=True))
    order = np.argsort(-best, axis=1, kind="stable")
    return np.take_along_axis(rows, order, axis=1), np.take_along_axis(best, order, axis=1)


def _band(images: np.ndarray) -> np.ndarray:
    """Without the finest grain, which compression changes, and the coarsest shape, which a whole class shares."""
    values = images.astype(np.float32)
    return np.asarray(
        scipy.ndimage.gaussian_filter(values, 1.0, axes=(-2, -1))
        - scipy.ndimage.gaussian_filter(values, 2.4, axes=(-2, -1))
    )


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    return _unit(_band(thumbnails)[:, ::2, ::2].reshape(len(thumbnails), -1))


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-3))


def _blurred_likeness(first: np.ndarray, second: np.ndarray) -> float:
    pair = np.array([first, second], np.float32)
    blurred = np.array([scipy.ndimage.gaussian_filter(pair, each, axes=(1, 2)) for each in BLURS])
    return max(float((_detail(blurred[:, side]) @ _detail(pair)[1 - side]).max()) for side in (0, 1))


def _whole(data: Dataset, index: int, size: np.ndarray) -> Image.Image:
    """In grey, with its own proportions."""
    width, height = np.maximum(np.rint(4 * SIDE * size / size.max()), 8).astype(int).tolist()
    return open_upright(decode(data.take(np.array([index])), Frame(height, width, 1))[0].pixels[0])


def _is_equal_everywhere(first: Image.Image, second: Image.Image) -> bool:
    """Where all the images show one scene, a small part is all that tells two apart."""
    one, other = (np.asarray(each.resize((2 * SIDE, 2 * SIDE)), int) for each in (first, second))
    return bool(np.abs(one - other).max() <= LEVELS)


def _cut_likeness(first: Image.Image, second: Image.Image) -> float:
    """The correlation of the two wholes, or of one with the part of the other that fits it best."""
    wholes = _detail(np.array([each.resize((SIDE, SIDE)) for each in (first, second)]))
    best = float(wholes[0] @ wholes[1])
    for whole, part in ((first, second), (second, first)):
        fit = partial(_fit, _band(np.asarray(whole.reduce(2))), part)
        rough = max(CUTS, key=fit)
        best = max(best, *(fit(min(rough * factor, 1)) for factor in (0.975, 0.988, 1, 1.012, 1.025)))
    return best


def _fit(whole: np.ndarray, part: Image.Image, share: float) -> float:
    from skimage.feature import match_template  # slow to import

    factor = share * min(whole.shape[1] / part.width, whole.shape[0] / part.height)
    template = _band(np.asarray(part.resize((max(round(part.width * factor), 1), max(round(part.height * factor), 1)))))
    inner = template[3:-3, 3:-3]  # the filter's edge is not the whole's
    return float(match_template(whole, inner).max()) if min(inner.shape) >= 8 and inner.std() > 0.5 else 0.0
