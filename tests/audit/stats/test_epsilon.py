import numpy as np
import pytest
from scipy import special

from privaudit.audit.stats import epsilon


@pytest.mark.parametrize(
    ("misses", "alarms", "bound"), [(0, 0, 5.6006), (900, 10, 1.5003), (500, 500, 0)]
)
def test_from_counts(misses, alarms, bound):
    assert epsilon.from_counts(misses, 1000, alarms, 1000, delta=1e-5) == pytest.approx(
        bound, abs=1e-4
    )


@pytest.mark.parametrize(
    ("counts", "delta", "bound"),
    [
        ((100, 100, 75), 0, 0.7022),
        ((100, 100, 75), 1e-4, 0.6995),
        ((1000, 100, 75), 1e-4, 0.6730),
        ((1000, 1000, 1000), 0, 5.8091),
        ((100000, 1510, 1439), 1e-5, 2.6759),
        ((100, 100, 50), 0, 0),
        ((100, 0, 0), 1e-5, 0),
    ],
)
def test_from_one_run(counts, delta, bound):
    assert epsilon.from_one_run(*counts, delta=delta) == pytest.approx(bound, abs=1e-4)


def test_randomised_response_is_seldom_bounded_above_its_true_epsilon():
    correct = np.random.default_rng(0).binomial(400, special.expit(1.0), size=200)
    bounds = np.array([epsilon.from_one_run(400, 400, int(v), delta=0) for v in correct])
    assert (bounds > 1).mean() <= 0.08
    assert np.median(bounds) > 0.7
