"""Lower bounds on the epsilon of differential privacy, from what an attack achieved."""

import math

import numpy as np
from scipy import optimize, special, stats

from privaudit.audit.stats.intervals import binomial


def from_counts(
    misses: float,
    members: float,
    false_alarms: float,
    non_members: float,
    *,
    delta: float,
    alpha: float = 0.05,
) -> float:
    """A bound from the errors at a threshold fixed beforehand, taken as independent trials."""
    fnr = binomial(misses / members, members, alpha).high
    fpr = binomial(false_alarms / non_members, non_members, alpha).high
    ratios = [(1 - delta - fnr) / fpr, (1 - delta - fpr) / fnr]
    return math.log(max(1.0, *ratios))


def from_one_run(
    canaries: int, guesses: int, correct: int, *, delta: float, alpha: float = 0.05
) -> float:
    """A bound from guesses about canaries that each entered one training run on a fair coin.

    Steinke, Nasr and Jagielski 2023, "Privacy Auditing with One (1) Training Run".
    """

    def excess_p_value(epsilon: float) -> float:
        right = stats.binom(guesses, special.expit(epsilon))
        near_misses = np.cumsum(right.pmf(np.arange(correct - 1, -1, -1)))
        slack = np.max(near_misses / np.arange(1, correct + 1), initial=0.0)
        return float(right.sf(correct - 1) + 2 * canaries * delta * slack - alpha)

    if excess_p_value(0.0) >= 0:
        return 0.0
    return float(optimize.brentq(excess_p_value, 0.0, 50.0, xtol=1e-6))
