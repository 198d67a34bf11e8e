"""Where the guess at a table's columns or a folder's labels is wrong or unsure, the user says which."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dfonnx
from dfonnx.data.loading import load_data
from dfonnx.data.tables.columns import Columns


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for name in "abc":
        Image.new("RGB", (8, 8), "red").save(f"photos/{name}.png")
    return Path("photos")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("named", [Columns("Aufnahme", "Befund"), Columns("aufnahme", "befund"), Columns("2", "3")])
def test_named_columns_win_over_the_guess(photos, named, encoding):
    rows = "file;Aufnahme;Befund;label\r\nc.png;a.png;cat;x\r\na.png;b.png;dog;y\r\nb.png;c.png;cat;z\r\n"
    Path("t.csv").write_bytes(rows.encode(encoding))
    assert load_data(photos, Path("t.csv")).labels == ["y", "z", "x"]
    assert load_data(photos, Path("t.csv"), columns=named).labels == ["cat", "dog", "cat"]
    for own in (Path("t.csv").rename("photos/labels.csv"), photos):
        assert load_data(own, columns=named).labels == ["cat", "dog", "cat"]


def test_an_unsure_table_names_the_option_that_settles_it(run, model, data):
    np.save("x.npy", data[0][:3])
    Path("t.csv").write_text("index,who,what\n" + "".join(f"{row},Ann,{data[1][row]}\n" for row in range(3)))
    assert "--label-column" in run("scan", model, "x.npy", "--labels", "t.csv").stderr
    assert "Did you mean 'what'" in run("scan", model, "x.npy", "--labels", "t.csv", "--label-column", "wat").stderr
    assert dfonnx.scan(model, "x.npy", labels="t.csv", label_column="what").data.labelled == 3


def test_a_folder_with_two_kinds_of_label_is_read_as_the_one_named(photos):
    Path("labels").mkdir()
    for name in "abc":
        Path(f"labels/{name}.txt").write_text("2 0.5 0.5 0.5 0.5\n")
        Image.new("L", (8, 8), 1).save(f"labels/{name}.png")
    with pytest.raises(dfonnx.DataError, match="--label-format"):
        load_data(photos, Path("labels"))
    kinds = [load_data(photos, Path("labels"), label_format=form).labels.kind for form in ("yolo", "masks")]
    assert kinds == ["boxes", "masks"]
    for form in ("voc", "labelme", "coco", "table"):
        with pytest.raises(dfonnx.DataError, match="labels"):
            load_data(photos, Path("labels"), label_format=form)


def test_a_data_set_cannot_be_changed_once_it_is_loaded(photos):
    with pytest.raises(dataclasses.FrozenInstanceError):
        load_data(photos).labels = ["a", "b", "c"]
