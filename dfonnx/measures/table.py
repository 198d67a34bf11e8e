"""The table of measures. A gate's limits and their flags, results, reports and the docs all read it.

A line's `target` names what takes the measure:

    METRIC     a function of the task that returns a `Metric`, which gives each image a row against its label
    LIKENESS   a function of the task, all the answers of two models and the images' digests that returns an `Estimate`
    READING    a function of a gate's evidence and the limit that returns a `Reading`, for what only a gate measures
"""

from dataclasses import dataclass
from typing import Any

from dfonnx.options.techniques import Technique

METRIC, LIKENESS, READING = "metric", "likeness", "reading"


@dataclass(frozen=True)
class Measure(Technique):
    meaning: str = ""  # for the help and the docs. Without one, it is no gate's limit
    title: str = ""  # in a sentence, where that is not its name
    kind: str = METRIC
    higher_is_better: bool = True
    is_share: bool = True  # it lies from 0 to 1, and is written as a percentage
    most: float | None = 1.0  # the highest value that it can take, if it has one
    tasks: tuple[str, ...] = ()  # those that have it, beside any that it leads. Without any, `needs_` decides
    part: str = ""  # of a detector's objects, which the model and the labels must both have
    by: str = ""  # class, operator or criterion: a limit may name one
    flags: tuple[str, ...] = ()  # of min, max and max_drop: the limits that also have an option of their own
    has_drop: bool = False  # like every METRIC, it can be held against the baseline's value
    needs_labels: bool = False  # as every METRIC does
    needs_baseline: bool = False
    reads_answers: bool = True  # it depends on what the task takes the outputs for
    reads_images: bool = True  # without that it needs no evidence, and says nothing of the answers
    is_relative: bool = False  # no model comes near its best value, so a limit on it is no allowed loss
    # What a gate with no limits lets a model lose. It is a share of the baseline's value, unless that can come near 1.
    loss: float = 0.0
    after: str = "select"  # the command that helps when it fails

    def __post_init__(self) -> None:
        if self.kind == METRIC:
            object.__setattr__(self, "needs_labels", True)
            object.__setattr__(self, "has_drop", True)


def _gates(name: str, meaning: str, flag: str, **more: Any) -> Measure:
    """One that only a gate takes."""
    more.setdefault("flags", (flag,))
    return Measure(
        f"commands.gate.readings:{name}", meaning=meaning, kind=READING, higher_is_better=flag == "min", **more
    )


_BOTH: dict[str, Any] = {"flags": ("min", "max_drop")}
_CLASSES: dict[str, Any] = {"needs_labels": True, "needs_classes": True}
_BOXES: dict[str, Any] = {"tasks": ("detection",), "is_relative": True}
_PAIR: dict[str, Any] = {"needs_baseline": True, "after": "compare"}
_VECTORS: dict[str, Any] = {"kind": LIKENESS, "tasks": ("embedding",), "flags": ("min",), **_PAIR}
_ERROR: dict[str, Any] = {"higher_is_better": False, "is_share": False, "most": None}
_SCORES: dict[str, Any] = {"tasks": ("classification", "binary", "multilabel"), "only_when_named": True}
_MAPS: dict[str, Any] = {"reads_answers": False, "is_relative": True}
_COST: dict[str, Any] = {
    "flags": (),
    "is_share": False,
    "most": None,
    "reads_images": False,
    **_PAIR,
    **_MAPS,
    "after": "cost",
}

