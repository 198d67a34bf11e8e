"""The terms that reports use. A page explains each where it first appears, and docs/glossary.md lists them all."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    name: str
    meaning: str
    written: str = ""  # a regular expression, where the name and its plural are not how a text writes it

    @property
    def pattern(self) -> re.Pattern[str]:
        words = self.written or f"{re.escape(self.name)}s?"
        # Not inside an option, a path or a file's name.
        return re.compile(rf"(?<![\w/.-])(?:{words})(?![\w/-]|\.\w)", re.IGNORECASE | re.MULTILINE)


GLOSSARY = {
    "Models": (
        Term("feature map", "One channel of a layer's output: where in the image it finds its pattern.", "maps?"),
        Term("layer:channel", "A feature map's address. 17:33 is channel 33 of layer 17; both count from 0."),
        Term("tap", "The tensor from which a layer's maps are read: as a rule, the one after its activation."),
        Term("transformer block", "A transformer's tokens after an attention or MLP step. Each channel is a map."),
        Term("attention head", "One of the parallel parts of a transformer's attention. Each counts as one map."),
        Term("embedding", "A vector that a model gives for an image, so that like images have like vectors."),
        Term("dead", "A map that has one value everywhere, on every input."),
        Term("baseline", "The model that you trust, such as the float original."),
        Term("candidate", "The model under test, such as a quantized copy."),
        Term("slice", "A kind of image on which the model does much worse than on others of the same classes."),
        Term("shortcut", "One small patch, such as a mark, by which the model knows a class."),
        Term("decoder", "The code that turns a detector's raw outputs into boxes."),
        Term("recipe", "One way to prepare images: their resizing, scale, mean, deviation and channel order."),
        Term("label offset", "The shift between the numbers of your labels and those of the model's outputs."),
    ),
    "Changing images": (
        Term(
            "mutant",
            "A copy of an image with a change that should not alter the right answer. In adequacy, a damaged model.",
        ),
        Term("operator", "One kind of change to an image, such as a rotation or a blur."),
        Term("clean", "Measured on the images as they are, with no change."),
        Term("paper bounds", "The DeepFeature paper's limits: one strong change at a time, such as a 25° turn."),
        Term("mild bounds", "Several slight changes at once, such as a 4° turn and a 3% shift."),
        Term(
            "severity",
            "How strong a change is, from 1 to 5: the fifths of its operator's range.",
            "severity|severities",
        ),
        Term("flip rate", "The share of mutants on which the model's answer changes."),
        Term("corners", "Mutants in which every change is at one of its limits.", "corners(?= search)"),
        Term("random seed", "The number, set by --seed, from which every random choice of a run follows."),
    ),
    "Scores of maps": (
        Term(
            "fvs",
            "Feature map vulnerability score: the mean squared difference between a map on an image and on its "
            "mutant. Layers with large values score high.",
        ),
        Term(
            "relative",
            "fvs divided by the map's own variance, so that layers can be compared.",
            "^relative|(?<=by )relative|relative score",
        ),
        Term(
            "aligned",
            "The relative score against the clean map moved with the image. A map that only follows a shift scores 0.",
            "^aligned|(?<=by )aligned|aligned score",
        ),
        Term("impact", "How much of a changed answer comes back when this one map gets its clean values back."),
    ),
    "Searching and selecting": (
        Term(
            "seed image",
            "An image from which a search starts: one that the model gets right, or any if there are no labels. "
            "It is not the random seed.",
            r"seed images?|(?<!random )seeds",
        ),
        Term("query", "One run of the model on one mutant.", "query|queries"),
        Term("margin", "How far an answer is from changing, such as its lead in logits. Under 0 it has changed."),
        Term("lightness", "An image's mean grey level, from 0 to 255."),
        Term("variation", "The standard deviation of an image's grey levels."),
        Term("shrinking", "Dropping and weakening a failure's changes for as long as it still fails."),
        Term("cause", "The operator that a failure needs most.", "(?<=by )cause|(?<=commonest )cause"),
        Term("fault type", "What went wrong, such as a shirt taken for a coat. Many failures can share one."),
        Term("lost", "An object that was found with confidence, and is not found on the mutant.", "^lost$"),
        Term("spurious", "A confident box on the mutant, where there was none before."),
        Term("small", "An object under 0.3% of its image. From 3% on it is large.", "By size"),
        Term("pool", "The images, mostly unlabelled, from which select picks.", "(?<=the )pool"),
        Term("APFD", "How early a ranking puts the model's mistakes: 0.5 is chance, and near 1 is best."),
        Term("ensemble", "Ranks first the images whose answer is least sure across slightly changed copies."),
        Term("audit", "Images drawn at random beside the ranked ones. Only they can estimate accuracy."),
    ),
    "Comparing and judging": (
        Term("agreement", "How often two models give the same answer. It needs no labels."),
        Term(
            "SQNR",
            "Signal to quantization noise ratio, in decibels (dB). Higher is closer: at 20 dB the error is a tenth "
            "of the signal, and at 40 dB a hundredth. 200 dB means no error.",
            "SQNR|dB",
        ),
        Term("quantizer", "A node that rounds a tensor to integers within a fixed range."),
        Term("clipped", "The share of values outside a quantizer's range, which are cut to its ends."),
        Term(
            "saturating",
            "Cutting off a sum that is too large for 16 bits, as int8 kernels do on x86 processors without VNNI.",
            "saturates?|saturating",
        ),
        Term("VNNI", "Instructions of newer x86 processors, which add int8 products in 32 bits."),
        Term("health check", "A test for a mistake in the export, such as dropout left on. It gives a finding."),
        Term("cosine", "How alike two embeddings are: 1 if they point the same way, and 0 at right angles."),
        Term("neighbour overlap", "The share of an image's 10 nearest images on which two embedding models agree."),
        Term("IoU", "The overlap of two boxes or masks, divided by their union."),
        Term("95% interval", "The range in which the true value probably lies, given how few images were measured."),
        Term("AP", "COCO's mean average precision of boxes, over overlaps from 50% to 95%. Higher is better.", "AP"),
        Term("AP50", "Average precision where a box must overlap its object by 50%."),
        Term("mIoU", "Each class's overlap between two masks divided by their union, averaged over the classes."),
        Term("F1", "A score of how well two sets of boxes match, which falls with each missing or extra box."),
        Term("misplaced", "A box of the right class that overlaps its object by 10% to 50%."),
        Term("false", "Pixels wrongly given a class. A mask's errors count in thousandths of an image.", "^false$"),
        Term("checkpoint", "The model's weights at one point of a repair's training."),
        Term("strength", "How far a mutant goes towards the limit of the bounds, from 0 to 1.", "mean strength"),
        Term("ramp", "Strengths that rise evenly from 0 to 1 over a repair's training."),
    ),
    "Drift": (
        Term("reference", "Known images, such as the validation set, that new data is compared with."),
        Term("drift", "A change in how the images look, beyond what their classes explain.", "drift|drifted"),
        Term("p", "How often chance alone would give so large a difference.", "p(?= =)"),
        Term("profile", "A small file of a reference's statistics, which stands in for its images."),
        Term(
            "realigning",
            "Changing a layer's weights so that its maps have the same statistics on the data as on the reference.",
            "realign(?:ing|ed|ment)",
        ),
        Term("second opinion", "Ranks first the images on which a realigned model doubts the model's answer."),
        Term(
            "standard deviations", "The unit of a map's shift: how much its mean varies among the reference's images."
        ),
        Term("gain", "The factor by which realigning multiplies a map.", "(?<=median )gain"),
    ),
    "Coverage": (
        Term("nac", "Neuron coverage: the share of maps that some image activates strongly."),
        Term("tknc", "Top-k neuron coverage: the share of maps among their layer's three strongest on some image."),
        Term("kmnc", "K-multisection neuron coverage: the share of 100 steps in each map's usual range that are hit."),
        Term("nbc", "Neuron boundary coverage: the share of the ends of the maps' usual ranges that are passed."),
        Term("snac", "Strong neuron activation coverage: the share of maps driven above their usual range."),
        Term("lsc", "Likelihood-based surprise coverage: how many levels of unlikeliness the images reach."),
        Term("dsc", "Distance-based surprise coverage: how many levels of nearness to another class they reach."),
        Term("idc", "Importance-driven coverage: the share of the combinations of six key maps' levels that occur."),
        Term(
            "path",
            "In each layer, the few maps that do most for an image's answer.",
            "(?<=reference's )paths|(?<=its )paths",
        ),
        Term("snpc", "Structure-based path coverage: how many degrees of likeness to the usual paths are reached."),
        Term("anpc", "Activation-based path coverage: how many distances from images with a like path are reached."),
        Term(
            "mcdc",
            "Modified condition/decision coverage: how often two images show that one map alone changes another. It "
            "is the mean of four pairings of a change in sign (s) or in value (v).",
        ),
        Term("damaged model", "A copy of the model with one map or layer changed on purpose: a mutant of the model."),
        Term("mutation score", "The share of the pairs of a damaged model and a class in which the class notices it."),
        Term("survivor", "A damaged model that gets right every image that the original does."),
    ),
}


class Explainer:
    """Hands out each term once, to the first part of a page that uses it."""

    def __init__(self) -> None:
        self.left = [term for terms in GLOSSARY.values() for term in terms]

    def first_used_in(self, texts: Iterable[str], cells: Iterable[object] = ()) -> list[dict[str, str]]:
        """A cell may be a user's name for something, so it counts only if the term is all that it holds."""
        prose, words = "\n".join(texts), {cell for cell in cells if isinstance(cell, str)}
        places: dict[Term, int] = {}
        for term in self.left:
            if match := term.pattern.search(prose):
                places[term] = match.start()
            elif any(map(term.pattern.fullmatch, words)):
                places[term] = len(prose)
        self.left = [term for term in self.left if term not in places]
        return [{"name": term.name, "meaning": term.meaning} for term in sorted(places, key=places.__getitem__)]
