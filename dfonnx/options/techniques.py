"""The tables of techniques. Each line names the code that is imported when the technique is used."""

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
    package: str = "dfonnx"  # where `target` lies

    def load(self) -> Any:
        return pkgutil.resolve_name(f"{self.package}.{self.target}")


SELECTORS = {
    "ensemble": Technique("commands.select.ensemble:rank"),
    "learned": Technique("commands.select.learned:rank", needs_reference=True),
    "fvs": Technique("commands.select.fvs:rank", needs_maps=True),
    "gini": Technique("commands.select.confidence:gini", needs_classes=True),
    "margin": Technique("commands.select.confidence:margin", needs_classes=True),
    "entropy": Technique("commands.select.confidence:entropy", needs_classes=True),
    "nns": Technique("commands.select.confidence:nns", needs_maps=True, needs_classes=True),
    "lsa": Technique("research.surprise:rank_by_lsa", needs_maps=True, needs_reference=True, needs_classes=True),
    "dsa": Technique("research.surprise:rank_by_dsa", needs_maps=True, needs_reference=True, needs_classes=True),
    "nac": Technique("research.neuron_coverage:by_nac", needs_maps=True),
    "kmnc": Technique("research.neuron_coverage:by_kmnc", needs_maps=True, needs_reference=True),
    "nbc": Technique("research.neuron_coverage:by_nbc", needs_maps=True, needs_reference=True),
    "snac": Technique("research.neuron_coverage:by_snac", needs_maps=True, needs_reference=True),
    "tknc": Technique("research.neuron_coverage:by_tknc", needs_maps=True),
    "random": Technique("commands.select.confidence:at_random"),
}

CRITERIA = {
    "nac": Technique("research.neuron_coverage:nac"),
    "kmnc": Technique("research.neuron_coverage:kmnc", needs_reference=True),
    "nbc": Technique("research.neuron_coverage:nbc", needs_reference=True),
    "snac": Technique("research.neuron_coverage:snac", needs_reference=True),
    "tknc": Technique("research.neuron_coverage:tknc"),
    "lsc": Technique("research.surprise:lsc", needs_reference=True, needs_classes=True),
    "dsc": Technique("research.surprise:dsc", needs_reference=True, needs_classes=True),
    "idc": Technique("research.importance:idc", needs_reference=True, needs_one_class=True, only_when_named=True),
    "snpc": Technique("research.paths:snpc", needs_reference=True, needs_one_class=True, only_when_named=True),
    "anpc": Technique("research.paths:anpc", needs_reference=True, needs_one_class=True, only_when_named=True),
    "mcdc": Technique("research.mcdc:mcdc", needs_reference=True, only_when_named=True),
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
    "guided": Technique("commands.fuzz.guided:Guided"),
    "random": Technique("commands.fuzz.strategy:Random"),
    "corners": Technique("commands.fuzz.strategy:Corners"),
    "fvs": Technique("commands.fuzz.fvs:Climb", needs_maps=True),
    "deephunter": Technique("research.deephunter:DeepHunter", needs_maps=True),
    "tensorfuzz": Technique("research.tensorfuzz:TensorFuzz", needs_maps=True),
    "hyperion": Technique("research.hyperion:Hyperion"),
    "pgd": Technique("commands.fuzz.pgd:Gradient", needs_maps=True, needs_gradients=True),
    "dlfuzz": Technique("research.dlfuzz:DLFuzz", needs_maps=True, needs_gradients=True),
    "robot": Technique("research.robot:RobOT", needs_gradients=True),
    "concolic": Technique("research.concolic:Concolic", needs_maps=True, needs_gradients=True),
    "deepxplore": Technique("research.deepxplore:DeepXplore", needs_gradients=True),
}

ATTACKS = {
    "square": Technique("commands.attack.square:attack"),
    "pgd": Technique("commands.attack.pgd:attack"),
    "fia": Technique("research.fia:attack"),
}

# Which saved failures repair trains on.
FAILURE_PICKS = {
    "random": Technique("research.robot:random"),
    "be-st": Technique("research.robot:be_st"),
    "km-st": Technique("research.robot:km_st"),
}

# How strong repair's mutants are.
STRENGTHS = {
    "random": Technique("commands.repair.strengths:Strengths"),
    "ramp": Technique("commands.repair.strengths:Ramp"),
    "adaaugment": Technique("research.adaaugment:AdaAugment"),
}

# By the kind of finding that each gives. A check sees the findings of those before it, so that one fault is named once.
HEALTH_CHECKS = {
    "training_mode": Technique("study.health.training_mode:check"),
    "random": Technique("study.health.randomness:check"),
    "batch": Technique("study.health.batching:check"),
    "double_softmax": Technique("study.health.double_softmax:check"),
    "constant": Technique("study.health.constancy:check", needs_data=True),
    "float16_overflow": Technique("study.health.overflow:check", needs_data=True),
    "empty_input": Technique("study.health.blank:check"),
    "size_baked": Technique("study.health.open_size:check"),
    "saturation": Technique("study.health.saturation:check"),
}

FINDINGS = (*HEALTH_CHECKS, "output_scale", "output_kind", "output_differs", "output_order", "slice_lost")

DECODERS = {
    name: Technique(f"tasks.decoders.{target}")
    for name, target in {
        "yolo": "yolo:Yolo",
        "yolov5": "yolo:Yolov5",
        "yolox": "yolox:Yolox",
        "nanodet": "nanodet:Nanodet",
        "detr": "detr:Detr",
        "rt-detr": "detr:RtDetr",
        "yunet": "faces:Yunet",
        "scrfd": "faces:Scrfd",
        "retinaface": "faces:Retinaface",
        "rows": "rows:Rows",
        "boxes-scores": "boxes_scores:BoxesScores",
        "nms": "nms:Nms",
    }.items()
}

# For --label-format: the kinds of label that can lie together, or be taken for each other.
LABEL_FORMATS = {
    name: Technique(f"data.formats.label_files:as_{name}")
    for name in ("table", "coco", "yolo", "dota", "voc", "masks", "labelme")
}

# Without --task, a model gets the first that recognises it. `tensor` takes any.
TASKS = {
    "embedding": Technique("tasks.embedding.task:Embedding"),
    "detection": Technique("tasks.detection.task:Detection"),
    "segmentation": Technique("tasks.segmentation.task:Segmentation"),
    "keypoints": Technique("tasks.keypoints:Keypoints"),
    "text": Technique("tasks.text:Text"),
    "image": Technique("tasks.dense.image:Picture"),
    "depth": Technique("tasks.dense.depth:Depth"),
    "binary": Technique("tasks.classes.binary:Binary"),
    "regression": Technique("tasks.regression:Regression"),
    "multilabel": Technique("tasks.classes.multilabel:Multilabel"),
    "classification": Technique("tasks.classes.classification:Classification"),
    "tensor": Technique("tasks.tensor:Tensor"),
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
