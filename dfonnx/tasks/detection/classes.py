"""Which class each of a detector's numbers stands for, and matching the labels' classes to those."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.annotations import Objects
from dfonnx.data.labels.boxes import box_labels
from dfonnx.data.labels.classes import read_classes
from dfonnx.data.labels.known_classes import COCO_80, COCO_91
from dfonnx.data.labels.matching import Labels
from dfonnx.tasks.decoders.decoder import Decoder
from dfonnx.tasks.detection.boxes import Boxes
from dfonnx.tasks.predictions import as_rows

NUMBERINGS = {80: COCO_80, 90: COCO_91[1:], 91: COCO_91}


@dataclass(frozen=True, eq=False)
class _Partial(Objects):
    """Labels of a data set that covers only some of the model's classes, as VOC's do of COCO's."""

    covered: np.ndarray


def labelled_classes(found: Boxes, label: Any) -> Boxes:
    """Without the boxes that the labels could neither confirm nor refute."""
    return found[np.isin(found.classes, label.covered)] if isinstance(label, _Partial) else found


def own_names(decoder: Decoder, given: Any) -> list[str] | None:
    if given is None:
        return list(decoder.names) or None
    numbered_with_gaps = _coco(decoder, 0) or ()
    listed = read_classes(given, 0 if numbered_with_gaps else decoder.class_count)
    # COCO's classes are usually listed as 80, also for a model that numbers them up to 90.
    if len(listed) == len(COCO_80) < len(numbered_with_gaps):
        names = iter(listed)
        return [next(names) if name in COCO_80 else name for name in numbered_with_gaps]
    return read_classes(given, decoder.class_count)


def assumed_names(decoder: Decoder, highest: int) -> list[str]:
    """`highest` is the highest class that the model has been seen to give."""
    return list(_coco(decoder, highest) or ())


def read_boxes(
    data: Dataset, names: list[str], offset: int, decoder: Decoder, highest: int
) -> tuple[Labels | None, list[str]]:
    bare, theirs = box_labels(replace(data, class_map=None), [], 0)
    if bare is None:
        return None, names
    fits = len(theirs) == decoder.class_count or (
        not decoder.class_count and highest < len(theirs) and not decoder.counts_gaps
    )
    taken_for_coco = not names and not fits
    if taken_for_coco:
        names = assumed_names(decoder, highest) or (list(COCO_80) if not decoder.class_count else [])
        if not names and (not all(name.isdecimal() for name in theirs) or len(theirs) > decoder.class_count):
            warning = (
                f"The labels have {len(theirs)} classes, and the model has {decoder.class_count} that it does not "
                "name. List the model's with --classes FILE."
            )
            return replace(bare, known=np.zeros(len(data), bool), unmatched=theirs, warning=warning), names
    labels, names = box_labels(data, names, offset)
    # Whoever labelled a selection was offered all the classes, though an export may name only those that occur.
    if labels and data.audit is None and len(theirs) < len(set(names) - {"N/A", ""}):
        covered = np.unique(np.concatenate([each.classes for each in labels.values]))
        labels = replace(labels, values=as_rows([_Partial(**vars(each), covered=covered) for each in labels.values]))
    return labels and replace(labels, assumed=labels.assumed or (taken_for_coco and bool(names))), names


def _coco(decoder: Decoder, highest: int) -> Any:
    if decoder.counts_gaps and not decoder.class_count:
        return NUMBERINGS[90]
    return NUMBERINGS.get(decoder.class_count or (91 if 80 <= highest < 91 else 0))
