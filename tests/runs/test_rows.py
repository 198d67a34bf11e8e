import pandas as pd
import pytest

import dfonnx
from dfonnx.runs.tables import flatten


@pytest.fixture(scope="module")
def scan(model, data):
    return dfonnx.scan(model, data)


def test_the_main_table_is_the_list_field(scan):
    frame = pd.DataFrame(scan.rows())
    assert frame.shape == (80, len(vars(scan.maps[0])))
    pd.testing.assert_frame_equal(frame, pd.DataFrame(scan.maps))


def test_a_table_keyed_by_name(scan):
    shift = pd.DataFrame(scan.rows("operators")).set_index("name").loc["shift"]
    assert shift["flip_rate"] == scan.operators["shift"].flip_rate
    assert shift["severities.4.mutants"] == scan.operators["shift"].severities[4].mutants


def test_an_unknown_table_lists_the_tables(scan):
    with pytest.raises(
        dfonnx.SettingsError, match=r"no table 'task'.*data\.skipped, examples, maps, mistakes, next_steps, operators"
    ):
        scan.rows("task")


def test_nested_values_become_the_same_columns_in_every_row():
    records = [
        {"pair": None, "interval": [0.1, 0.2], "names": ["a", "b"], "answer": {"boxes": [[1, 2]]}},
        {"pair": {"baseline": 0.5}, "interval": None, "names": [], "answer": None},
    ]
    assert flatten(records) == [
        {"pair.baseline": None, "interval.0": 0.1, "interval.1": 0.2, "names": "a;b", "answer.boxes": "[[1, 2]]"},
        {"pair.baseline": 0.5, "interval.0": None, "interval.1": None, "names": None, "answer.boxes": None},
    ]
