import csv
import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import dfonnx
from dfonnx.data.images.decode import encode_png
from dfonnx.data.labels.classes import read_classes
from dfonnx.data.loading import load_data
from tests import graphs, reference

CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
SORTED = sorted(CLASSES)


def write(name, rows):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    elif name.endswith(".jsonl"):
        Path(name).write_text("".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:]))
    else:
        with open(name, "w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows(rows)
    return name


def parquet(name, images, labels, feature=None):
    import pyarrow.parquet

    table = pyarrow.table({"image": [{"bytes": encode_png(image)} for image in images], "label": labels})
    notes = json.dumps({"info": {"features": {"label": feature or {}}}})
    Path(name).parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": notes}), name)
    return name


@pytest.mark.parametrize("header", [["file"], ["scan"], ["id", "image_filename"]])
def test_label_columns_are_matched_by_name(model, photos, accuracy, header):
    labels = photos([f"{n}.png" for n in range(40)])
    keys = [[n + 1, f"{n}.png"][-len(header) :] for n in range(40)]
    rows = [key + [int(name == CLASSES[label]) for name in SORTED] for key, label in zip(keys, labels, strict=True)]
    table = write("labels.csv", [header + SORTED, *rows])
    assert dfonnx.scan(model, "photos", labels=table, classes=CLASSES).clean_accuracy == accuracy(40)
    with pytest.raises(dfonnx.DataError, match=r"'boot'.*not in the list"):
        dfonnx.scan(model, "photos", labels=table, classes=[*CLASSES[:9], "ankle boot"])


def test_a_class_may_have_the_title_of_a_file_column(photos):
    photos(["a.png", "b.png", "c.png"])
    rows = [["file", "index", "profile"], ["a.png", 1, 0], ["b.png", 0, 1], ["c.png", 0, 1]]
    assert load_data("photos", Path(write("t.csv", rows))).labels.tolist() == [[1, 0], [0, 1], [0, 1]]


def test_several_labels_are_matched_by_name():
    model, pixels, names = graphs.classifier(last="Sigmoid"), graphs.images(20), list("abcde")
    backwards = (reference.run(model, pixels) > 0.5)[:, ::-1]
    table = write("t.xlsx", [["file", *names[::-1]], *([n, *row] for n, row in enumerate(backwards.tolist()))])
    assert dfonnx.scan(model, pixels, labels=table, classes=names).clean_accuracy == 1
    lists = [np.flatnonzero(row).tolist() for row in backwards]
    file = parquet("d.parquet", pixels, lists, {"feature": {"names": names[::-1]}})
    assert dfonnx.scan(model, file, classes=names).clean_accuracy == 1


@pytest.mark.parametrize("count", [200, 199])
def test_parquet_label_names_are_matched_by_name(model, data, accuracy, count):
    labels = [SORTED.index(CLASSES[label]) for label in data[1][:count]] + [-1] * (200 - count)
    file = parquet("d.parquet", data[0], labels, {"names": SORTED})
    assert dfonnx.scan(model, file, classes=CLASSES).clean_accuracy == accuracy(count)
    assert dfonnx.scan(model, file, classes=CLASSES, labels=data[1]).clean_accuracy == accuracy()


def test_other_words_for_the_classes_go_by_position_where_the_answers_confirm_it(model, data, accuracy):
    result = dfonnx.scan(model, parquet("d.parquet", *data, {"names": CLASSES}), classes=[*CLASSES[:9], "ankle boot"])
    assert (result.clean_accuracy, result.warnings) == (accuracy(), [])


@pytest.mark.parametrize("splits", [("train", "test"), ("images/train2017", "images/val2017")])
def test_a_root_of_splits_is_refused(run, model, photos, splits):
    photos([f"{split}/{name}/0.png" for split in splits for name in ("a", "b")])
    done = run("scan", model, "photos")
    assert (done.returncode, f"Choose a split, such as photos/{splits[1]}" in done.stderr) == (2, True)
    pool = load_data("photos", unlabelled=True)
    assert (len(pool), pool.warnings) == (4, [])
    rows = [["file", "label"], *([id, 1] for id in pool.ids)]
    with pytest.raises(dfonnx.DataError, match="holds the splits"):
        load_data("photos", Path(write("both.csv", rows)))
    assert load_data("photos", Path(write("one.csv", rows[:3]))).labels == ["1", "1", None, None]


def test_a_train_can_be_a_class(photos):
    photos(["train/0.png", "car/0.png", "contest/0.png"])
    assert load_data("photos").labels == ["car", "contest", "train"]


def test_parquet_splits_are_refused_and_a_pattern_chooses_one(run, model, data, accuracy):
    for name, part in {"test-0": slice(20), "test-1": slice(20, 40), "train-0": slice(40, 60)}.items():
        parquet(f"set/{name}.parquet", data[0][part], data[1][part])
    with pytest.raises(dfonnx.DataError, match=r"Choose a split, such as 'set/test\*\.parquet'"):
        dfonnx.scan(model, "set")
    result = json.loads(run("scan", model, "set/test*.parquet", "--json").stdout)
    assert (result["data"]["count"], result["clean_accuracy"]) == (40, accuracy(40))


def test_a_limit_on_parquet_knows_what_it_left_out(data):
    file = parquet("d.parquet", data[0][:30], [0] * 10 + [1] * 10 + [2] * 10)
    assert load_data(file, limit=25, sample=3).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("title", "ending"), [("image_filename", ".png"), ("image_filename", ""), ("scan", ".png")])
