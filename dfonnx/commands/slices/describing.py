"""A group of images in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dfonnx.commands.slices.groups import groupings
from dfonnx.geometry import Fitted
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.study.snapshots import fitted_images
from dfonnx.study.study import Study
from dfonnx.tasks.misfit import class_title

SAMPLE = 120  # images a side
TELLING = 0.8  # how often one of the group has more of a property than one of the others
MOSTLY = 0.7
# What an image with less of each property is, and one with more.
WORDS = (
    ("darker", "brighter"),
    ("lower in contrast", "higher in contrast"),
    ("blurrier", "sharper or grainier"),
    ("", "more striped from side to side"),
    ("", "more striped from top to bottom"),
    ("greyer", "more colourful"),
    ("bluer", "redder"),
    ("", "greener"),
    ("smaller", "larger"),
    ("taller", "wider"),
)


def contrasts(study: Study[ModelSettings], own: np.ndarray, others: np.ndarray) -> list[str]:
    """Sentences on what sets the inputs `own` apart from the `others`."""
    return list(filter(None, [*_by_columns(study, own, others), _looks(study, own, others)]))


def _looks(study: Study[ModelSettings], own: np.ndarray, others: np.ndarray) -> str:
    """A sentence on how the inputs `own` differ from the `others`, or nothing."""
    inside, outside = (
        _properties(fitted_images(study, study.subject, keyed.sample(0, "looks", each, SAMPLE)))
        for each in (own, others)
    )
    shares = np.sign(inside[:, None] - outside).mean(axis=(0, 1)) / 2 + 0.5
    telling = [at for at in np.argsort(-np.abs(shares - 0.5)) if max(shares[at], 1 - shares[at]) >= TELLING]
    words = [word for at in telling if (word := WORDS[at][int(shares[at] > 0.5)])][:3]
    return (
        f"They are {', '.join(words[:-1]) + ' and ' * (len(words) > 1) + words[-1]} than the others." if words else ""
    )


def _by_columns(study: Study[ModelSettings], own: np.ndarray, others: np.ndarray) -> Iterator[str]:
    """A value of the table, or a folder, that most of them share and few others have."""
    for title, cells in groupings(study.data).items():
        value, count = Counter(cells[index] for index in own).most_common(1)[0]
        elsewhere = np.mean([cells[index] == value for index in others])
        if value and count >= MOSTLY * len(own) and elsewhere <= count / len(own) / 3:
            yield f"{count / len(own):.0%} of them have the {title} '{value}', against {elsewhere:.0%} of the others."


def by_classes(labels: np.ndarray, answers: np.ndarray, names: Sequence[str]) -> str:
    """Of a classifier, from the group's labels and answers."""
    counts, wrong = np.bincount(labels), answers[(answers != labels) & (answers >= 0)]
    words = f"They are of {np.count_nonzero(counts)} classes"
    if counts.max() >= MOSTLY * len(labels):
        words = f"{counts.max() / len(labels):.0%} of them are of {class_title(int(counts.argmax()), [*names])}"
    if len(wrong) and (votes := np.bincount(wrong)).max() >= len(wrong) / 2:
        words += f", and most wrong answers are {class_title(int(votes.argmax()), [*names])}"
    return f"{words}."


def _properties(images: Fitted) -> np.ndarray:
    """[image, property], in the order of `WORDS`."""
    rows = []
    for pixels, (width, height, *_) in zip(images.pixels, images.fits, strict=True):
        colours = np.broadcast_to(pixels.astype(np.float32), (*pixels.shape[:2], 3))
        grey, (red, green, blue) = colours.mean(axis=2), colours.mean(axis=(0, 1))
        spread, bends = grey.std() + 1, [np.diff(grey, 2, axis) for axis in (1, 0)]
        grain = [np.abs(each).sum() / max(each.size, 1) + 0.1 for each in bends]
        stripes = [np.abs(each.sum(axis=axis)).sum() / (np.abs(each).sum() + 1) for axis, each in enumerate(bends)]
        tints = np.ptp(colours, axis=2).mean(), red - blue, 2 * green - red - blue
        rows.append((grey.mean(), spread, sum(grain) / spread, *stripes, *tints, width * height, width / height))
    return np.array(rows)
