import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privaudit.audit.stats.intervals import Scored, auc_lead, binomial, mean, non_members_to_resolve
from tests.audit.stats.test_roc import columns, tied_scores


def normal_scores(rng, shift, members, others, copies=1):
    member = np.arange(members + others) < members
    scores = rng.normal(size=len(member)) + shift * member
    return Scored(
        *(np.repeat(column, copies) for column in (scores, member, np.arange(len(member))))
    )


@given(st.integers(0, 200), st.integers(1, 200))
def test_binomial_is_clopper_and_pearson(hits, misses):
    exact = stats.binomtest(hits, hits + misses).proportion_ci()
    assert binomial(hits / (hits + misses), hits + misses)[1:] == pytest.approx(tuple(exact))


@pytest.mark.parametrize(("shift", "copies"), [(0, 1), (0.8, 1), (2.5, 1), (0.8, 5)])
def test_intervals_cover_the_truth_and_not_much_more(shift, copies):
    rng = np.random.default_rng(0)
    true_auc, true_tpr = (
        stats.norm.cdf(shift / 2**0.5),
        stats.norm.cdf(shift + stats.norm.ppf(0.01)),
    )
    samples = [normal_scores(rng, shift, 2000, 1000, copies) for _ in range(400)]
    for truth, found in (
        (true_auc, [s.auc() for s in samples]),
        (true_tpr, [s.tpr(0.01) for s in samples]),
    ):
        assert 0.925 <= np.mean([one.low <= truth <= one.high for one in found]) <= 0.995


def test_the_threshold_s_noise_widens_the_interval():
    found = normal_scores(np.random.default_rng(0), 2, 50_000, 500).tpr(0.01)
    count_alone = binomial(found.value, 50_000)
    assert found.high - found.low > 10 * (count_alone.high - count_alone.low)


def test_copies_of_a_person_s_record_do_not_narrow_the_interval():
    once, often = (normal_scores(np.random.default_rng(0), 1, 500, 500, n) for n in (1, 10))
    assert often.auc() == pytest.approx(once.auc())


def test_a_rate_that_the_sample_cannot_resolve_is_left_out():
    assert non_members_to_resolve(0.001) == 3688
    scored = normal_scores(np.random.default_rng(0), 1, 5000, 2000)
    assert scored.tpr(0.001) is None
    assert scored.tpr(0.01) is not None


@given(tied_scores, st.booleans())
def test_an_interval_holds_its_estimate(rows, cross_fitted):
    scores, member = columns(rows)
    scored = Scored(scores, member, np.arange(len(rows)), cross_fitted)
    for found in filter(None, (scored.auc(), scored.tpr(0.4))):
        assert 0 <= found.low <= found.value <= found.high <= 1


def test_a_mean_has_student_s_interval():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean(values)[1:] == pytest.approx(tuple(expected))


def test_the_lead_of_one_auc_over_another_covers_the_truth():
    rng, member, covered = np.random.default_rng(0), np.arange(400) < 200, 0
    truth = stats.norm.cdf(1 / 2**0.5) - stats.norm.cdf(1 / 2)
    for _ in range(400):
        sharp = member + rng.normal(size=400)
        pair = (Scored(s, member, np.arange(400)) for s in (sharp, sharp + rng.normal(size=400)))
        _, low, high = auc_lead(*pair)
        covered += low < truth < high
    assert 0.92 < covered / 400 < 0.98
