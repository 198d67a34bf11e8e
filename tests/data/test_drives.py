"""Files on two Windows drives have no common folder. Here the folders C and D stand for the drives."""

import ntpath
import os
from pathlib import Path

import pytest

import dfonnx
from dfonnx.data.loading import load_data
from dfonnx.graph.external import real_folder


@pytest.fixture(autouse=True)
def drives(photos, monkeypatch):
    def commonpath(paths, original=os.path.commonpath):
        ntpath.commonpath([f"{drive}:/" for path in paths for drive in "CD" if drive in Path(path).parts] or ["C:/"])
        return original(paths)

    photos(["C/images/a.png", "D/images/a.png"], ".")
    monkeypatch.setattr(os.path, "commonpath", commonpath)


def test_a_yolo_split_may_span_them():
    Path("D/labels").mkdir()
    Path("D/labels/a.txt").write_text("0 .5 .5 .1 .1")
    Path("data.yaml").write_text("val: [C/images, D/images]")
    data = load_data("data.yaml")
    assert data.ids == [Path(drive, "images/a.png").absolute().as_posix() for drive in "CD"]
    assert [len(each.boxes) for each in data.labels.objects] == [0, 1]


def test_label_studio_needs_copies(model):
    paths, options = ["C/images/a.png", "D/images/a.png"], {"export": "label-studio", "scale": 1 / 255}
    with pytest.raises(dfonnx.SettingsError, match=r"two drives\. Add --copy-to"):
        dfonnx.select(model, paths, method="gini", **options)
    assert len(dfonnx.select(model, paths, method="gini", budget=2, copy_to="copies", **options).selected) == 2


def test_weights_on_both_are_refused():
    with pytest.raises(dfonnx.ModelError, match="lead to two drives"):
        real_folder([Path("C/first.bin"), Path("D/second.bin")])
