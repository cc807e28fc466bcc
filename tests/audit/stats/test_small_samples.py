"""The interval for the AUC of a handful of records."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from privaudit.audit.stats.intervals import Scored
from privaudit.audit.stats.small_samples import can_exceed, cautious_auc, lowest_auc


def scored(members, others, person=None):
    scores = np.concatenate([members, others])
    person = np.arange(len(scores)) if person is None else person
    return Scored(scores, np.arange(len(scores)) < len(members), person)


def test_it_leaves_chance_just_where_mann_and_whitney_s_test_does():
    rng = np.random.default_rng(0)
    members, others = rng.normal(0.8, size=30), rng.normal(size=45)
    p = stats.mannwhitneyu(members, others, method="asymptotic").pvalue
    assert cautious_auc(scored(members, others), p).low == pytest.approx(0.5, abs=1e-3)


def test_perfect_scores_show_much_of_fifteen_people_and_nothing_of_two():
    assert lowest_auc(1.0, 15, 15, 0.001) > 0.7
    assert lowest_auc(1.0, 2, 2, 0.05) < 0.5
    assert can_exceed(0.7, 15, 15, 0.001)
    assert not can_exceed(0.5, 2, 2, 0.05)
    assert not can_exceed(0.5, 0, 50, 0.05)


@pytest.mark.parametrize("sizes", [(5, 5), (15, 15), (8, 200), (200, 8)])
@pytest.mark.parametrize("leak", ["everyone a little", "some members wholly", "some outsiders"])
def test_it_rarely_lies_above_the_true_auc(sizes, leak):
    rng, trials = np.random.default_rng(0), 4000
    members, others = (rng.normal(size=(trials, size)) for size in sizes)
    if leak == "everyone a little":
        members += 2**0.5 * special.ndtri(0.7)
    elif leak == "some members wholly":
        members += 99 * (rng.random(members.shape) < 0.4)
    else:
        others -= 99 * (rng.random(others.shape) < 0.4)
    aucs = (members[:, :, None] > others[:, None]).mean(axis=(1, 2))
    assert aucs.mean() == pytest.approx(0.7, abs=0.01)
    assert lowest_auc(np.quantile(aucs, 1 - 0.008, method="lower"), *sizes, 0.01) <= 0.7


def test_a_person_s_many_records_count_as_one():
    scores = np.arange(200.0)
    by_record = cautious_auc(scored(scores[100:], scores[:100]), 0.05)
    by_person = cautious_auc(scored(scores[100:], scores[:100], np.arange(200) // 25), 0.05)
    assert by_record.low > 0.9
    assert by_person.low == lowest_auc(1.0, 4, 4, 0.05)


@given(st.integers(1, 60), st.integers(1, 60), st.floats(-3, 3), st.integers(0, 99))
def test_it_holds_its_estimate_and_widens_with_the_confidence(inside, outside, shift, seed):
    rng = np.random.default_rng(seed)
    sample = scored(rng.normal(shift, size=inside).round(), rng.normal(size=outside).round())
    usual, wide = cautious_auc(sample, 0.05), cautious_auc(sample, 0.001)
    assert 0 <= wide.low <= usual.low <= usual.value <= usual.high <= wide.high <= 1


@pytest.mark.parametrize("size", [20, 300, 4000])
def test_an_auc_a_few_pairs_short_of_perfect_has_an_interval(size):
    for pairs in (1, 3, 30):
        observed = 1 - pairs / size**2
        assert 0.5 < lowest_auc(observed, size, size, 0.01) <= observed
