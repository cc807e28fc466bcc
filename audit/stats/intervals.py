"""Confidence intervals for rates and for points of a ROC curve, by person."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from privaudit.audit.stats.roc import Roc, share_below

# Cross-fitted scores are dependent: each fold's labels train the other folds' scorers. That can
# double the variance of the AUC. A far tail is decided by few records and feels it less.
# benchmarks/calibration.py measures the coverage that these factors give.
AUC_INFLATION = 2.0
TPR_INFLATION = 1.25


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def binomial(rate: float, trials: float, alpha: float = 0.05) -> Interval:
    """Clopper and Pearson's interval. `trials` may be an effective, fractional number."""
    hits, misses = rate * trials, (1 - rate) * trials
    low = special.betaincinv(hits, misses + 1, alpha / 2) if hits > 0 else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - alpha / 2) if misses > 0 else 1.0
    return Interval(rate, min(float(low), rate), max(float(high), rate))


def effective_size(flags: np.ndarray, person: np.ndarray) -> float:
    """How many independent records these are worth, as a person's records tend to go together."""
    sizes = np.bincount(person).astype(float)
    if sizes.max() == 1:
        return float(len(flags))
    rate = flags.mean()
    if min(flags.sum(), (~flags).sum()) < 10:  # too few to see how they cluster: assume the worst
        return float(len(flags) ** 2 / (sizes**2).sum())
    variance = (np.bincount(person, flags - rate) ** 2).sum() / len(flags) ** 2
    return float(min(len(flags), rate * (1 - rate) / max(variance, 1e-300)))


def proportion(flags: np.ndarray, person: np.ndarray, alpha: float = 0.05) -> Interval:
    """The share of records flagged by a rule that was fixed beforehand."""
    return binomial(float(flags.mean()), effective_size(flags, person), alpha)


def excess(ours: Interval, control: Interval) -> Interval:
    """How far one share lies above another, by Newcombe's interval. Never below zero."""
    value = ours.value - control.value
    low = value - math.hypot(ours.value - ours.low, control.high - control.value)
    high = value + math.hypot(ours.high - ours.value, control.value - control.low)
    return Interval(*(max(one, 0.0) for one in (value, low, high)))


def mean_difference(
    theirs: np.ndarray, ours: np.ndarray, person: np.ndarray, alpha: float = 0.05
) -> Interval:
    """How far the mean of several models, one in each row of `theirs`, lies above ours.

    All were scored on the same records. The records are a sample, and so are those models.
    """
    gaps = theirs.mean(axis=0) - ours
    value, people = float(gaps.mean()), max(len(np.unique(person)), 2)
    variance = (np.bincount(person, gaps - value) ** 2).sum() / len(gaps) ** 2
    if len(theirs) > 1:
        variance += theirs.mean(axis=1).var(ddof=1) / len(theirs)
    # Models that agree on every record at hand may still differ on one in so many.
    reach = special.stdtrit(people - 1, 1 - alpha / 2) * math.sqrt(variance + 2 / people**2)
    return Interval(value, value - float(reach), value + float(reach))


def beyond_chance(flags: np.ndarray, control: np.ndarray) -> int:
    """How many more are flagged than the control explains. For events that hardly happen by
    chance: if the control has none, every one counts."""
    found, usual = int(flags.sum()), int(control.sum())
    if not usual or not found:
        return found
    table = [[found, len(flags) - found], [usual, len(control) - usual]]
    clear = stats.fisher_exact(table, "greater").pvalue < 0.025
    return found - round(usual * len(flags) / len(control)) if clear else 0


def non_members_to_resolve(fpr: float) -> int:
    """The fewest non-members whose highest score is surely passed less often than `fpr`."""
    return math.ceil(math.log(0.025) / math.log1p(-fpr))


