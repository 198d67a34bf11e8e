"""Text files in every encoding, and text that is built to be slow to read."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dfonnx.errors import DataError
from dfonnx.files import read_text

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
