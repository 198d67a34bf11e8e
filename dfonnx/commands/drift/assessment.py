"""What drift, adapt, select and gate need to know of the data against a reference. Each part is measured once."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from dfonnx.commands.drift.calibration import MOST_CLASSES, apart
from dfonnx.commands.drift.estimate import estimate
from dfonnx.commands.drift.minority import MOST_NEW, Minority, surveyed_for_drift, take_crowd
from dfonnx.commands.drift.opinions import Judge, Opinions
from dfonnx.commands.drift.profile_file import load_profile
from dfonnx.commands.drift.realignment import FEWEST_OF_CLASS, Realigner, Realignment
from dfonnx.commands.drift.reference import KnownImages, Reference
from dfonnx.commands.drift.resemblance import resemblances
from dfonnx.commands.drift.result import EstimatedAccuracy, KnownData, Resemblance
from dfonnx.commands.drift.sample import FEWEST_IMAGES, Sample, drawn, take_sample
from dfonnx.commands.drift.testing import Difference, Whitening, differ
from dfonnx.errors import SettingsError
from dfonnx.graph.edits.realigning import realigned
from dfonnx.options.shared import KnownSettings
from dfonnx.study.profile import Profile
from dfonnx.study.saved import is_profile

# Changed images bias the answers, a realigned model's too. Only a larger change of mix than that is believed.
MIX_UNDER_DRIFT = 0.4
FEW_IMAGES = 100
MOST_UNSEEN = 0.15  # of the data, in classes that the reference hardly has


class Assessment:
    def __init__(self, profile: Profile[KnownSettings]) -> None:
        self.study = study = profile.study
        source = study.settings.reference
        if source is None:
            raise SettingsError(
                f"{study.command} needs known images to compare with, such as the validation set. "
                "Add --reference DATA, or a profile that --save-profile wrote."
            )
        study.subject.require_layers("measuring drift")
        self.reference: Reference
        study.subject.require_graph("measuring drift")
        if is_profile(source):
            if study.settings.reference_labels is not None:
                study.warn("--reference-labels has no effect on a profile, which keeps those that it was made with.")
            self.reference = load_profile(Path(source), study.subject)
        else:
            self.reference = KnownImages(study, profile.reference)

    @cached_property
    def sample(self) -> Sample:
        return take_sample(self.study, self.study.data, drawn(self.study, self.study.data))

    @cached_property
    def difference(self) -> Difference:
        known, sample, study = self.reference.sample, self.sample, self.study
        found = differ(known.looks, sample.looks, np.vstack([known.contents, sample.contents]), study.settings.seed)
        if broken := int((~sample.finite).sum()):
            study.warn(
                f"The model gives NaN or infinity on {broken:,} of {len(sample.index):,} images that were tried."
            )
        if found.significant and not found.controlled:
            study.warn(
                "The reference has hardly any image of the classes that the model sees in the data, so a changed class "
                "mix cannot be told from changed images. Add such images to the reference."
            )
        return found

    @property
    def is_thin(self) -> bool:
        """Whether a small change would go unseen."""
        return min(len(self.reference.sample.index), len(self.sample.index)) < FEW_IMAGES

    def warn_if_too_few(self) -> None:
        """For a command whose answer may rest on there being no drift."""
        if self.is_thin and not self.drifted:
            self.study.warn(
                f"With under {FEW_IMAGES} images on a side, a small change would go unseen. Use 200 or more."
            )

    @property
    def drifted(self) -> bool:
        return self.difference.significant

    @cached_property
    def minority(self) -> Minority | None:
        study = self.study
        if (known := self.reference.crowd) is None:
            study.warn(f"{self.reference.name} cannot show a change to a few of the images. Save the profile again.")
            return None
        new = take_crowd(study, study.data, drawn(study, study.data, MOST_NEW))
        return Minority(known, new, surveyed_for_drift(study.subject.layers).blocks)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The inputs of each new kind of image, where those are a minority."""
        minority = self.sample and self.minority  # the sample refuses too few images
        return [minority.new.index[rows] for rows in minority.groups] if minority else []

    @property
    def new_share(self) -> float:
        return sum(map(len, self.groups)) / len(self.minority.new.index) if self.minority else 0.0

    @cached_property
    def realignment(self) -> Realignment | None:
        """None where nothing drifted, or the model cannot be realigned."""
        if not self.drifted or not (targets := self.reference.targets):
            return None
        assert self.reference.standing
        return Realigner(self.study, self.sample.index, targets, self.reference.standing.calibration).search()

    @cached_property
    def realigned(self) -> onnx.ModelProto:
        """The file's own graph, with the best corrections."""
        assert self.realignment
        model = self.study.subject.require_graph("realigning").model
        return realigned(model.proto, self.realignment.best.corrections, model.folder)

    @cached_property
    def judge(self) -> Judge | None:
        """Whose opinion says how likely an answer is to be right. None unless the model is a classifier."""
        subject, standing = self.study.subject, self.reference.standing
        if self.realignment:
            variant = subject.rewritten(subject.require_graph("realigning").scoring(self.realigned))
            return Judge(self.realignment.best.calibration, variant, self.realignment.belief)
        if standing and not self.drifted and self.class_mix_changed:
            return Judge(standing.calibration.for_pool(self.sample.contents))
        return Judge(standing.calibration) if standing else None

    @cached_property
    def mixes(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes' shares in the reference and in the data, as the best model at hand sees them."""
        contents = self._contents
        if self.realignment and contents.shape[1] <= MOST_CLASSES:
            calibration = self.realignment.best.calibration
            return calibration.shares, calibration.mix
        return self.reference.sample.contents.mean(axis=0), contents.mean(axis=0)

    @cached_property
    def class_mix_changed(self) -> bool:
        known = self.reference.sample.contents
        if not known.size or not differ(known, self._contents, seed=self.study.settings.seed).significant:
            return False
        if self.drifted and self.difference.controlled and not (self.realignment and known.shape[1] <= MOST_CLASSES):
            self.study.warn(
                "The model finds other classes than in the reference, but the changed images may cause that."
            )
            return False
        return not self.realignment or apart(*self.mixes) > MIX_UNDER_DRIFT

    @property
    def known(self) -> KnownData:
        reference = self.reference
        accuracy = reference.standing.accuracy if reference.standing else None
        return KnownData(reference.name, len(reference.sample.index), accuracy, not isinstance(reference, KnownImages))

    @property
    def lacks_estimate(self) -> str | None:
        """Why the accuracy cannot be estimated, if so."""
        if not self.study.task.exclusive:
            return f"it needs one class an image, which the {self.study.task.kind} task does not have"
        if self.known.accuracy is None:
            return f"it needs labels for 20 or more random images of {self.reference.name}: add --reference-labels FILE"
        return None

    @cached_property
    def whitening(self) -> Whitening:
        return Whitening.of(self.reference.sample.looks)

    @cached_property
    def resembles(self) -> list[Resemblance]:
        return self.resembling(self.sample) if self.drifted else []

    def resembling(self, sample: Sample) -> list[Resemblance]:
        return resemblances(self.reference.signatures, self.whitening, sample.looks)

    @cached_property
    def adapt_helps(self) -> bool:
        """Where confidence cannot judge a realignment, it is trusted only for a change of a kind that it has mended."""
        found = self.realignment
        if not found or not found.helps or self._is_frozen:
            return False
        return bool(self.resembles) if found.is_unfamiliar else True

    @cached_property
    def doubt_of_estimate(self) -> str | None:
        """Why the estimate has no floor, if so."""
        found, standing = self.realignment, self.reference.standing
        if self._is_frozen:
            return f"fewer than {FEWEST_IMAGES} of the images differ from each other"
        if self.drifted and not found:
            return "the images have drifted, and this model cannot be realigned to give a second opinion"
        if found and found.is_unfamiliar:
            return "even after realigning, the model's features are unlike those on the reference"
        if standing and self.judge and len(standing.calibration.shares) <= MOST_CLASSES and self.class_mix_changed:
            rare = standing.calibration.shares * standing.labelled < FEWEST_OF_CLASS
            if self.judge.calibration.mix[rare].sum() > MOST_UNSEEN:
                return "much of the data is of classes that the reference hardly has"
        return None

    def estimate(self, opinions: Opinions) -> EstimatedAccuracy | None:
        """Without the data's labels."""
        standing, judge = self.reference.standing, self.judge
        if self.lacks_estimate or not (standing and judge and opinions.verdicts):
            return None
        moved = apart(judge.calibration.mix, judge.calibration.shares)
        strangeness = self.realignment.strangeness if self.realignment else 0
        found = estimate(opinions.verdicts.chance, standing, self.drifted, moved, strangeness)
        if not self.doubt_of_estimate:  # on a new kind of image, the model may be sure and wrong
            return found if self.drifted else replace(found, low=max(found.low - self.new_share, 0))
        return replace(found, low=0.0, high=min(found.high + found.value * (1 / judge.belief - 1), 1))

    @property
    def _is_frozen(self) -> bool:
        return len(np.unique(self.sample.looks.round(4), axis=0)) < min(FEWEST_IMAGES, len(self.sample.index) / 2)

    @property
    def _contents(self) -> np.ndarray:
        return self.realignment.best.probabilities if self.realignment else self.sample.contents
