"""Text files in every encoding, and text that is built to be slow to read."""

import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfonnx.data.formats.xml_files import parse
from dfonnx.data.labels.boxes import read_class_map
from dfonnx.data.labels.classes import read_classes
from dfonnx.data.loading import load_data
from dfonnx.errors import DataError
from dfonnx.files import read_text
from dfonnx.runs.folders import load_run

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["", "é", "猫\n狗\n", "±\n§\n¶\n", "~~!!@@##", "żółć\nкот\nقط\n😀", "龘靐齉爩"])
def test_short_and_odd_text_is_read_as_it_is(text, encoding):
    Path("a.txt").write_bytes(text.encode(encoding))
    assert read_text(Path("a.txt")) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")), st.sampled_from(ENCODINGS))
def test_any_unicode_text_is_read_as_it_is(text, encoding):
    Path("a.txt").write_bytes(text.encode(encoding))
    assert read_text(Path("a.txt")) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_large_file_is_read_to_its_end(encoding):
    text = "a.png,cat\n" * 1_100_000 + "b.png,猫\n"
    Path("a.csv").write_bytes(text.encode(encoding))
    assert read_text(Path("a.csv")) == text


@pytest.mark.parametrize("rows_before", [0, 1_100_000])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [("猫\n狗\n", "gbk"), ("кошка\nсобака\n", "cp1251"), ("café\nthé\n", "cp1252"), ("a\nb\n", "utf-16-le")],
)
def test_other_encodings_are_refused(text, encoding, rows_before):
    Path("a.csv").write_bytes(b"a.png,cat\n" * rows_before + text.encode(encoding))
    with pytest.raises(DataError, match=r"a\.csv is not UTF-8 text.*old code page.*CSV UTF-8"):
        read_text(Path("a.csv"))


def as_labels(path):
    return load_data(np.zeros((1, 8, 8), np.uint8), path)


@pytest.mark.parametrize("read", [load_data, as_labels, read_class_map, lambda path: read_classes(path, 2), load_run])
@pytest.mark.parametrize("name", ["deep.json", "deep.jsonl"])
def test_deeply_nested_json_is_refused(read, name):
    Path(name).write_text('{"a":' * 100_000 + "1" + "}" * 100_000)
    with pytest.raises(DataError, match=rf"{name}.* (nested too deeply|no JSON object|is damaged)"):
        read(Path(name))


@pytest.mark.parametrize(
    "text",
    [
        '{"images": [{"id": DEEP, "file_name": "0.png"}], "annotations": [], "categories": []}',
        '{"images": [{"id": 1, "file_name": "0.png"}], "categories": [{"id": 1, "name": "a"}], '
        '"annotations": [{"image_id": 1, "category_id": 1, "bbox": DEEP}]}',
        '{"labels": {"0.png": DEEP}}',
    ],
)
def test_json_that_is_just_shallow_enough_to_parse_is_no_internal_error(text):
    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit()):
        Path("a.json").write_text(text.replace("DEEP", "[" * depth + "]" * depth))
        try:
            as_labels(Path("a.json"))
        except DataError as error:
            assert "a.json" in str(error)
        else:
            assert depth < sys.getrecursionlimit() - 1


@pytest.mark.parametrize("level", ["a{0}: &a{0} [*a{1}, *a{1}]", "a{0}: &a{0} {{<<: [*a{1}, *a{1}]}}"])
def test_yaml_that_doubles_with_each_alias_is_refused(level):
    lines = ["a0: &a0 {k: v}", *(level.format(number + 1, number) for number in range(40)), "path: *a40", "val: v"]
    Path("data.yaml").write_text("\n".join(lines))
    with pytest.raises(DataError, match=r"data\.yaml has more than 20 YAML aliases"):
        load_data("data.yaml")


def test_a_large_xml_file_takes_linear_time():
    line = "x" * 99 + "\n"
    Path("a.xml").write_text(f"<a>{line * 200_000}<b>1</b></a>")
    start = time.process_time()
    root = parse(Path("a.xml"))
    assert (len(root.text), root.child("b").text) == (20_000_000 - 1, "1")
    assert time.process_time() - start < 10  # quadratic time would be many minutes
