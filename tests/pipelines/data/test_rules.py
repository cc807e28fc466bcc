"""Wide tables share their rules, and a column that breaks one is still named."""

import numpy as np
import pandas as pd
import pytest

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.columns import Expected, Layout
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.data.validation import validate

WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 300))).add_prefix("x")
WIDE = WIDE.assign(town=["Ulm", "Bonn"] * 20, label=[0, 1] * 20)


def validated(table):
    expected = Expected(dict.fromkeys(WIDE.columns[:-1]))
    layout = Layout.of(file := DataFile("wide.csv", table), Data(label="label"), expected)
    return validate({"members": file}, layout, None)


def test_the_rules_do_not_grow_with_sound_columns():
    found = validated(WIDE.astype({"x1": "Float64", "x2": "float32", "x3": "double[pyarrow]"}))
    assert not found.notes
    assert len(found.outcomes) < 10


def test_each_column_that_breaks_a_rule_is_named():
    table = WIDE.astype({"x9": "Float64", "x10": "double[pyarrow]"}).drop(columns="x200")
    table.loc[2, ["x8", "x9", "x10"]], table.loc[3, ["x8", "x9", "x10"]] = -np.inf, None
    with pytest.raises(InputError) as refusal:
        validated(table)
    missing, *infinite = refusal.value.problems
    assert "no column 'x200'" in missing
    assert [f"'x{n}' is infinite in data row 3" in infinite[n - 8] for n in (8, 9, 10)] == [
        True
    ] * 3
    notes = validated(WIDE.assign(x7=np.nan, town=["Ulm", "ulm"] * 20)).notes
    assert "'x7' is empty" in notes[1]
    assert "'town' has values that differ only in letter case" in notes[0]


def test_of_many_missing_columns_the_first_are_named_and_the_rest_counted():
    with pytest.raises(InputError, match="lacks 230 more features") as refusal:
        validated(WIDE.iloc[:, 250:])
    assert len(refusal.value.problems) == 21


def test_columns_that_are_named_by_numbers_are_checked_too():
    table = pd.DataFrame(np.ones((40, 3))).assign(label=[0, 1] * 20)
    layout = Layout.of(file := DataFile("members", table), Data(label="label"), Expected())
    assert not validate({"members": file}, layout, None).notes
