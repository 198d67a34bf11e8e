"""What coverage says and shows."""

from dfonnx.commands.coverage.result import CoverageResult
from dfonnx.options.techniques import CRITERIA
from dfonnx.report.formats import PERCENT, percent
from dfonnx.report.summary import Column, Summary, Table

# What the images do, for each criterion of coverage.
_COVERING = {
    "nac": "strongly activate {share} of {maps}",
    "tknc": "put {share} of {maps} among the strongest of their layer",
    "kmnc": "reach {share} of the reference's range in {maps}",
    "nbc": "pass {share} of the reference's extremes in {maps}",
    "snac": "drive {share} of {maps} higher than the reference does",
    "lsc": "reach {share} of the levels of surprise, by likelihood",
    "dsc": "reach {share} of the levels of surprise, by distance",
    "idc": "reach {share} of the combinations of the most relevant maps' levels",
    "snpc": "reach {share} of the degrees of likeness to the reference's paths",
    "anpc": "reach {share} of the distances from the reference, along its paths",
    "mcdc": "show {share} of the ways in which one map can affect another by itself",
}
_BEYOND = ("nbc", "snac")
GOOD, RISING = 0.9, 0.95


def summary(result: CoverageResult) -> Summary:
    def deed(name: str, maps: str) -> str:
        words = _COVERING.get(name, "cover {share}").format(share=percent(result.criteria[name]), maps=maps)
        return f"{words} ({name})."

    first, *others = (name for name in result.criteria if name in CRITERIA)  # only the table has a criterion's parts
    glance = None if len(result.criteria) > 1 + len(others) else 0
    leading = deed(first, f"the model's {result.units:,} feature maps")
    return Summary(
        f"These {result.data.count:,} images {leading} {_judgement(result, first)}",
        [
            *(f"They {deed(name, 'the maps')}" for name in others),
            "A map's activation is its mean over the image.",
            "Coverage says little of faults, and adequacy says more.",
        ],
        [
            Table("Coverage", ("Criterion", Column("Covered", PERCENT)), list(result.criteria.items()), glance),
            *_missing_combinations(result),
        ],
    )


def _judgement(result: CoverageResult, name: str) -> str:
    value, half = result.criteria[name], result.halves.get(name)
    if name in _BEYOND:
        return "This counts what lies outside the reference, so a low figure is normal. Use it to compare test sets."
    if value >= GOOD:
        return "That is good: little of the model goes untested."
    if half is None:
        return f"That is under {GOOD:.0%}, so add images that are unlike these."
    if half < RISING * value:
        return f"That is too little, and half of them reach only {percent(half)}, so add more images like these."
    return f"That leaves gaps, and half of them reach {percent(half)} already, so add other kinds of image."


def _missing_combinations(result: CoverageResult) -> list[Table]:
    maps = ", ".join(f"{each.layer_index}:{each.channel}" for each in result.important_maps)
    rows = [
        (" ".join(map(str, each.levels)), each.reference_images, each.example) for each in result.missing_combinations
    ]
    note = f"The reference has these, and the images lack them. They are levels of the maps {maps}, where 0 is lowest."
    return (
        [Table("Missing combinations", ("Levels", "Reference images", "Such as"), rows, 3, note=note)] if rows else []
    )
