"""Each command's own options, and the table of commands. After a change, run tools/make_docs.py."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dfonnx.settings import values as v
from dfonnx.settings.operators import operator_name
from dfonnx.settings.options import one_of, option, python_only, switch
from dfonnx.settings.shared import KnownSettings, ModelSettings, PairSettings, PathLike, RunSettings, Settings
from dfonnx.settings.techniques import (
    ATTACKS,
    CRITERIA,
    FAILURE_PICKS,
    FINDINGS,
    MODEL_OPERATORS,
    SELECTORS,
    STRATEGIES,
    STRENGTHS,
)

if TYPE_CHECKING:
    from dfonnx.protocols import GateCheck, Selector

_count = v.integer(1)
_SCORES = ("fvs", "relative", "aligned", "impact")
_share = v.number(0, 1)
_by_class = v.table(v.text, _share, bare="all")
_by_operator = v.table(operator_name, _share, bare="all")


@dataclass(frozen=True, kw_only=True)
class ExposeSettings(ModelSettings):
    to: PathLike | None = option(None, v.path, "OUT.onnx", "Where to write the model.", short="-o")


@dataclass(frozen=True, kw_only=True)
class InitSettings(Settings):
    to: PathLike | None = option(None, v.path, "FILE", "Where to write the settings.", short="-o")


@dataclass(frozen=True, kw_only=True)
class ScanSettings(Settings):
    mutants: int = option(1, v.integer(1, 1000), "N", "Mutants of each input.")
    impact: int = option(0, v.integer(0), "K", "Measure the causal impact of the K most vulnerable maps.")
    aligned: bool = switch(False, "Also score each map against the clean one moved with the image.")
    rank: str = one_of("fvs", _SCORES, "The score that orders the maps.")


@dataclass(frozen=True, kw_only=True)
class ReferenceSettings(KnownSettings):
    nac_threshold: float = option(0.75, _share, "T", "NAC's activation threshold.")
    kmnc_bins: int = option(100, v.integer(1, 10_000), "K", "KMNC's bins for each unit.")
    tknc_top: int = option(3, _count, "K", "TKNC's units for each layer.")


@dataclass(frozen=True, kw_only=True)
class CoverageSettings(ReferenceSettings):
    criteria: Sequence[str] | None = option(
        None,
        v.several(v.choice(CRITERIA)),
        "LIST",
        f"What to measure, of {', '.join(CRITERIA)}. Default: all that can be measured, except "
        f"{', '.join(name for name, each in CRITERIA.items() if each.only_when_named)}.",
    )


@dataclass(frozen=True, kw_only=True)
class AdequacySettings(KnownSettings):
    mutants: int = option(200, v.integer(1, 100_000), "N", "How many damaged copies of the model to try.")
    model_operators: Sequence[str] | None = option(
        None,
        v.several(v.choice(MODEL_OPERATORS)),
        "LIST",
        f"The kinds of damage, of {', '.join(MODEL_OPERATORS)}. Default: all that the graph allows.",
    )


@dataclass(frozen=True, kw_only=True)
class SelectSettings(ReferenceSettings):
    method: str | Selector | None = option(
        None,
        v.name_or_object(SELECTORS, "score"),
        "NAME",
        "How inputs are ranked. Default ensemble, or learned with a labelled --reference. "
        f"One of: {', '.join(SELECTORS)}.",
    )
    budget: int | str = option("10%", v.budget, "N|P%", "How many inputs to select.")
    diverse: bool = switch(False, "Spread the budget over kinds of fault.")
    audit: int = option(0, v.integer(0), "N", "Spend N of the budget on random inputs, to estimate accuracy.")
    exclude: Sequence[PathLike] | None = option(
        None, v.paths, "RUN", "Skip this run's picks.", repeatable=True, accepts="PathLike | Sequence[PathLike]"
    )
    copy_to: PathLike | None = option(None, v.path, "DIR", "Copy the selected images here.")
    export: str | None = one_of(
        None, ("label-studio", "coco", "yolo"), "Also write the picks with the model's answers, for correcting."
    )
    originals: Any = option(
        None, v.source, "DATA", "For fvs on a pool of mutants: their originals, in order.", accepts="DataSource"
    )
    top: int = option(5, _count, "K", "For fvs: how many of the last layer's maps to use.")


@dataclass(frozen=True, kw_only=True)
class FuzzSettings(PairSettings):
    strategy: str = one_of("guided", STRATEGIES, "How mutants are chosen.")
    queries: int | None = option(
        None,
        _count,
        "N",
        "Mutants to try in all. Default 5 for each seed image, and more for most gradient strategies.",
    )
    time: float | None = option(None, v.number(0, strictly=True), "SECONDS", "Stop searching after this long.")
    shrink: bool = switch(True, "Reduce each failure to its fewest and weakest operators.")
    resume: bool = switch(False, "Carry on the partial run in --out.")
    baseline: Any = option(
        None, v.source, "MODEL", "Search for inputs on which this model disagrees.", accepts="ModelOrFunction"
    )
    top: int = option(5, _count, "K", "For fvs, pgd and dlfuzz: how many of the last layer's maps to drive.")
    epsilon: float = option(
        0.1, v.number(1 / 255, 1), "E", "For the gradient strategies: the radius, as a share of the pixel range."
    )
    conditions: Sequence[str] | None = option(
        None,
        v.several(v.text),
        "A,B",
        "For hyperion: its grid's two axes. Each is an operator's parameter, or the image's lightness or variation.",
    )


@dataclass(frozen=True, kw_only=True)
class AttackSettings(PairSettings):
    method: str = one_of("square", ATTACKS, "square is black-box. pgd follows one map's gradients, and fia a layer's.")
    top: int = option(5, _count, "K", "Attack the K most vulnerable maps.")
    maps: Sequence[str] | None = option(
        None, v.several(v.map_name), "LAYER:CHANNEL", "Attack these maps instead.", repeatable=True
    )
    epsilon: float = option(0.15, v.number(1 / 255, 1), "E", "The radius, as a share of the pixel range.")
    steps: int | None = option(
        None, _count, "N", "For each input and map. Default 200 for square, 20 for pgd, 10 for fia."
    )
    seeds: int = option(100, _count, "N", "How many seed images to attack. The random seed is --seed.")
    baseline: Any = option(
        None,
        v.source,
        "MODEL",
        "For fia: craft on this float model, and replay on the other.",
        accepts="ModelOrFunction",
    )


@dataclass(frozen=True, kw_only=True)
class CompareSettings(PairSettings):
    min_sqnr: float | None = option(
        None,
        v.number(),
        "DB",
        "A map under this is damaged. Default 40 for float models. A quantized one goes by agreement.",
    )
    min_agreement: float | None = option(
        None,
        _share,
        "X",
        "A quantized candidate that clearly agrees less is damaged. Default 0.96, and for boxes 0.88.",
    )


@dataclass(frozen=True, kw_only=True)
class GateSettings(CompareSettings, ReferenceSettings):
    min_accuracy: float | None = option(None, _share, "X", "Accuracy on the clean inputs.")
    min_estimated_accuracy: float | None = option(
        None, _share, "X", "Accuracy as estimated without labels, from a labelled --reference."
    )
    min_class_accuracy: float | None = option(None, _share, "X", "The worst class's accuracy.")
    min_recall: float | Mapping[str, float] | None = option(
        None,
        _by_class,
        "[CLASS=]X",
        "Recall of this class, or else the worst class's. Of two classes without names, that of class 1.",
        repeatable=True,
    )
    min_specificity: float | Mapping[str, float] | None = option(
        None, _by_class, "[CLASS=]X", "Specificity, for the same class or classes.", repeatable=True
    )
    min_ap: float | None = option(None, _share, "X", "For detection: COCO's mean average precision.")
    min_ap50: float | None = option(None, _share, "X", "The same at an overlap of 0.5 alone.")
    min_miou: float | None = option(None, _share, "X", "For segmentation: the classes' mean intersection over union.")
    min_mutated_accuracy: float | Mapping[str, float] | None = option(
        None, _by_operator, "[OPERATOR=]X", "Accuracy on mutants.", repeatable=True
    )
    max_flip_rate: float | Mapping[str, float] | None = option(
        None, _by_operator, "[OPERATOR=]X", "The share of mutants that change the answer.", repeatable=True
    )
    max_fuzz_rate: float | Mapping[str, float] | None = option(
        None, _by_operator, "[OPERATOR=]X", "The share of seed images that fuzzing breaks.", repeatable=True
    )
    max_relative_fvs: float | Mapping[str, float] | None = option(
        None,
        v.table(operator_name, v.number(0), bare="all"),
        "[OPERATOR=]X",
        "The worst map's relative score.",
        repeatable=True,
    )
    min_coverage: Mapping[str, float] | None = option(
        None, v.table(v.choice(CRITERIA), _share), "CRITERION=X", "Coverage of the data.", repeatable=True
    )
    baseline: Any = option(None, v.source, "MODEL", "The model to compare with.", accepts="ModelOrFunction")
    max_accuracy_drop: float | None = option(None, _share, "X", "Accuracy lost against the baseline, absolute.")
    max_class_accuracy_drop: float | None = option(
        None, _share, "X", "Accuracy that the worst class loses against the baseline."
    )
    max_ap_drop: float | None = option(None, _share, "X", "AP lost against the baseline, absolute.")
    max_miou_drop: float | None = option(None, _share, "X", "mIoU lost against the baseline, absolute.")
    min_agreement: float | None = option(
        None, _share, "X", "The share of answers equal to the baseline's. For boxes their F1, and for masks their mIoU."
    )
    min_cosine: float | None = option(
        None, _share, "X", "For embeddings: the first percentile of each image's cosine with the baseline's."
    )
    min_neighbour_overlap: float | None = option(
        None,
        _share,
        "X",
        "For embeddings: the mean share of an image's 10 nearest neighbours that the baseline has too.",
    )
    regressions: Sequence[PathLike] | None = option(
        None,
        v.paths,
        "RUN",
        "None of this run's saved failures may still fail.",
        repeatable=True,
        accepts="PathLike | Sequence[PathLike]",
    )
    queries: int | None = option(
        None, _count, "N", "For --max-fuzz-rate: mutants to try. Default 5 for each seed image."
    )
    confident: bool = switch(False, "Require each whole 95% interval to pass.")
    checks: Sequence[GateCheck] | None = python_only(
        "Your own thresholds, each an object that fits `dfonnx.GateCheck`."
    )
    allow_skipped: int = option(0, v.integer(0), "N", "How many unreadable or missing images to tolerate.")
    allow: Sequence[str] | None = option(
        None,
        v.several(v.choice(FINDINGS)),
        "KIND",
        f"Pass despite this kind of finding: {', '.join(FINDINGS)}.",
        repeatable=True,
    )


@dataclass(frozen=True, kw_only=True)
class RepairSettings(Settings):
    to: PathLike | None = option(None, v.path, "OUT.onnx", "Where to write the repaired model.", short="-o")
    failures: Sequence[PathLike] | None = option(
        None,
        v.paths,
        "RUN",
        "Also train on this run's saved failures.",
        repeatable=True,
        accepts="PathLike | Sequence[PathLike]",
    )
    pick_failures: str | None = one_of(
        None, FAILURE_PICKS, "Train on only some of the failures: random ones, or RobOT's choice by first-order loss."
    )
    failure_budget: int | str = option("10%", v.budget, "N|P%", "For --pick-failures: how many to pick.")
    strengths: str = one_of(
        "random",
        STRENGTHS,
        "How strong the mutants are. adaaugment also trains with ramp, and must beat it to be kept.",
    )
    train: str = one_of("all", ("all", "maps"), "Train every weight, or only the targeted maps' filters.")
    top: int = option(5, _count, "K", "How many vulnerable maps to target.")
    rank: str = one_of("relative", _SCORES, "The score that picks them.")
    stability: float = option(0.5, v.number(0), "W", "The weight of the targeted maps' stability term.")
    consistency: float = option(1.0, v.number(0), "W", "The weight of the clean and mutant outputs' agreement.")
    epochs: int = option(6, _count, "N", "Passes over the training data.")
    learning_rate: float | None = option(
        None,
        v.number(0, 1, strictly=True),
        "X",
        "One fixed step size for Adam. Default: steps that suit each filter, and are taken back if they do harm.",
    )
    holdout: float = option(0.15, v.number(0, 0.9, strictly=True), "X", "The share of the data kept from training.")
    max_accuracy_drop: float = option(0.01, _share, "X", "The clean accuracy that may be lost, absolute.")


@dataclass(frozen=True, kw_only=True)
class RequantizeSettings(CompareSettings):
    to: PathLike | None = option(None, v.path, "OUT.onnx", "Where to write the mended model.", short="-o")
    min_agreement: float = option(0.99, _share, "X", "Stop mending at this agreement with the baseline.")
    holdout: float = option(0.5, v.number(0, 0.9, strictly=True), "X", "The share of the data kept for measuring.")


@dataclass(frozen=True, kw_only=True)
class DriftSettings(KnownSettings):
    save_profile: PathLike | None = option(
        None, v.path, "FILE", "Save the reference as a small file, which --reference then takes in its place."
    )


@dataclass(frozen=True, kw_only=True)
class AdaptSettings(KnownSettings):
    to: PathLike | None = option(None, v.path, "OUT.onnx", "Where to write the realigned model.", short="-o")


@dataclass(frozen=True)
class Command:
    """One analysis. Its command line, its Python function and their help are all made from this."""

    group: str  # its heading in --help
    question: str
    analysis: str  # module:function under dfonnx.analyses, called with the arguments and then the settings
    settings: type[RunSettings]
    arguments: tuple[str, ...] = ("model", "data")
    needs_graph: bool = False  # a model that is only a function will not do
    always_saved: bool = True  # the command line makes a run folder even without --out
    decides: bool = False  # it gives a verdict or writes a model, so --limit must spread over the data


PREPARE = "Prepare: is my model read correctly?"
FIND = "Find faults: where does it go wrong?"
SHIP = "Ship: is this export good enough?"
MEND = "Mend: can it be made better?"
GROUPS = (PREPARE, FIND, SHIP, MEND)

ANALYSES = {
    "demo": Command(
        PREPARE, "What does this tool do? Try it on a bundled model.", "demonstration:demo", RunSettings, arguments=()
    ),
    "init": Command(
        PREPARE,
        "Which preprocessing does my model need?",
        "preprocessing.command:init",
        InitSettings,
        always_saved=False,
    ),
    "inspect": Command(
        PREPARE,
        "What input, task, layers and maps does it have?",
        "inspection:inspect",
        ModelSettings,
        arguments=("model",),
        always_saved=False,
    ),
    "expose": Command(
        PREPARE,
        "Write the model with its feature maps as outputs.",
        "inspection:expose",
        ExposeSettings,
        arguments=("model",),
        needs_graph=True,
        always_saved=False,
    ),
    "scan": Command(FIND, "Which feature maps are vulnerable, and to what?", "scanning.command:scan", ScanSettings),
    "select": Command(FIND, "Which inputs should I label first?", "selection.command:select", SelectSettings),
    "coverage": Command(
        FIND, "How much of the model does my test set exercise?", "covering.command:coverage", CoverageSettings
    ),
    "adequacy": Command(
        FIND,
        "Would my test set notice a damaged model?",
        "adequacy.command:adequacy",
        AdequacySettings,
        needs_graph=True,
    ),
    "fuzz": Command(FIND, "Which small, harmless changes break it?", "fuzzing.command:fuzz", FuzzSettings),
    "replay": Command(
        FIND, "Do a fuzz run's failures still fail?", "replaying:replay", ModelSettings, arguments=("model", "run")
    ),
    "attack": Command(FIND, "Can one map be driven to break a prediction?", "attacking.command:attack", AttackSettings),
    "drift": Command(
        FIND,
        "Has my data changed, and how well does the model do on it?",
        "drifting.command:drift",
        DriftSettings,
        needs_graph=True,
    ),
    "compare": Command(
        SHIP,
        "Where does a quantized or converted model diverge?",
        "comparison.command:compare",
        CompareSettings,
        arguments=("baseline", "candidate", "data"),
    ),
    "gate": Command(SHIP, "May this model ship?", "gating.command:gate", GateSettings, decides=True),
    "repair": Command(
        MEND,
        "Write the same graph with more robust weights.",
        "repairing.command:repair",
        RepairSettings,
        needs_graph=True,
        decides=True,
    ),
    "requantize": Command(
        MEND,
        "Can my quantized model get its accuracy back?",
        "requantizing.command:requantize",
        RequantizeSettings,
        arguments=("baseline", "candidate", "data"),
        needs_graph=True,
        decides=True,
    ),
    "adapt": Command(
        MEND,
        "Write the same graph, realigned to my data without labels.",
        "drifting.adapting:adapt",
        AdaptSettings,
        needs_graph=True,
        decides=True,
    ),
}

# The commands that read dfonnx.toml, and may have a table in it.
COMMANDS = {name: each.settings for name, each in ANALYSES.items() if issubclass(each.settings, ModelSettings)}
