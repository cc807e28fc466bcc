"""An interval for the AUC that holds for a handful of records, even if they separate perfectly.

DeLong's variance is estimated from the sample, and is 0 where it matters most. This interval
assumes the widest scatter that a curve on one side of the diagonal can have: some share of the
smaller side stands wholly apart, and the rest is like the other side. It holds every AUC under
which the observed one is not too unlikely.
"""

import numpy as np
from scipy import optimize, special

from privaudit.audit.stats.intervals import Interval, Scored


def cautious_auc(scored: Scored, alpha: float) -> Interval:
    """The AUC with that interval. A person's records count as if they all went together."""
    members, non_members = (
        max(int(_people(scored.person[scored.member == side]) / scored.auc_inflation), 1)
        for side in (True, False)
    )
    value = scored.roc.auc
    low, short = (lowest_auc(auc, members, non_members, alpha) for auc in (value, 1 - value))
    return Interval(value, low, 1 - short)


def lowest_auc(observed: float, members: int, non_members: int, alpha: float) -> float:
    """The lower end of the two-sided interval."""
    few, many = sorted((members, non_members))

    def excess(auc: float) -> float:
        return _chance_of_reaching(observed, auc, few, many) - alpha / 2

    if excess(0.0) >= 0:
        return 0.0
    if excess(observed) <= 0:  # a few pairs from perfect, which even that AUC seldom gives
        return observed
    return float(optimize.brentq(excess, 0.0, observed, xtol=1e-4))


def can_exceed(auc: float, members: int, non_members: int, alpha: float) -> bool:
    """Whether perfect scores of so many people would put the whole interval above that AUC."""
    few, many = sorted((members, non_members))
    return few > 0 and _chance_of_reaching(1.0, auc, few, many) < alpha / 2


def _chance_of_reaching(observed: float, auc: float, few: int, many: int) -> float:
    """The number that stand apart is binomial. The rest have Mann and Whitney's distribution,
    taken as Normal, whose far tails are the heavier."""
    share = abs(2 * auc - 1)
    centre, reach = few * share, 4 * few**0.5 + 1
    apart = np.arange(max(int(centre - reach), 0), min(int(centre + reach), few) + 1)
    rest = few - apart
    log_weights = special.xlogy(apart, share) + special.xlog1py(rest, -share)
    log_weights -= special.betaln(apart + 1, rest + 1) + np.log(few + 1)
    wins = many * (rest / 2 + apart * (auc > 0.5))
    spread = np.sqrt(rest * many * (rest + many + 1) / 12) + 1e-9
    return float(np.exp(log_weights) @ special.ndtr((wins + 0.5 - observed * few * many) / spread))


def _people(person: np.ndarray) -> float:
    """Kish's effective number."""
    sizes = np.unique(person, return_counts=True)[1].astype(float)
    return float(sizes.sum() ** 2 / (sizes**2).sum())