def test_the_file_column_wins_over_row_numbers(model, photos, accuracy, title, ending):
    labels = photos([f"{39 - n}.png" for n in range(40)])
    rows = [["id", title, "label"], *([n, f"{39 - n}{ending}", label] for n, label in enumerate(labels))]
    assert dfonnx.scan(model, "photos", labels=write("t.csv", rows)).clean_accuracy == accuracy(40)
    assert dfonnx.scan(model, write("photos/t.csv", rows)).clean_accuracy == accuracy(40)


def test_row_numbers_do_not_stand_in_for_files_that_are_absent(photos):
    photos(["0.png", "1.png"])
    table = write("t.csv", [["id", "image_filename", "label"], [0, "1.jpg", 3], [1, "0.jpg", 4]])
    with pytest.raises(dfonnx.DataError, match="No row"):
        load_data("photos", Path(table))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize("key", ["photos/é/é{}.png", "photos/é/é{}", "é{}"])
def test_every_table_serves_as_data_and_as_labels(model, photos, accuracy, suffix, key):
    labels = photos([unicodedata.normalize("NFD", f"é/é{n}.png") for n in range(20)])
    rows = [[unicodedata.normalize("NFD", key.format(n)), label] for n, label in enumerate(labels)]
    table = write(f"metadata{suffix}", [["file_name", "label"], *rows])
    for result in (dfonnx.scan(model, table), dfonnx.scan(model, ".", labels=table)):
        assert (result.data.labelled, result.clean_accuracy) == (20, accuracy(20))


def test_an_absent_file_is_not_replaced_by_its_namesake(model, photos):
    photos(["a/1.png", "2.png"])
    table = write("photos/t.csv", [["file"], ["a/1.png"], ["a/2.png"]])
    assert [each.id for each in dfonnx.scan(model, table).data.skipped] == ["a/2.png"]


def test_workbooks_and_json_lines_that_cannot_be_read_say_why(data):
    book = openpyxl.load_workbook(write("two.xlsx", [["file", "label"], [0, 1]]))
    book.create_sheet("more").append(["file", "label"])
    book.save("two.xlsx")
    Path("cut.xlsx").write_bytes(Path("two.xlsx").read_bytes()[:300])
    Path("t.jsonl").write_text('{"file": 0, "label": 1}\n{"file": 1,\n')
    for name, cause in {"two.xlsx": "sheets Sheet, more", "cut.xlsx": "damaged", "t.jsonl": "line 2"}.items():
        with pytest.raises(dfonnx.DataError, match=cause):
            load_data(data[0], Path(name))


@pytest.mark.parametrize("rows", [[[name] for name in CLASSES], [["id", "name"], *enumerate(CLASSES)], [CLASSES]])
def test_a_workbook_can_list_the_classes(rows):
    assert read_classes(Path(write("classes.xlsx", rows)), 10) == CLASSES


def test_any_name_in_a_selection_reads_back(run, model, photos):
    names = ["a b.png", "a\xa0b.png", " c.png", "c.png", "d\\e.png", os.fsdecode(b"caf\xe9.png"), "e\u0301.png"]
    names += ["é.png", " 5%20.png", "'=x.png", "line\nbreak.png"]
    photos(names)
    done = run("select", model, "photos", "--budget", "100%", "--out", "run", "--copy-to", "copies")
    assert done.returncode == 0, done.stderr
    with open("run/selected.csv", newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    table = Path(write("filled.csv", [header, *([*row[:-1], row[0]] for row in rows)]))
    ranked = [entry["id"] for entry in json.loads(Path("run/result.json").read_text())["selected"]]
    pool = load_data("photos", table)
    assert dict(zip(pool.ids, pool.labels, strict=True)) == {id: str(rank) for rank, id in enumerate(ranked, 1)}
    assert sorted(load_data("copies", table).labels) == sorted(pool.labels)


def test_numbers_that_may_match_by_chance_do_not_stand_in_for_the_file_column(photos):
    photos(["5.png", "7.png"])
    table = write("t.csv", [["id", "file", "label"], [7, "a.png", 3], [5, "b.png", 4]])
    with pytest.raises(dfonnx.DataError, match="may match only by chance"):
        load_data("photos", Path(table))
