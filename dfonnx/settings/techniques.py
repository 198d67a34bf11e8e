"""The tables of techniques. Each line names the code that is imported when the technique is used."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Technique:
    target: str  # module:name
    needs_maps: bool = False
    needs_reference: bool = False
    needs_classes: bool = False
    needs_data: bool = False
    needs_gradients: bool = False  # a fuzzing strategy that follows them, and so changes pixels freely
    needs_one_class: bool = False  # for each image, whose logit it follows back through the model
    only_when_named: bool = False  # it is no part of a command's default
    package: str = "dfonnx.analyses"  # where `target` lies

    def load(self) -> Any:
        return pkgutil.resolve_name(f"{self.package}.{self.target}")


SELECTORS = {
    "ensemble": Technique("selection.ensemble:rank"),
    "learned": Technique("selection.learned:rank", needs_reference=True),
    "fvs": Technique("selection.fvs:rank", needs_maps=True),
    "gini": Technique("selection.confidence:gini", needs_classes=True),
    "margin": Technique("selection.confidence:margin", needs_classes=True),
    "entropy": Technique("selection.confidence:entropy", needs_classes=True),
    "nns": Technique("selection.confidence:nns", needs_maps=True, needs_classes=True),
    "lsa": Technique("selection.surprise:lsa", needs_maps=True, needs_reference=True, needs_classes=True),
    "dsa": Technique("selection.surprise:dsa", needs_maps=True, needs_reference=True, needs_classes=True),
    "nac": Technique("selection.greedy:nac", needs_maps=True),
    "kmnc": Technique("selection.greedy:kmnc", needs_maps=True, needs_reference=True),
    "nbc": Technique("selection.greedy:nbc", needs_maps=True, needs_reference=True),
    "snac": Technique("selection.greedy:snac", needs_maps=True, needs_reference=True),
    "tknc": Technique("selection.greedy:tknc", needs_maps=True),
    "random": Technique("selection.chance:rank"),
}

CRITERIA = {
    "nac": Technique("covering.units:nac"),
    "kmnc": Technique("covering.units:kmnc", needs_reference=True),
    "nbc": Technique("covering.units:nbc", needs_reference=True),
    "snac": Technique("covering.units:snac", needs_reference=True),
    "tknc": Technique("covering.units:tknc"),
    "lsc": Technique("covering.surprise:lsc", needs_reference=True, needs_classes=True),
    "dsc": Technique("covering.surprise:dsc", needs_reference=True, needs_classes=True),
    "idc": Technique("covering.importance:idc", needs_reference=True, needs_one_class=True, only_when_named=True),
    "snpc": Technique("covering.paths:snpc", needs_reference=True, needs_one_class=True, only_when_named=True),
    "anpc": Technique("covering.paths:anpc", needs_reference=True, needs_one_class=True, only_when_named=True),
    "mcdc": Technique("covering.decisions:mcdc", needs_reference=True, only_when_named=True),
}

MOST_MUTANT_ERROR = 0.2  # on the reference. Any test set kills a damaged model that is worse, so it says nothing
# The ways in which `adequacy` damages a model, by DeepMutation's names. graph/edits/damaging.py makes them.
MODEL_OPERATORS = {
    "GF": "adds noise to a map's weights",
    "WS": "shuffles a map's weights",
    "NEB": "silences a map",
    "NAI": "negates a map",
    "NS": "swaps two maps",
    "LD": "removes a layer",
    "LA": "repeats a layer",
    "AFR": "removes a layer's activation",
}

STRATEGIES = {
    "guided": Technique("fuzzing.guided:Guided"),
    "random": Technique("fuzzing.blind:Random"),
    "corners": Technique("fuzzing.blind:Corners"),
    "fvs": Technique("fuzzing.fvs:Climb", needs_maps=True),
    "deephunter": Technique("fuzzing.deephunter:DeepHunter", needs_maps=True),
    "tensorfuzz": Technique("fuzzing.tensorfuzz:TensorFuzz", needs_maps=True),
    "hyperion": Technique("fuzzing.hyperion:Hyperion"),
    "pgd": Technique("fuzzing.pgd:Gradient", needs_maps=True, needs_gradients=True),
    "dlfuzz": Technique("fuzzing.dlfuzz:DLFuzz", needs_maps=True, needs_gradients=True),
    "robot": Technique("fuzzing.robot:RobOT", needs_gradients=True),
    "concolic": Technique("fuzzing.concolic:Concolic", needs_maps=True, needs_gradients=True),
    "deepxplore": Technique("fuzzing.deepxplore:DeepXplore", needs_gradients=True),
}

ATTACKS = {
    "square": Technique("attacking.square:attack"),
    "pgd": Technique("attacking.pgd:attack"),
    "fia": Technique("attacking.fia:attack"),
}

# Which saved failures repair trains on.
FAILURE_PICKS = {
    "random": Technique("repairing.robot:at_random"),
    "be-st": Technique("repairing.robot:both_ends"),
    "km-st": Technique("repairing.robot:from_each_range"),
}

# How strong repair's mutants are.
STRENGTHS = {
    "random": Technique("repairing.strengths:Strengths"),
    "ramp": Technique("repairing.strengths:Ramp"),
    "adaaugment": Technique("repairing.adaaugment:AdaAugment"),
}

# By the kind of finding that each gives. A check sees the findings of those before it, so that one fault is named once.
HEALTH_CHECKS = {
    "training_mode": Technique("health.training_mode:check"),
    "random": Technique("health.randomness:check"),
    "batch": Technique("health.batching:check"),
    "double_softmax": Technique("health.double_softmax:check"),
    "constant": Technique("health.constancy:check", needs_data=True),
    "float16_overflow": Technique("health.overflow:check", needs_data=True),
    "saturation": Technique("health.saturation:check"),
}

FINDINGS = (*HEALTH_CHECKS, "output_scale", "output_kind", "output_differs", "output_order")

DECODERS = {
    name: Technique(target, package="dfonnx.tasks.decoders")
    for name, target in {
        "yolo": "yolo:Yolo",
        "yolov5": "yolov5:Yolov5",
        "yolox": "yolox:Yolox",
        "nanodet": "nanodet:Nanodet",
        "detr": "detr:Detr",
        "rows": "rows:Rows",
        "boxes-scores": "boxes_scores:BoxesScores",
        "nms": "nms:Nms",
    }.items()
}

# Without --task, a model gets the first that recognises it. `tensor` takes any.
TASKS = {
    "embedding": Technique("embedding:Embedding", package="dfonnx.tasks"),
    "detection": Technique("detection:Detection", package="dfonnx.tasks"),
    "segmentation": Technique("segmentation:Segmentation", package="dfonnx.tasks"),
    "binary": Technique("binary:Binary", package="dfonnx.tasks"),
    "regression": Technique("regression:Regression", package="dfonnx.tasks"),
    "multilabel": Technique("multilabel:Multilabel", package="dfonnx.tasks"),
    "classification": Technique("classification:Classification", package="dfonnx.tasks"),
    "tensor": Technique("tensor:Tensor", package="dfonnx.tasks"),
}
TASK_OPTIONS = (
    "classes",
    "label_offset",
    "class_map",
    "threshold",
    "tolerance",
    "decoder",
    "nms_iou",
)  # those that only some tasks read
