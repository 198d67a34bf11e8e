"""A model's preprocessing, in which each value knows where it comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dfonnx.options.shared import IMAGENET_MEAN, IMAGENET_STD, ModelSettings

# Where a value comes from: the user, the model's own files, a race on labels, or a test that no verdict depends on it.
GIVEN, MODEL, VERIFIED, IRRELEVANT = "given", "model", "verified", "irrelevant"

NUMBERS, ORDER, FIT, SIZE, FILTER = "numbers", "order", "fit", "size", "filter"
# The options that are known or unknown together. Whoever gives a mean has also thought of the scale.
PARTS = {
    NUMBERS: ("scale", "mean", "std", "preprocess"),
    ORDER: ("bgr",),
    FIT: ("fit", "resize", "pad_value"),
    SIZE: ("size",),
    FILTER: ("interpolation",),
}
OPTIONS = tuple(name for names in PARTS.values() for name in names)


@dataclass(frozen=True, eq=False)
class Recipe:
    """The preprocessing options that are known. One that is absent is at its default, which is only a guess."""

    values: Mapping[str, Any] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[str, Any], source: str) -> Recipe:
        known = {name: values[name] for name in OPTIONS if values.get(name) is not None}
        if "resize" in known:
            known.setdefault("fit", "crop")
        return cls(known, dict.fromkeys(known, source))

    @classmethod
    def given(cls, settings: ModelSettings, size: Sequence[int]) -> Recipe:
        """`size` is the input's, on which a preset's resize depends."""
        options = {name: getattr(settings, name) for name in OPTIONS}
        recipe = cls.of(options, GIVEN)
        if not settings.preset:
            return recipe
        preset = {"scale": 1 / 255, "mean": IMAGENET_MEAN, "std": IMAGENET_STD, "resize": usual_resize(size)}
        return recipe.merged(cls.of(preset, GIVEN))

    def source_of(self, part: str) -> str | None:
        """That of its value which stands first."""
        return next((source for name, source in self.sources.items() if name in PARTS[part]), None)

    def merged(self, other: Recipe) -> Recipe:
        """With each of the other's values that this one lacks, unless it would undo one of these."""
        barred = set(self.values)
        if "preprocess" in self.values:
            barred |= {*PARTS[NUMBERS], *PARTS[ORDER]}
        if self.values.get("fit", "crop") != "crop":
            barred.add("resize")
        if not self.values.get("fit", "letterbox").startswith("letterbox"):
            barred.add("pad_value")
        taken = [name for name in other.values if name not in barred]
        return Recipe(
            {**self.values, **{name: other.values[name] for name in taken}},
            {**self.sources, **{name: other.sources[name] for name in taken}},
        )

    def completed(self, other: Recipe) -> Recipe:
        """With the other's parts of which this one knows nothing. One model's mean is no use under another's scale."""
        return self.merged(other.only(*(part for part in PARTS if not self.source_of(part))))

    def only(self, *parts: str) -> Recipe:
        names = [name for name in self.values if any(name in PARTS[part] for part in parts)]
        return Recipe({name: self.values[name] for name in names}, {name: self.sources[name] for name in names})

    def without(self, *parts: str) -> Recipe:
        return self.only(*(part for part in PARTS if part not in parts))

    @property
    def source(self) -> str:
        """The least certain source of what a verdict could rest on."""
        sources = {self.source_of(NUMBERS) or IRRELEVANT, self.source_of(SIZE)}
        return next((each for each in (IRRELEVANT, VERIFIED) if each in sources), self.source_of(NUMBERS) or IRRELEVANT)


@dataclass(frozen=True)
class Declared:
    """What a file says of a model's preprocessing."""

    options: Mapping[str, Any] = field(default_factory=dict)
    # What it asks for that dfonnx can only come near: the part that this is about, and the words.
    approximations: Sequence[tuple[str, str]] = ()


def usual_resize(size: Sequence[int]) -> int:
    """The shorter side before a centre crop, as ImageNet models have it: 256 for 224."""
    return round(min(size[:2]) * 256 / 224)
