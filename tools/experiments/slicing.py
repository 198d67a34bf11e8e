"""How purely `slices` finds a change to 5% of the images, beside other ways to find it."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import dfonnx
from dfonnx.commands.slices.options import SlicesSettings
from dfonnx.commands.slices.survey import Surveyed, take_survey
from dfonnx.study.opening import open_study
from experiments.common import Subject, table
from experiments.shifts import HELD_OUT, TUNING

SHARE, CLUSTERS, FIRST = 0.05, 25, 3
CHANGES = {
    **{name: TUNING[name] for name in ("noise of 12 levels", "haze", "rain 3", "pixelate 3", "JPEG at quality 25")},
    **{name: HELD_OUT[name] for name in ("blur of 0.8 px", "dark", "motion_blur 3", "impulse_noise 3", "fog 3")},
}


def run(subjects: Sequence[Subject], args: argparse.Namespace) -> None:
    for subject in subjects:
        if isinstance(subject.data, str):
            _of_detector(subject, Path(subject.data))
            continue
        images, labels = subject.data
        rows = []
        for number, (name, change) in enumerate(CHANGES.items()):
            group, changed = np.random.default_rng(number).random(len(labels)) < SHARE, images.copy()
            changed[group] = change(images[group])
            found = dfonnx.slices(subject.model, (changed, labels), **subject.options).slices
            features, chances = _last_layer(subject, changed, labels)
            wrong, losses = chances.argmax(axis=1) != labels, -np.log(chances[np.arange(len(labels)), labels] + 1e-12)
            rivals = [
                [np.array(each.ids, int) for each in found],
                _worst(KMeans(CLUSTERS, random_state=0).fit_predict(features), wrong),
                _worst(_domino(features, labels, chances), wrong),
                [np.argsort(-losses)[: group.sum()]],
            ]
            rows.append([name, wrong[group].mean(), *(_purity(each, group) for each in rivals)])
        rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
        header = ("Change", "Its error rate", "`slices`", "k-means on the last layer", "Domino", "Highest losses")
        table(
            f"{subject.name}: the purest of the first three slices",
            header,
            ([r[0], *(f"{x:.2f}" for x in r[1:])] for r in rows),
            subject.name,
        )


def _of_detector(subject: Subject, labels: Path) -> None:
    """COCO's labels, with images/ beside them. There are few photos, so three in ten are changed."""
    photos, rows = sorted((labels.parent / "images").iterdir()), []
    for name in ("impulse_noise 3", "pixelate 3", "haze"):
        with tempfile.TemporaryDirectory() as folder:
            changed = {each.name for at, each in enumerate(photos) if at % 10 < 3}
            for photo in photos:
                pixels = np.array(Image.open(photo).convert("RGB"))[None]
                Image.fromarray((CHANGES[name](pixels) if photo.name in changed else pixels)[0]).save(
                    Path(folder, photo.name), quality=95
                )
            found = dfonnx.slices(subject.model, folder, labels=labels, **subject.options).slices[:1]
        shares = [(len(each.ids), f"{len(changed.intersection(each.ids)) / len(each.ids):.2f}") for each in found]
        rows.append([name, *(shares or [(0, "none found")])[0]])
    table(f"{subject.name}: the first slice", ("Change", "Images", "Share that was changed"), rows, subject.name)


def _purity(slices: Sequence[np.ndarray], group: np.ndarray) -> float:
    return max((float(group[rows].mean()) for rows in slices[:FIRST]), default=0.0)


def _worst(clusters: np.ndarray, wrong: np.ndarray) -> list[np.ndarray]:
    """Those of 20 images or more, by their error rates."""
    parts = [np.flatnonzero(clusters == each) for each in np.unique(clusters)]
    return sorted((rows for rows in parts if len(rows) >= 20), key=lambda rows: -wrong[rows].mean())


def _last_layer(subject: Subject, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with open_study("slices", subject.model, (images, labels), SlicesSettings(**subject.options)) as study:
        survey = take_survey(study, Surveyed(study.subject.feature_layers))
    assert survey.outcomes.candidate.chances is not None
    return survey.looks[:, : survey.looks.shape[1] // 2], survey.outcomes.candidate.chances


@threadpool_limits.wrap(limits=1)
def _domino(features: np.ndarray, labels: np.ndarray, chances: np.ndarray, weight: float = 10) -> np.ndarray:
    """The error-aware mixture of Eyuboglu and others (2022): a diagonal Gaussian, a label and an answer a slice.

    It starts from the cells of the confusion matrix, one for each of its 100 slices, and reads the model's last layer.
    """
    count, random = chances.shape[1], np.random.default_rng(0)
    values, truth = PCA(min(128, features.shape[1])).fit_transform(features), np.eye(count)[labels]
    cells = (truth[:, :, None] * chances[:, None]).reshape(len(labels), -1)
    shares = cells[:, np.resize(np.argsort(-cells.sum(axis=0)), 100)] + 1e-3 * random.random((len(labels), 100))
    for _ in range(30):
        shares /= shares.sum(axis=1, keepdims=True)
        sizes = shares.sum(axis=0)[:, None] + 1e-9
        centres = shares.T @ values / sizes
        variances = np.maximum(shares.T @ values**2 / sizes - centres**2, 0) + 1e-6
        logs = values @ (centres / variances).T - values**2 @ (0.5 / variances).T
        logs += np.log(sizes[:, 0]) - (centres**2 / variances + np.log(variances)).sum(axis=1) / 2
        logs += weight * sum(np.log(each @ (shares.T @ each / sizes).T + 1e-12) for each in (truth, chances))
        shares = softmax(logs, axis=1)
    return np.asarray(shares.argmax(axis=1))