@dataclass(frozen=True)
class Scored:
    """Scores with the truth beside them. `person` holds small non-negative integers."""

    scores: np.ndarray
    member: np.ndarray
    person: np.ndarray
    cross_fitted: bool = False

    @cached_property
    def roc(self) -> Roc:
        return Roc.of(self.scores, self.member)

    @property
    def auc_inflation(self) -> float:
        return AUC_INFLATION if self.cross_fitted else 1

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(self.scores[rows], self.member[rows], self.person[rows], self.cross_fitted)

    def auc(self, alpha: float = 0.05) -> Interval:
        """The AUC, with DeLong's variance summed by person, on the logit scale."""
        value, inside, outside = self.roc.auc, self.member, ~self.member
        variance, fewest = 0.0, math.inf
        for side, other in ((inside, outside), (outside, inside)):
            placement = share_below(self.scores[side], self.scores[other])
            by_person = np.bincount(self.person[side], placement - placement.mean())
            people = int(np.count_nonzero(np.bincount(self.person[side])))
            variance += (by_person**2).sum() / side.sum() ** 2 * people / max(people - 1, 1)
            fewest = min(fewest, people)
        if fewest < 10 or value in (0.0, 1.0):  # no usable variance: each person counts as one pair
            return binomial(value, fewest, alpha)
        variance *= self.auc_inflation
        reach = special.stdtrit(fewest - 1, 1 - alpha / 2) * variance**0.5 / (value * (1 - value))
        low, high = special.expit(special.logit(value) + np.array([-reach, reach]))
        return Interval(value, min(float(low), value), max(float(high), value))

    def tpr(self, fpr: float, alpha: float = 0.05) -> Interval | None:
        """The true-positive rate at `fpr`, or None where the sample cannot resolve it.

        Two errors add in squares (Zou and Donner's MOVER): which threshold truly has that
        false-positive rate, an order statistic of the non-members, and the count of members above.
        """
        inside, outside = self.member, ~self.member
        # A looser threshold flags enough non-members to show how they cluster.
        loose = self.roc.threshold_at(min(max(fpr, 30 / outside.sum()), 0.5))
        outsiders = effective_size(self.scores[outside] >= loose, self.person[outside])
        if outsiders < non_members_to_resolve(fpr):
            return None
        flagged = self.scores[inside] >= self.roc.threshold_at(fpr)
        members = effective_size(flagged, self.person[inside])
        value = float(self.roc.tpr_at(fpr))
        count = binomial(value, members / (TPR_INFLATION if self.cross_fitted else 1), alpha)

        size = round(outsiders)
        fewest, most = stats.binom.ppf([alpha / 2, 1 - alpha / 2], size, fpr)
        # The curve steps up between non-members: just under k/n it is at the k-th highest of them.
        strict = float(self.roc.tpr_at(fewest / size - 1e-10)) if fewest else 0.0
        lenient = float(self.roc.tpr_at(min(most / size, 1.0)))
        low = value - math.hypot(value - strict, value - count.low)
        high = value + math.hypot(lenient - value, count.high - value)
        return Interval(value, max(low, 0.0), min(high, 1.0))


def mean(values: np.ndarray, person: np.ndarray | None = None, alpha: float = 0.05) -> Interval:
    person = np.arange(len(values)) if person is None else person
    value, people = float(values.mean()), max(len(np.unique(person)), 2)
    variance = (np.bincount(person, values - value) ** 2).sum() / len(values) ** 2
    reach = special.stdtrit(people - 1, 1 - alpha / 2) * math.sqrt(variance * people / (people - 1))
    return Interval(value, value - float(reach), value + float(reach))


def difference(ours: Interval, theirs: Interval) -> Interval:
    """The difference of two figures from separate samples (Zou and Donner's MOVER)."""
    lead = ours.value - theirs.value
    return Interval(
        lead,
        lead - math.hypot(ours.value - ours.low, theirs.high - theirs.value),
        lead + math.hypot(ours.high - ours.value, theirs.value - theirs.low),
    )


def auc_lead(ours: Scored, theirs: Scored, alpha: float = 0.05) -> Interval:
    """The difference of two AUCs on the same records, by DeLong's paired placements."""
    value, influence = ours.roc.auc - theirs.roc.auc, np.zeros(len(ours.member))
    for side, sign in ((ours.member, 1), (~ours.member, -1)):
        first, second = (share_below(one.scores[side], one.scores[~side]) for one in (ours, theirs))
        influence[side] = (sign * (first - second) - value) / side.sum()
    variance = (np.bincount(ours.person, influence) ** 2).sum()
    reach = special.ndtri(1 - alpha / 2) * math.sqrt(variance * ours.auc_inflation)
    return Interval(value, value - float(reach), value + float(reach))
