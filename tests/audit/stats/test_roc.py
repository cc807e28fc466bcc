from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from privaudit.audit.stats.roc import Roc, p_values

tied_scores = st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2).filter(
    lambda rows: len({member for _, member in rows}) == 2
)


def columns(rows):
    return np.array([score for score, _ in rows], float), np.array([member for _, member in rows])


def test_ties_count_half_in_any_order():
    for rows in permutations([(9, True), (9, False), (5, True), (5, False)]):
        assert Roc.of(*columns(rows)).auc == 0.5


def test_a_curve_worked_by_hand():
    roc = Roc.of(
        *columns(
            [
                (4, True),
                (3, False),
                (2, True),
                (2, False),
                (1, True),
                (0, False),
                (0, False),
                (5, True),
            ]
        )
    )
    assert roc.auc == pytest.approx((4 + 4 + 2.5 + 2) / 16)
    assert roc.tpr_at(np.array([0, 0.25, 0.375, 0.5])).tolist() == pytest.approx(
        [0.5, 0.5, 0.625, 1]
    )
    assert roc.threshold_at(0.25) == 2


def test_a_constant_score_finds_as_many_as_it_wrongly_flags():
    assert Roc.of(np.zeros(100), np.arange(100) < 30).tpr_at(0.01) == pytest.approx(0.01)


@given(tied_scores)
def test_auc_agrees_with_scikit_learn(rows):
    scores, member = columns(rows)
    assert Roc.of(scores, member).auc == pytest.approx(roc_auc_score(member, scores))


@given(tied_scores, st.floats(0, 1))
def test_a_threshold_keeps_its_budget(rows, budget):
    scores, member = columns(rows)
    assert (scores[~member] > Roc.of(scores, member).threshold_at(budget)).mean() <= budget + 1e-9


@given(tied_scores)
def test_only_the_order_of_scores_matters(rows):
    scores, member = columns(rows)
    grid = np.linspace(0, 1, 21)
    rates = Roc.of(scores, member).tpr_at(grid)
    assert (np.diff(rates) >= -1e-12).all()
    assert rates == pytest.approx(Roc.of(np.exp(scores)[::-1], member[::-1]).tpr_at(grid))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_no_number_is_refused(bad):
    with pytest.raises(ValueError, match="finite"):
        Roc.of(np.array([bad, 1]), np.array([True, False]))


def test_p_values_count_ties_against_membership():
    assert p_values(np.array([9, 3, 0]), np.array([1, 2, 3])).tolist() == [0.25, 0.5, 1]