MEASURES = {
    "accuracy": Measure("measures.accuracy:accuracy", meaning="Accuracy on the clean inputs.", loss=0.02, **_BOTH),
    "estimated_accuracy": _gates(
        "estimated_accuracy",
        "Accuracy as estimated without labels, from a labelled --reference.",
        "min",
        needs_reference=True,
        after="drift",
    ),
    "class_accuracy": _gates(
        "class_accuracy", "The worst class's accuracy.", "min", has_drop=True, **_BOTH, **_CLASSES
    ),
    "worst_group_accuracy": _gates(
        "worst_group_accuracy",
        "The accuracy of the worst group of --group-by.",
        "min",
        has_drop=True,
        needs_labels=True,
        after="slices",
    ),
    "recall": _gates(
        "recall",
        "Recall of this class, or else the worst class's. Of two classes without names, that of class 1.",
        "min",
        by="class",
        **_CLASSES,
    ),
    "specificity": _gates("specificity", "Specificity, for the same class or classes.", "min", by="class", **_CLASSES),
    "mutated_accuracy": _gates(
        "mutated_accuracy", "Accuracy on mutants.", "min", by="operator", needs_labels=True, after="scan"
    ),
    "flip_rate": _gates(
        "flip_rate", "The share of mutants that change the answer.", "max", by="operator", after="scan"
    ),
    "ap": Measure(
        "measures.precision:ap", meaning="COCO's mean average precision.", title="AP", loss=0.07, **_BOTH, **_BOXES
    ),
    "ap50": Measure(
        "measures.precision:ap50",
        meaning="Average precision at an overlap of 0.5.",
        title="AP50",
        flags=("min",),
        **_BOXES,
    ),
    "keypoint_ap": Measure(
        "measures.precision:keypoint_ap",
        meaning="COCO's average precision of the objects' keypoints.",
        title="keypoint AP",
        loss=0.07,
        part="keypoints",
        **_BOXES,
    ),
    "mask_ap": Measure(
        "measures.precision:mask_ap",
        meaning="COCO's average precision of the objects' masks.",
        title="mask AP",
        loss=0.07,
        part="masks",
        **_BOXES,
    ),
    "miou": Measure(
        "measures.iou:miou",
        meaning="The classes' mean intersection over union.",
        title="mIoU",
        loss=0.05,
        tasks=("segmentation",),
        is_relative=True,
        **_BOTH,
    ),
    "exact_match": Measure(
        "measures.accuracy:Accuracy",
        meaning="The share of texts that are read exactly.",
        title="exact match",
        loss=0.04,
        tasks=("text",),
    ),
    "cer": Measure(
        "measures.errors:cer",
        meaning="The edits that the texts need, over their length.",
        title="CER",
        tasks=("text",),
        higher_is_better=False,
        most=None,
    ),
    "psnr": Measure(
        "measures.pictures:psnr",
        meaning="The mean PSNR against the targets, in dB.",
        title="PSNR",
        loss=0.03,
        tasks=("image",),
        is_share=False,
        most=None,
    ),
    "ssim": Measure(
        "measures.pictures:ssim",
        meaning="The mean SSIM against the targets.",
        title="SSIM",
        tasks=("image",),
        is_share=False,
        is_relative=True,
    ),
    "abs_rel": Measure(
        "measures.pictures:abs_rel",
        meaning="The depth's mean relative error, after a scale and a shift.",
        loss=0.1,
        tasks=("depth",),
        **_ERROR,
    ),
    "keypoint_error": Measure(
        "measures.errors:keypoint_error",
        meaning="The keypoints' mean distance from their labels, over the subject's size.",
        title="the keypoints' error",
        loss=0.1,
        tasks=("keypoints",),
        **_ERROR,
    ),
    "mae": Measure(
        "measures.errors:mae",
        meaning="The mean absolute error.",
        title="MAE",
        tasks=("regression",),
        reads_answers=False,
        **_ERROR,
    ),
    "relative_mae": Measure(
        "measures.errors:RelativeErrors",
        meaning="The mean of each number's MAE over its labels' standard deviation.",
        title="relative MAE",
        loss=0.1,
        tasks=("regression",),
        reads_answers=False,
        **_ERROR,
    ),
    "auroc": Measure(
        "measures.ranking:auroc",
        meaning="The area under the ROC curve: of class 1, or the mean of several.",
        title="AUROC",
        **_SCORES,
    ),
    "average_precision": Measure(
        "measures.ranking:average_precision",
        meaning="The same for the curve of precision and recall.",
        title="average precision",
        is_relative=True,
        **_SCORES,
    ),
    "ece": Measure(
        "measures.ranking:Calibration",
        meaning="The expected calibration error, in 15 bins.",
        title="ECE",
        higher_is_better=False,
        **_SCORES,
    ),
    "same_image": Measure("measures.pictures:same_image", title="SSIM"),
    "same_depth": Measure("measures.pictures:same_depth", title="share of the relief"),
    "same_points": Measure("measures.errors:same_points", title="keypoint similarity"),
    "same_answers": Measure("measures.accuracy:Accuracy", title="accuracy"),
    "f1": Measure("measures.precision:f1", title="F1"),
    "agreement": _gates(
        "agreement",
        "The share of answers equal to the baseline's. For boxes their F1, and for masks their mIoU.",
        "min",
        **_PAIR,
    ),
    "boxes_kept": Measure(
        "measures.precision:boxes_kept",
        meaning="The share of either model's boxes that the other has too, at four fifths of the threshold or more.",
        title="the share of boxes that both models find",
        kind=LIKENESS,
        tasks=("detection",),
        only_when_named=True,
        **_PAIR,
    ),
    "worst_point": Measure(
        "measures.errors:worst_point",
        meaning="The agreement with the baseline on the keypoint that agrees least.",
        title="the agreement on the worst keypoint",
        kind=LIKENESS,
        tasks=("keypoints",),
        only_when_named=True,
        **_PAIR,
    ),
    "noise_ratio": _gates(
        "noise_ratio",
        "How far the outputs differ from the baseline's, over what slight noise on the images does to those.",
        "max",
        flags=(),
        is_share=False,
        most=None,
        **_PAIR,
        **_MAPS,
    ),
    "distance": _gates(
        "distance",
        "How far the outputs differ from the baseline's, over their spread between images.",
        "max",
        flags=(),
        is_share=False,
        most=None,
        **_PAIR,
        **_MAPS,
    ),
    "latency_ratio": _gates(
        "latency_ratio", "The time for one image, over the baseline's, on this machine.", "max", **_COST
    ),
    "size_ratio": _gates("size_ratio", "The file's size, over the baseline's.", "max", **_COST),
    "cosine": Measure(
        "measures.neighbours:low_cosine",
        meaning="The first percentile of each image's cosine with the baseline's.",
        title="the first percentile of the cosine with the baseline",
        is_share=False,
        **_VECTORS,
    ),
    "neighbour_overlap": Measure(
        "measures.neighbours:neighbour_overlap",
        meaning="The mean share of an image's 10 nearest neighbours that the baseline has too.",
        title="the overlap of nearest neighbours with the baseline's",
        **_VECTORS,
    ),
    "fuzz_rate": _gates(
        "fuzz_rate", "The share of seed images that fuzzing breaks.", "max", by="operator", after="fuzz"
    ),
    "relative_fvs": _gates(
        "relative_fvs",
        "The worst map's relative score.",
        "max",
        by="operator",
        is_share=False,
        most=None,
        after="scan",
        **_MAPS,
    ),
    "coverage": _gates("coverage", "Coverage of the data.", "min", by="criterion", after="images", **_MAPS),
}


def title_of(name: str) -> str:
    return (MEASURES[name].title or name) if name in MEASURES else name


def names_for(task: Any, kind: str) -> list[str]:
    """The measures of this kind that every run takes for a task. Its leading one comes first."""
    listed = [
        name for name, each in MEASURES.items() if each.tasks and serves(each, name, task) and not each.only_when_named
    ]
    return [name for name in dict.fromkeys([task.leading, *listed]) if MEASURES[name].kind == kind]


def serves(measure: Measure, name: str, task: Any) -> bool:
    """Accuracy, on clean images or on mutants, is for the tasks that it leads."""
    if (name := name.removeprefix("mutated_").removeprefix("worst_group_")) == task.leading:
        return True
    if measure.part and measure.part != task.labelled_part:
        return False
    return task.kind in measure.tasks if measure.tasks else name != "accuracy"


def format_of(name: str) -> str:
    """For its values, as report/formats.py reads it."""
    return ".1%" if name not in MEASURES or MEASURES[name].is_share else ".4g"
