"""The wrong or changed images of a pass, of which only the worst keep their pictures."""

from dataclasses import dataclass, field, replace

from dfonnx.runs.mistakes import Mistake

MOST_LISTED = 10_000
PICTURE_BYTES = 6_000_000


@dataclass(frozen=True, eq=False)
class Slip:
    severity: float
    mistake: Mistake  # without what only the study knows, such as its id
    pictures: dict[str, bytes]  # by their names in the run folder

    @property
    def size(self) -> int:
        """With each picture's share of a file system and of a page."""
        strokes = (each for said in self.mistake.answers for each in said.strokes)
        return sum(len(each) + 500 for each in self.pictures.values()) + sum(
            2 * len(each.points) + 80 for each in strokes
        )

    def bare(self) -> "Slip":
        answers = [replace(each, strokes=[], picture=None) for each in self.mistake.answers]
        return Slip(self.severity, replace(self.mistake, answers=answers, picture=None), {})


@dataclass(frozen=True, eq=False)
class Slips:
    """Adding two merges them. What is kept does not depend on the order."""

    count: int = 0
    kept: list[Slip] = field(default_factory=list)
    size: int = 0
    least: tuple[float, int] | None = None  # the rank from which pictures were dropped

    def __add__(self, other: "Slips") -> "Slips":
        least = min(filter(None, (self.least, other.least)), default=None)
        merged = Slips(self.count + other.count, self.kept + other.kept, self.size + other.size, least)
        is_full = merged.size > 2 * PICTURE_BYTES or len(merged.kept) > 2 * MOST_LISTED
        return merged.trimmed() if is_full else merged

    def trimmed(self) -> "Slips":
        """The worst first."""
        kept, size, least = [], 0, self.least
        for slip in sorted(self.kept, key=_rank)[:MOST_LISTED]:
            if slip.pictures and (least is None or _rank(slip) < least) and size + slip.size > PICTURE_BYTES:
                least = _rank(slip)
            kept.append(slip.bare() if slip.pictures and least and _rank(slip) >= least else slip)
            size += kept[-1].size
        return Slips(self.count, kept, size, least)


def _rank(slip: Slip) -> tuple[float, int]:
    return -slip.severity, slip.mistake.index
