"""What slices says and shows. A gate shows the same of its own slices, groups and curves."""

from dfonnx.commands.slices.result import Curves, SliceMap, SlicesResult, Weaknesses, WeakSlice
from dfonnx.errors import some
from dfonnx.measures.table import format_of, title_of
from dfonnx.report.formats import ARROW, FEWEST, PERCENT, percent
from dfonnx.report.kinds import Axis, Card, Cards, Figure, Line, Picture, Plot, Words, titled
from dfonnx.report.summary import Column, Problem, Summary, Table
from dfonnx.runs.result import Result
from dfonnx.tasks.misfit import class_title

_SHARES = [0, 25, 50, 75, 100]


def summary(result: SlicesResult) -> Summary:
    sentences = [each.description for each in result.shortcuts]
    sentences += [f"Slice {at}: {slice_words(result, each)}" for at, each in enumerate(result.slices[:3], 1)]
    return Summary(
        _headline(result),
        [*result.unsearched, *leak_words(result)],
        tables(result, result),
        problems=[Problem([each]) for each in sentences],
    )


def _headline(result: SlicesResult) -> str:
    count, worse = len(result.slices), "got much worse" if result.baseline else "does much worse"
    open_ = {word: any(word in each.lower() for each in result.unsearched) for word in ("slices", "shortcuts")}
    slices = f"The model {worse} on {count} slice{'s' * (count > 1)} of the images."
    if not count:
        slices = "" if open_["slices"] else f"No kind of image was found on which the model {worse}."
    classes = some(class_title(each.class_, result.class_names) for each in result.shortcuts)
    shortcuts = (
        f"It relies on a shortcut for {classes}." if classes else "No shortcut was found." * (not open_["shortcuts"])
    )
    ordered = (
        (shortcuts.replace("It ", "The model "), slices.replace("The model ", "It "))
        if classes
        else (slices, shortcuts)
    )
    return " ".join(filter(None, ordered)) or "There are too few images to look for slices or shortcuts."


def slice_words(found: Weaknesses, each: WeakSlice) -> str:
    before = "" if each.baseline is None else f"the baseline's {percent(each.baseline)} there, and "
    return (
        f"on {len(each.ids):,} images the {found.slice_measure} is {percent(each.value)}, against {before}"
        f"{percent(each.rest)} on the others. {each.description}"
    )


def leak_words(found: Weaknesses) -> list[str]:
    count = len(found.leaked)
    return [f"{count:,} images are copies of training images, and are left out: {some(found.leaked)}."] * bool(count)


def tables(result: Result, found: Weaknesses) -> list[Table]:
    leading = "accuracy" if result.clean_accuracy is not None else next(iter(result.metrics or ["accuracy"]))
    form, title = format_of(leading), title_of(leading)
    has_baseline = any(each.baseline is not None for each in found.groups)
    groups = [
        (each.name, each.count, each.value, each.interval, *[each.baseline] * has_baseline) for each in found.groups
    ]
    columns = [Column("Group", shows="group"), "Images", Column(title[0].upper() + title[1:], form)]
    columns += [Column("95% interval", form, separator=" to "), *[Column("Baseline", form)] * has_baseline]
    change = Column(found.slice_measure.capitalize(), PERCENT, separator=ARROW)
    changes = [
        Table(
            f"Won and lost against the baseline, by {kind}",
            (Column(kind.capitalize(), shows=kind), "Images", "Won", "Lost", change),
            [(e.name, e.count, e.won, e.lost, (e.baseline, e.candidate)) for e in found.changes if e.kind == kind],
            5 * any(each.won or each.lost for each in found.changes),
        )
        for kind in ("group", "class")
    ]
    slices = [
        (str(at), len(each.ids), each.value, each.confirmed, each.expected, each.rest, each.layer_index)
        for at, each in enumerate(found.slices, 1)
    ]
    shares = [Column(each, PERCENT) for each in ("Value", "On the other half", "Its classes' usual", "Other images")]
    note = f"A value is the {found.slice_measure}. One half of the images found each slice, and the other confirmed it."
    return [
        Table("Slices", (Column("Slice", shows="slice"), "Images", *shares, "Layer"), slices, note=note),
        Table("Groups, the worst first", columns, groups),  # type: ignore[arg-type]
        *changes,
        *(_thresholds(result, each) for each in found.operating_points),
        Table("Copies of training images", ("Input",), [(each,) for each in found.leaked], 0),
    ]


def _thresholds(result: Result, curves: Curves) -> Table:
    shares = [
        Column(title, PERCENT, separator=" to ") for title in ("Recall", "95% interval", "Precision", "Specificity")
    ]
    return Table(
        f"Thresholds on the probability of {class_title(curves.class_, result.class_names)} "
        f"(AUROC {curves.auroc:.3f}, average precision {curves.average_precision:.3f})",
        (Column("Wanted recall", PERCENT), Column("Threshold", ".9g"), *shares),
        [(e.wanted, e.threshold, e.recall, e.recall_interval, e.precision, e.specificity) for e in curves.points],
        None,
        note=f"Each is chosen on these {curves.positives:,} images of the class. On others, expect the interval.",
    )


def figures(result: SlicesResult, brief: bool) -> list[Figure]:
    cards = [
        Card(
            titled(each.pictures, ("the patch", "covered", "another image", "pasted")),
            [Words(class_title(each.class_, result.class_names).capitalize(), "strong"), Words(each.description)],
            f"input {each.id}. {_maps(each.maps)}",
        )
        for each in result.shortcuts
    ]
    return [Cards(title="Shortcuts", layout="strips", cards=cards), *weakness_figures(result, result)]


def weakness_figures(result: Result, found: Weaknesses) -> list[Figure]:
    cards = [
        Card(
            [Picture(each.picture, f"typical images of slice {at}")] if each.picture else [],
            [Words(f"Slice {at}:", "strong"), Words(slice_words(found, each))],
            _maps(each.maps),
        )
        for at, each in enumerate(found.slices, 1)
    ]
    plots = [plot for each in found.operating_points for plot in _plots(result, each)]
    return [Cards(title="Each slice's most typical images", layout="strips", cards=cards), *plots]


def _maps(maps: list[SliceMap]) -> str:
    channels = ", ".join(str(each.channel) for each in maps)
    return f"It shows most in layer {maps[0].layer_index}, channel{'s' * (len(maps) > 1)} {channels}."


def _plots(result: Result, curves: Curves) -> list[Plot]:
    def plot(title: str, x: str, y: str, points: list[list[float]], *more: Line) -> Plot:
        lines = [Line("the model", [(100 * each[0], 100 * each[1]) for each in points]), *more]
        title = f"{title}, for {class_title(curves.class_, result.class_names)}"
        return Plot(title=title, x=Axis(f"{x}, %", _SHARES), y=Axis(f"{y}, %", _SHARES), lines=lines, half=True)

    diagonal, filled = [(0.0, 0.0), (100.0, 100.0)], [each for each in curves.calibration if each[2] >= FEWEST / 4]
    return [
        plot("ROC curve", "false positives", "recall", curves.roc, Line("chance", diagonal)),
        plot("Precision and recall", "recall", "precision", curves.precision_recall),
        plot(
            f"Calibration (ECE {curves.ece:.3f})",
            "probability given",
            "share of the class",
            filled,
            Line("ideal", diagonal),
        ),
    ]
