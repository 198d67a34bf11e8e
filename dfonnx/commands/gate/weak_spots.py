"""What an average hides: known groups, rare classes, and a kind of image on which another model lost heavily."""

from collections.abc import Iterator

from dfonnx.commands.gate.evidence import Evidence
from dfonnx.commands.slices.finding import FEWEST_IMAGES
from dfonnx.commands.slices.groups import CHANGED, measure_changes, measure_groups
from dfonnx.commands.slices.operating import operating_points
from dfonnx.commands.slices.result import Weaknesses, WeakSlice
from dfonnx.commands.slices.survey import Surveyed, take_looks
from dfonnx.commands.slices.weak import Slicing, Worth, measure_title
from dfonnx.notes import Note, fault
from dfonnx.report.formats import percent

HEAVY = 0.15  # of an image's measure, lost on a slice
FEWEST_LOST = 12  # images. Fewer cannot make a slice


def weaknesses(evidence: Evidence, leaked: list[str]) -> Weaknesses:
    study, seen = evidence.study, evidence.outcomes
    return Weaknesses(
        slices=_slices(evidence),
        slice_measure=measure_title(study),
        groups=measure_groups(study, seen),
        changes=measure_changes(study, seen) if study.is_retrained or study.settings.group_by else [],
        leaked=leaked,
        operating_points=operating_points(study, seen, [each.value for each in evidence.limits if each.of == "recall"]),
    )


def heavy_losses(found: Weaknesses) -> Iterator[Note]:
    for each in found.slices:
        if each.baseline is not None and (loss := each.baseline - each.value) >= HEAVY:
            words = (
                f"on one kind of image, of which there are {len(each.ids):,}, the {found.slice_measure} fell from "
                f"{percent(each.baseline)} to {percent(each.value)}"
            )
            remedy = f"{each.description} Train with more such images, or accept the loss with --allow slice_lost."
            yield fault("slice_lost", loss, HEAVY, words, remedy)
            return


def _slices(evidence: Evidence) -> list[WeakSlice]:
    study, worth = evidence.study, Worth.of(evidence.study, evidence.outcomes)
    if not (worth and worth.before is not None and (worth.losses >= CHANGED).sum() >= FEWEST_LOST):
        return []
    if not (study.is_retrained and study.subject.layers) or len(worth.rows) < FEWEST_IMAGES or study.doubt:
        return []
    surveyed = Surveyed.among(study.subject.layers)
    looks = take_looks(study, surveyed, evidence.outcomes.index)
    return Slicing(study, surveyed, evidence.outcomes, looks, worth).slices()
