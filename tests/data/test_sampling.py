from collections import Counter
from pathlib import Path

import numpy as np

import dfonnx
from dfonnx.data.loading import load_data


def test_a_sample_keeps_each_share_and_loses_no_class(data):
    labels = np.repeat([0, 1, 2], [150, 49, 1])
    samples = [load_data((data[0], labels), sample=20, seed=seed) for seed in (0, 0, 1, 2, 3)]
    for sample in samples:
        counts, rows = Counter(sample.labels), [int(sample.id(index)) for index in range(20)]
        assert (len(sample), counts[0] in (14, 15), counts[2], len(sample.whole)) == (20, True, 1, len(labels))
        assert np.array_equal(sample.images, data[0][rows])
        assert np.array_equal(sample.labels, labels[rows])
    assert len({tuple(sample.rows) for sample in samples}) == 4


def test_the_limit_comes_first_and_what_was_cut_is_known(data):
    labelled = data[0], np.arange(200) // 20
    both = load_data(labelled, limit=40, sample=4)
    assert both.labels.tolist() == [0, 0, 1, 1]


def test_rows_that_are_cut_away_are_not_missing(photos):
    photos([f"{n}.png" for n in range(8)])
    Path("t.csv").write_text("file,label\n" + "".join(f"{n}.png,{n}\n" for n in range(9)))
    sample = load_data("photos", Path("t.csv"), sample=3)
    assert (len(sample), sample.missing) == (3, ["8.png"])
    assert sample.ids == [f"{label}.png" for label in sample.labels] == [path.name for path in sample.images]


def test_a_selection_from_a_sample_names_the_original_rows(model, data):
    picked = dfonnx.select(model, data, sample=30, budget=10, out="run", copy_to="copies").selected
    assert [entry.label for entry in picked] == [data[1][int(entry.id)] for entry in picked]
    assert {path.stem for path in Path("copies").iterdir()} == {entry.id for entry in picked}
    header, *rows = Path("run/selected.csv").read_text().splitlines()
    Path("filled.csv").write_text("\n".join([header, *(row + "1" for row in rows)]))
    labels = load_data(data[0], Path("filled.csv")).labels
    assert {str(row) for row, label in enumerate(labels) if label} == {entry.id for entry in picked}
