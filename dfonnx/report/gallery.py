"""The pictures that any command's page may have."""

from collections import Counter

from dfonnx.errors import some
from dfonnx.report.kinds import Card, Cards, Facts, Figure, Grid, GridCell, GridRow, Picture, Words
from dfonnx.report.summary import Column, Table, name
from dfonnx.runs.mistakes import Mistake
from dfonnx.runs.result import Result
from dfonnx.tasks.inference import is_drawn

MOST_CLASSES = 12


def common_figures(result: Result) -> list[Figure]:
    return [*_confusion(result), _mistakes(result), _patches(result)]


def common_tables(result: Result) -> list[Table]:
    """Where a matrix cannot hold every class."""
    counts = Counter(each for mistake in result.mistakes for each in mistake.classes)
    is_charted = result.confusion and len({each.expected for each in result.confusion}) <= MOST_CLASSES
    columns = (Column("Class", shows="class"), "Images")
    return [] if is_charted else [Table("Wrong or changed images, by class", columns, counts.most_common())]


def mistake_words(result: Result) -> str:
    kinds, count = {each.kind for each in result.mistakes}, result.mistake_count
    what = "wrong" if kinds == {"wrong"} else "changed" if kinds == {"changed"} else "wrong or changed"
    return f"{count:,} {what} image{'s' * (count > 1)}" if count else ""


def _confusion(result: Result) -> list[Figure]:
    counts = {(each.expected, each.answer): each.count for each in result.confusion}
    wrong = Counter[int]()
    for (expected, answer), count in counts.items():
        wrong.update(dict.fromkeys({expected, answer}, count * (expected != answer)))
    if not result.mistakes or not (
        most := max((count for pair, count in counts.items() if len(set(pair)) > 1), default=0)
    ):
        return []
    shown = sorted(number for number, _ in wrong.most_common(MOST_CLASSES))
    whose = "label" if result.data.labelled else "baseline"
    if len(shown) < len(wrong) and most < 3:  # a few mistakes among many classes make no pattern
        return []

    def cell(expected: int, answer: int) -> GridCell:
        count, facts = (
            counts.get((expected, answer), 0),
            {"class": name(result, expected), "answer": name(result, answer)},
        )
        is_wrong = count and expected != answer
        return GridCell(count, count / most if is_wrong else 0, None if count else 0, shows=facts if is_wrong else None)

    note = f"Each row is the {whose}'s class, and its cells count the model's answers. A click shows their images."
    note += f" These are the {len(shown)} most confused of {len(wrong):,} classes." * (len(shown) < len(wrong))
    rows = [GridRow(name(result, expected), [cell(expected, answer) for answer in shown]) for expected in shown]
    columns = [name(result, each) for each in shown]
    return [Grid(title="Confusion matrix", note=note, columns=columns, rows=rows, format=",")]


def _mistakes(result: Result) -> Cards:
    pictured, listed = sum(bool(each.picture) for each in result.mistakes), len(result.mistakes)
    note = "Lost means that the baseline was right, and won that only it was wrong. " * any(
        each.kind in ("lost", "won") for each in result.mistakes
    )
    note += f"Only the worst {listed:,} are listed. " * (listed < result.mistake_count)
    note += f"To keep the run small, only the worst {pictured:,} have pictures of their own." * (pictured < listed)
    is_wide = any(said.picture for each in result.mistakes for said in each.answers)
    return Cards(
        title=f"The {mistake_words(result)}, worst first",
        note=note.strip(),
        layout="strips" if is_wide else "pairs" if is_drawn(result.task) else "singles",
        cards=[_card(result, each) for each in result.mistakes],
        is_gallery=True,
    )


def _card(result: Result, each: Mistake) -> Card:
    pictures = [Picture(each.picture, each.id)] if each.picture else []
    pictures += [
        Picture(said.picture, said.whose, titles=[said.whose], whose=said.whose)
        for said in each.answers
        if said.picture
    ]
    answer = each.answers[-1].words if result.confusion and each.answers else None
    facts: Facts = {"id": each.id, "kind": each.kind, "class": each.classes, "answer": answer, "error": each.errors}
    facts |= {"group": each.group, "slice": list(map(str, each.slices))}
    facts = {key: value for key, value in facts.items() if value}
    return Card(pictures, [Words(each.id)], "", facts, each.answers, each.source, each.label_cell)


def _patches(result: Result) -> Cards:
    cards = [
        Card(
            [Picture(each.picture, "the patches that excite it most")],
            [Words(f"Layer {each.layer_index}, channel {each.channel}", "strong")],
            f"It responds most to these patches, of {some(each.ids, 3)}.",
            {"layer_index": each.layer_index, "channel": each.channel},
        )
        for each in result.patches
    ]
    return Cards(title="What these maps respond to", layout="pairs", cards=cards)
