import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dfonnx
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.tables import attach
from dfonnx.data.labels.classes import read_classes
from dfonnx.data.labels.matching import class_labels
from dfonnx.data.tables.cells import read_rows, write_rows
from dfonnx.data.tables.columns import read_table

NAMES = ["cat", "Dög", "sea lion"]
IDS = ["a/1.png", "a/2.png", "b/é 3.png"]


def labelled(content, ids=IDS):
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    data = Draft("photos", [Path(id) for id in ids], list(ids))
    attach(data, read_table(Path("labels.csv")))
    labels, _ = class_labels(data.finished(), 3, NAMES, 0, several=False)
    return [
        int(value) if known else None for value, known in zip(labels.values, labels.known, strict=True)
    ], data.warnings


@given(
    labels=st.lists(st.integers(0, 2), min_size=3, max_size=3),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    header=st.sampled_from([None, ["file", "label"], ["File Name", "CLASS"]]),
    spelling=st.sampled_from([str, "{}.0".format, NAMES.__getitem__, lambda n: NAMES[n].upper()]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quirks=st.sets(st.sampled_from(["title", "blank", "backslash", "quoted", "swapped", "reversed"])),
)
def test_a_table_reads_alike_however_it_is_saved(labels, separator, encoding, header, spelling, ending, quirks):
    rows = [
        [id.replace("/", "\\") if "backslash" in quirks else id, spelling(n)] for id, n in zip(IDS, labels, strict=True)
    ]
    rows = [header] * bool(header) + rows[:: -1 if "reversed" in quirks else 1]
    rows = [row[::-1] if "swapped" in quirks else row for row in rows]
    rows = [["My labels", ""]] * ("title" in quirks) + rows[:2] + [["", ""], []] * ("blank" in quirks) + rows[2:]
    quoting, file = csv.QUOTE_ALL if "quoted" in quirks else csv.QUOTE_MINIMAL, io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    assert labelled(file.getvalue().encode(encoding)) == (labels, [])


@given(
    st.text(st.sampled_from([*'012,;"\n .\0', "a/1.png", "label", "file", "cat"]).filter(lambda s: len(s) == 1))
    | st.lists(st.sampled_from([*'012,;"\n .', "a/1.png", "label", "file", "cat"])).map("".join)
)
def test_any_text_gives_labels_or_a_clear_error(text):
    try:
        labels, _ = labelled(text)
    except dfonnx.DataError as error:
        assert "labels.csv" in str(error)
    else:
        assert set(labels) <= {0, 1, 2, None}


def test_duplicates_and_rows_without_a_partner_are_reported():
    labels, warnings = labelled("file,label\na/1.png,0\na/1.png,0.0\na/2.png,1\ngone.png,2\n")
    assert labels == [0, 1, None]
    assert [warning.split(": ", 1)[1] for warning in warnings] == [
        "1 duplicate rows: a/1.png.",
        "1 rows with no image: gone.png.",
        "1 images with no label: b/é 3.png.",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\na/1.png,0\na/1.png,1", "two labels"),
        ("file,label\n1.png,0", "could be any of"),
        ("file,label\na/1.png,cta", "Did you mean 'cat'"),
        ("file,label\nother.png,1", "No row"),
        ("file,label\na/1.png,", "holds no labels"),
        ("file,label,label\na/1.png,0,1", "two columns"),
    ],
)
def test_an_ambiguous_table_is_refused(text, cause):
    with pytest.raises(dfonnx.DataError, match=cause):
        labelled(text, ["a/1.png", "b/1.png"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "cat\r\nDög\r\n\r\nsea lion\r\n".encode("utf-16")),
        ("c.csv", 'Class name\ncat\n"Dög"\nsea lion'.encode("utf-8-sig")),
        ("c.csv", "id;name\n2;sea lion\n0;cat\n1;Dög".encode()),
        ("c.csv", "# Exported today\nid,name,count\n0,cat,7\n1,Dög,8\n2,sea lion,9".encode()),
        ("c.txt", "cat,Dög,sea lion".encode()),
        ("c.json", '{"id2label": {"0": "cat", "1": "Dög", "2": "sea lion"}}'.encode()),
    ],
)
def test_class_lists(name, content):
    Path(name).write_bytes(content)
    assert read_classes(Path(name), 3) == NAMES
    with pytest.raises(dfonnx.DataError, match="model has 4"):
        read_classes(Path(name), 4)


def test_written_text_stays_text_in_a_spreadsheet_and_reads_back():
    cells = ["=1+1", "@cmd", "-x.png", "007", "1e5", "plain"]
    Path("t.csv").write_bytes(write_rows([cells]))
    assert Path("t.csv").read_text().split() == ["'=1+1,'@cmd,'-x.png,'007,'1e5,plain"]
    assert read_rows(Path("t.csv")) == [cells]


@pytest.mark.parametrize(
    "names",
    [
        [f"grade {number}" for number in range(10)],
        ["Grade 1", "grade 2"],
        ["0 stars", "1 star", "2 stars"],
        ["1 star", "2 stars"],
        ["1 person", "2 people", "3 people"],
        ["normal", "early stage 1", "early stage 2", "early stage 3"],
        ["bus", "car", "Boeing 1", "Airbus 2"],
    ],
)
def test_a_number_that_is_part_of_a_name_stays(names):
    Path("c.txt").write_text("\n".join(names))
    assert read_classes(Path("c.txt"), len(names)) == names


@pytest.mark.parametrize("line", ["{0} {1}", "{1} {0}", "{0}: {1}", "{0},{1}", "{1}\t{0}"])
@pytest.mark.parametrize("names", [NAMES, ["grade 0", "grade 1"], ["crane", "hen", "crane", "owl", "jay"]])
def test_an_index_is_no_part_of_a_name(line, names):
    Path("c.txt").write_text("\n".join(line.format(*row) for row in list(enumerate(names))[::-1]), encoding="utf-8")
    assert read_classes(Path("c.txt"), len(names)) == names
