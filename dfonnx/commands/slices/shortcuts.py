"""A patch on which a class hangs, proved by covering it and by pasting it (docs/methods.md, "Shortcuts")."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.commands.slices.result import Shortcut
from dfonnx.commands.slices.survey import Surveyed, take_survey
from dfonnx.commands.slices.weak import leading_maps
from dfonnx.data.images.pictures import outlined, thumbnail
from dfonnx.geometry import Fitted
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.options.shared import Settings
from dfonnx.study.patches import boxes_around, find_peaks, is_spatial
from dfonnx.study.snapshots import fitted_images, predict_on
from dfonnx.study.study import Study
from dfonnx.tasks.misfit import class_title
from dfonnx.tasks.predictions import Predictions

FEWEST = 24  # images that get the class, and as many that do not
MOST_CLASSES, MAPS_A_CLASS = 24, 4
SAMPLE = 1000
TRYING, PROVING = 8, 48  # images
ROOMY, SIDE = 0.36, 0.25  # of the image's side: the box that screens a map, and the one that proves
SCREENED, LOST, TAKEN = 0.5, 0.6, 0.3
STEADY = 8  # grey levels
STEPS = tuple(sorted(itertools.product((0, -0.08, 0.08), repeat=2), key=np.count_nonzero))


@dataclass(frozen=True, eq=False)
class Patch:
    """A box that follows one map's peak."""

    number: int  # of the class
    layer: Layer
    channel: int
    step: tuple[float, ...] = (0, 0)  # from the peak, in shares of the image


@dataclass(frozen=True, eq=False)
class Proof:
    patch: Patch
    index: np.ndarray  # of images that lose the class when the patch is covered
    donors: Fitted
    boxes: np.ndarray
    lost: float
    taken: float
    convert: np.ndarray  # an image that takes the class from the first donor's patch

    def pasted_on(self, pixels: np.ndarray) -> np.ndarray:
        return _pasted(pixels, self.donors.pixels, self.boxes)


