from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privaudit.audit.data.labels import flatten, look_continuous
from privaudit.audit.data.overlap import separate
from privaudit.audit.data.records import Records, join
from privaudit.audit.tasks.classification import Classification
from privaudit.pipelines.state.pseudonyms import Key
from tests.support.samples import people, records


@given(st.permutations(range(40)), st.integers(1, 40), st.booleans())
def test_deleting_and_reordering_rows_moves_nobody_else(order, kept, with_ids):
    everyone = records(people(40))
    everyone = everyone if with_ids else replace(everyone, ids=None)
    rows = np.array(order[:kept])
    assert (everyone.take(rows).draw("holdout", 3) == everyone.draw("holdout", 3)[rows]).all()


def test_draws_are_uniform_and_independent():
    everyone = records(people(20_000))
    draws = [everyone.draw(purpose, seed) for purpose in ("a", "b") for seed in (0, 1)]
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.03
    assert np.abs(np.sort(draws[0]) - np.linspace(0, 1, 20_000)).max() < 0.015


def test_a_subject_s_records_share_their_lot():
    subjects = (np.arange(60) // 3).astype(str).astype(object)
    draws = replace(records(people(60)), subjects=subjects).draw("holdout", 0).reshape(20, 3)
    assert (draws == draws[:, :1]).all()


def test_content_ignores_types_and_column_order_but_no_value():
    table = people(50)
    plain = records(table)
    other = plain.inputs.astype({"age": float, "region": "category"}).iloc[:, ::-1]
    assert (Records(other, plain.labels).contents == plain.contents).all()
    assert (records(table.assign(hours=table.hours + 0.01)).contents != plain.contents).all()
    assert (records(table.assign(outcome="maybe")).contents != plain.contents).all()


def test_stored_pseudonyms_keep_their_values():
    """Lineage that users have stored holds these. If this fails, theirs no longer matches."""
    table = pd.DataFrame({"age": [41], "town": ["Łódź"], "pay": [np.nan]})
    key, ids = Key("a key for this test only"), np.array(["00123"], dtype=object)
    rows = [
        Records(inputs, np.array(["yes"], dtype=object), ids)
        for inputs in (table, np.array([[1, 2.5]]))
    ]
    assert [key.pseudonyms(one).tolist() for one in rows] == [
        [(5375155743083247304, 5375155743083247304, 7324991885571671320)],
        [(5375155743083247304, 5375155743083247304, 16625838304604677581)],
    ]
    assert key.fingerprint == "60435ad87a3fc8ea592d42e29cf5c4ac"
    assert rows[0].draw("holdout", 0).tolist() == [0.37412246427469376]


@pytest.mark.parametrize(
    "labels", [[0, 2, 1], [0.0, 2.0, 1.0], ["0", "2", "1"], [[0], [2], [1]], np.eye(3)[[0, 2, 1]]]
)
def test_every_form_of_labels_names_the_same_classes(labels):
    assert Classification((0, 1, 2)).positions(flatten(labels)).tolist() == [0, 2, 1]


def test_letter_case_does_not_make_a_class():
    labels = np.array(["yes", "Yes", "yes", "NO "], dtype=object)
    assert Classification.of(labels).positions(labels).tolist() == [1, 1, 1, 0]
    assert Classification(("a", "A")).positions(["A", "a", "b"]).tolist() == [1, 0, -1]


def test_measurements_are_told_from_numbered_classes():
    rng = np.random.default_rng(0)
    assert look_continuous(rng.normal(size=100))
    assert look_continuous(rng.integers(25, 350, 442))
    assert not look_continuous(rng.integers(100, size=5000).astype(float))


@pytest.mark.parametrize("shared", ["id", "subject", "features and label"])
def test_records_in_both_sets_are_left_out_and_counted(shared):
    members, others = records(people(300)), records(people(200, seed=1))
    twins = members.take(np.arange(7))
    if shared != "id":
        twins = replace(twins, ids=twins.ids + "-again")
    if shared == "subject":
        members, others = (
            replace(members, subjects=members.ids),
            replace(others, subjects=others.ids),
        )
        twins = replace(twins, subjects=members.ids[:7], labels=np.array(["other"] * 7))
    members, others, notes = separate(members, join([others, twins]))
    assert (len(members), len(others)) == (293, 200)
    assert notes == [
        "7 non-members and 7 members were left out, because they stand in both sets (same "
        f"{shared})."
    ]


def test_chance_duplicates_stay_and_copies_among_them_go():
    rng = np.random.default_rng(0)
    members, others = (
        Records(rng.integers(30, size=(n, 3)), rng.integers(2, size=n)) for n in (3000, 1500)
    )
    assert np.isin(others.contents, members.contents).sum() > 50
    assert separate(members, others)[2] == []
    _, kept, notes = separate(members, join([others, members.take(np.arange(300))]))
    assert np.isin(kept.contents, members.contents[:300]).sum() < 10
    assert len(notes) == 1


@pytest.mark.parametrize("known_by", [(), ("ids",), ("subjects",), ("ids", "subjects")])
def test_inherited_pseudonyms_are_those_of_a_fresh_set(known_by):
    once = records(people(30))
    given = {"ids": np.arange(60), "subjects": np.arange(60) // 3}
    names = {name: given[name].astype(str).astype(object) for name in known_by}
    twice = replace(join([once, once]), **{"ids": None, **names})
    key, other = Key("a key for this test only"), Key("another key for this test")
    assert (key.rows(twice) != other.rows(twice)).all()
    twice.draw("holdout", 0)
    made = join([twice.take(np.arange(59, 40, -1)), twice.take(np.arange(20))])
    assert (key.rows(made) == key.rows(fresh := replace(made))).all()
    assert (made.draw("holdout", 0) == fresh.draw("holdout", 0)).all()


def test_each_row_of_an_array_has_a_precision_of_its_own(monkeypatch):
    monkeypatch.setattr("privaudit.audit.data.records.NUMBERS_AT_ONCE", 4)
    rows, labels = np.array([[1, 2.5], [0.1, 2], [np.nan, 3], [2**30 + 1, 0], [4, 5]]), np.ones(5)
    double, single = (Records(one, labels).contents for one in (rows, rows.astype(np.float32)))
    assert (double == single).tolist() == [True, False, True, False, True]
    assert (Records(np.asfortranarray(rows[::-1]), labels).contents[::-1] == double).all()
