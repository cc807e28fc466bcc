import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from privaudit.audit.stats.folds import assign_folds, rotate
from privaudit.audit.stats.matching import match
from privaudit.audit.stats.roc import Roc


@given(st.lists(st.integers(0, 60), min_size=5), st.integers(0, 100), st.sampled_from([0, 1, 4]))
def test_each_person_is_tested_once_and_never_by_their_own_records(people, seed, tuning_folds):
    person = np.array(people)
    known = person % 7 > 0
    splits = rotate(assign_folds(person % 2 == 0, person, seed), known, tuning_folds)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(person)))
    for split in splits:
        fit, tune, test = (set(person[rows]) for rows in split)
        assert len(fit | tune | test) == len(fit) + len(tune) + len(test)
        assert known[split.fit].all()
        assert known[split.tune].all()


def test_folds_share_out_the_rare_side_evenly():
    member = np.arange(1000) >= 25
    assert np.bincount(assign_folds(member, np.arange(1000), 0)[~member]).tolist() == [5] * 5


def test_matching_removes_a_shift_and_keeps_what_it_can():
    rng, member = np.random.default_rng(0), np.arange(10_000) < 8000
    score = rng.normal(size=10_000) + 0.8 * member
    kept = match(score, member, 0)
    assert abs(Roc.of(score[kept], member[kept]).auc - 0.5) < 0.01
    assert kept[member].mean() > 0.5


def test_sets_with_nothing_in_common_cannot_be_matched():
    member = np.arange(4000) < 2000
    assert match(np.random.default_rng(0).random(4000) + 2 * member, member, 0).mean() < 0.05