class Shortcuts:
    """From a survey's indices, answers and means. It needs no labels."""

    def __init__(
        self, study: Study[Settings], surveyed: Surveyed, index: np.ndarray, answers: np.ndarray, looks: np.ndarray
    ) -> None:
        self.study, self.surveyed, self.index, self.answers = study, surveyed, index, answers
        self.maps, self.means = surveyed.maps, looks[:, : surveyed.blocks[-1].stop]
        counts = np.bincount(answers[answers >= 0], minlength=1)
        self.classes = np.flatnonzero((counts >= FEWEST) & (counts <= len(answers) - FEWEST)).tolist()
        self.shifts = {number: self._shifts(number) for number in self.classes}

    def proofs(self) -> list[Proof]:
        likely = sorted(self.classes, key=lambda number: -self.shifts[number].max())[:MOST_CLASSES]
        return sorted(filter(None, map(self._prove, likely)), key=lambda each: -each.lost)

    def boxes(self, patch: Patch, images: Fitted) -> np.ndarray:
        places = find_peaks(self.study, self.surveyed.layers, [(patch.layer, patch.channel)], images).places[:, 0]
        return boxes_around(places + patch.step, SIDE, images.pixels.shape[1:3])

    def without(self, proof: Proof, images: Fitted, others: np.ndarray) -> np.ndarray:
        """These images of its class with as little as possible changed, because a model could learn the cover too.

        A mark that is the same in all of them, and in one place, gets what the `others` usually have there.
        """
        mark, usual = (np.median(each[:PROVING], axis=0) for each in (proof.donors.pixels, others))
        is_steady = np.median(np.abs(proof.donors.pixels - mark), axis=0).max(axis=2) <= STEADY
        is_mark, is_near = is_steady & (np.abs(mark - usual).max(axis=2) > 4 * STEADY), np.zeros_like(is_steady)
        for left, top, right, bottom in proof.boxes:
            is_near[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = True

        def erased(pixels: np.ndarray) -> np.ndarray:
            has_it = is_mark & is_near & (np.abs(pixels - mark.astype(np.int16)).max(axis=3) <= 3 * STEADY)
            return np.where(has_it[..., None], usual, pixels).astype(np.uint8)

        if np.mean(self._answers(erased(proof.donors.pixels)) != proof.patch.number) >= LOST:
            return erased(images.pixels)
        return covered(images.pixels, self.boxes(proof.patch, images))

    def described(self, proof: Proof) -> Shortcut:
        study, number, box, donor = self.study, proof.patch.number, proof.boxes[0], proof.donors.pixels[:1]
        source = proof.donors.transform(0).inverse()
        corners = np.clip(source.points(box.reshape(2, 2)), 0, source.target).round(1).ravel().tolist()
        panels = (
            outlined(donor[0], box),
            covered(donor, box[None])[0],
            proof.convert,
            proof.pasted_on(proof.convert[None])[0],
        )
        pictures = [
            study.recorder.attach(f"pictures/shortcut-{number}-{at}.png", thumbnail(each))
            for at, each in enumerate(panels if study.settings.out else ())
        ]
        block = self.surveyed.blocks[self.surveyed.layers.index(proof.patch.layer)]
        words = (
            f"The model knows {class_title(number, study.names)} by one small patch{_where(proof.boxes, donor)}. "
            f"Covered, {proof.lost:.0%} of the images that show it lose the class. Pasted on other images, "
            f"{proof.taken:.0%} of them take it."
        )
        maps = leading_maps(self.maps[block], np.maximum(self.shifts[number][block], 0))
        return Shortcut(
            study.data.id(int(proof.index[0])), corners, number, proof.taken, proof.lost, maps, words, pictures
        )

    def _shifts(self, number: int) -> np.ndarray:
        own, others = (
            self.means[self.answers == number][:1000],
            self.means[np.flatnonzero(self.answers != number)[:: 1 + len(self.answers) // 2000]],
        )
        spread = np.sqrt((own.var(axis=0) + others.var(axis=0)) / 2)
        return np.asarray((own.mean(axis=0) - others.mean(axis=0)) / (spread + 0.02 * np.median(spread) + 1e-12))

    def _prove(self, number: int) -> Proof | None:
        """Some images choose the map and the box, and others prove them."""
        shifts = self.shifts[number]
        leaders = [block.start + int(shifts[block].argmax()) for block in self.surveyed.blocks]
        leaders = [at for at in leaders if is_spatial(self.maps[at][0])]
        if not leaders:
            return None
        # The last layers tell a class best, but their peaks say least of the place. So each depth gets its turn.
        columns = [max(part, key=shifts.__getitem__) for part in np.array_split(leaders, MAPS_A_CLASS) if len(part)]
        own = np.flatnonzero(self.answers == number)
        strength = (self.means[own][:, columns] / (self.means[own][:, columns].std(axis=0) + 1e-12)).sum(axis=1)
        strongest = own[np.argsort(-strength, kind="stable")[: max(FEWEST, len(own) // 2)]]
        index = keyed.shuffled(self.study.shared.seed, "shortcuts", self.index[strongest])
        images = fitted_images(self.study, self.study.subject, index[:TRYING])
        maps = [self.maps[at] for at in columns]
        places = find_peaks(self.study, self.surveyed.layers, maps, images).places.swapaxes(0, 1)
        screened = self._margins(number, images, places, ROOMY)
        if (screened < 0).mean(axis=1).max() < SCREENED:
            return None
        trials = list(itertools.product(STEPS, np.argsort(screened.mean(axis=1), kind="stable")[:2]))
        margins = self._margins(number, images, np.array([places[at] + step for step, at in trials]), SIDE)
        step, at = trials[best := margins.mean(axis=1).argmin()]
        fresh = index[TRYING : TRYING + PROVING]
        return (
            self._tested(Patch(number, maps[at][0], maps[at][1], step), fresh)
            if (margins[best] < 0).mean() >= SCREENED
            else None
        )

    def _tested(self, patch: Patch, index: np.ndarray) -> Proof | None:
        study, number = self.study, patch.number
        images = fitted_images(study, study.subject, index)
        boxes = self.boxes(patch, images)
        loses = self._answers(covered(images.pixels, boxes)) != number
        if loses.mean() < LOST:
            return None
        others = keyed.sample(study.shared.seed, "shortcuts", self.index[self.answers != number], 2 * PROVING)
        hosts, rows = fitted_images(study, study.subject, others).pixels, np.flatnonzero(loses)
        takes = self._answers(_pasted(hosts, images.pixels[rows], boxes[rows])) == number
        if takes.mean() < TAKEN:
            return None
        rows = np.roll(rows, -takes.argmax())  # so that the first is one that was seen to work
        rates = float(loses.mean()), float(takes.mean())
        return Proof(patch, index[rows], images[rows], boxes[rows], *rates, hosts[takes.argmax()])

    def _margins(self, number: int, images: Fitted, places: np.ndarray, side: float) -> np.ndarray:
        """[set of places, image]: how safely each keeps the class when its place is covered."""
        shown = [covered(images.pixels, boxes_around(each, side, images.pixels.shape[1:3])) for each in places]
        seen = self._predictions(np.concatenate(shown))
        return self.study.task.margin(seen, np.full(len(seen), number)).reshape(len(places), -1)

    def _answers(self, pixels: np.ndarray) -> np.ndarray:
        return self.study.task.answers(self._predictions(pixels))

    def _predictions(self, pixels: np.ndarray) -> Predictions:
        return predict_on(self.study, self.study.subject.untouched, Fitted.as_they_are(pixels))


def shortcut_classes(study: Study[Settings]) -> list[int]:
    """On a sample, for a command whose own work lies elsewhere. Like a health check's, its passes are not counted."""
    passes, surveyed = study.executor.passes, Surveyed.among(study.subject.layers)
    sample = replace(study.sampled(SAMPLE), labels=None)
    survey = take_survey(sample, surveyed)
    assert survey.outcomes.candidate.answers is not None
    proofs = Shortcuts(
        sample, surveyed, survey.outcomes.index, survey.outcomes.candidate.answers, survey.looks
    ).proofs()
    study.executor.passes = passes
    return [each.patch.number for each in proofs]


def covered(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each box in the usual colour of the ring around it."""
    pixels = pixels.copy()
    for image, (left, top, right, bottom) in zip(pixels, boxes, strict=True):
        ring = np.zeros(image.shape[:2], bool)
        ring[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
        ring[top:bottom, left:right] = False
        image[top:bottom, left:right] = np.median(image[ring], axis=0)
    return pixels


def _pasted(pixels: np.ndarray, donors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each image with the next donor's patch, in the place that it has there."""
    pixels = pixels.copy()
    for image, (donor, (left, top, right, bottom)) in zip(pixels, itertools.cycle(zip(donors, boxes, strict=True))):
        image[top:bottom, left:right] = donor[top:bottom, left:right]
    return pixels


def _where(boxes: np.ndarray, pixels: np.ndarray) -> str:
    """Nothing for a patch that moves about."""
    thirds = (1.5 * (boxes[:, :2] + boxes[:, 2:]) / pixels.shape[2:0:-1]).astype(int)
    cells, counts = np.unique(thirds, axis=0, return_counts=True)
    across, down = cells[counts.argmax()]
    words = f"{('top', '', 'bottom')[down]} {('left', '', 'right')[across]}".strip() or "middle"
    return f", at the {words}" if counts.max() >= 0.7 * len(boxes) else ""
