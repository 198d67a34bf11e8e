import copy
import json
import math
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import dfonnx
from dfonnx.commands.fuzz.result import FuzzResult
from dfonnx.runs.reviving import revive
from generating.schema import schema


@pytest.fixture
def document(root):
    """A fuzz run that an earlier release wrote."""
    return json.loads((root / "tests/saved/format-1/result.json").read_text())


def test_a_run_without_the_newer_fields_opens_with_its_values(document):
    assert "clean" not in document["failures"][0]
    added = {"clean": None, "kind": None, "class_index": None, "size": None, "pictures": [], "baseline_margin": None}
    failures = [failure | added for failure in document["failures"]]
    triage = document["triage"] | {"by_kind": [], "by_class": [], "by_size": []}
    again = revive(document, FuzzResult).to_dict()
    assert {name: again[name] for name in document} == document | {"failures": failures, "triage": triage}


@pytest.mark.parametrize("answer", [3, [], [1, 4], [1.0, 4.0], [0.5, None], None, {"boxes": [[0, 1.5]], "area": None}])
@pytest.mark.slow
def test_an_answer_keeps_the_types_of_its_numbers(document, answer):
    document["failures"][0]["predicted"] = answer
    jsonschema.validate(document, schema())
    assert json.dumps(revive(document, FuzzResult).to_dict()["failures"][0]["predicted"]) == json.dumps(answer)


def test_null_is_nan_only_where_none_is_not_allowed(document):
    document |= {"seconds": None, "clean_accuracy": None}
    document["failures"][0]["mutation"] = {"rotate": None}
    before = copy.deepcopy(document)
    result = revive(document, FuzzResult)
    assert math.isnan(result.seconds) and math.isnan(result.failures[0].mutation["rotate"])
    assert result.clean_accuracy is None
    assert document == before


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"seeds": None}, "'seeds'"),
        ({"seeds": "3"}, "'seeds'"),
        ({"class_names": [1]}, "'class_names'"),
        ({"model": {"path": None}}, "'sha256'"),
    ],
)
def test_damage_names_the_field(document, damage, words):
    with pytest.raises(ValueError, match=words):
        revive(document | damage, FuzzResult)


def test_a_document_cannot_set_what_is_not_stored(document):
    result = revive(document | {"folder": "elsewhere", "attachments": {"a.png": "AAAA"}}, FuzzResult)
    assert (result.folder, result.attachments) == (None, {})


def test_help_does_not_import_msgspec():
    command = [sys.executable, "-X", "importtime", "-m", "dfonnx", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported and "msgspec" not in imported


def test_an_unknown_command_is_named_as_damage(document):
    Path("result.json").write_text(json.dumps(document | {"command": ["fuzz"]}))
    with pytest.raises(dfonnx.DataError, match="command is unknown"):
        dfonnx.render(".")
