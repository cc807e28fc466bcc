"""Figures over many models that were trained on halves of the same people, with intervals."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from privaudit.audit.stats.intervals import Interval, binomial
from privaudit.audit.stats.roc import Roc, share_below

FEWEST_FALSE_ALARMS = 5  # over all models, to place a threshold


@dataclass(frozen=True)
class Panel:
    """A score for each record (a row) under each model (a column). Models 2k and 2k + 1 are a pair.

    The scores of one person go together, and so do those of one pair. The intervals therefore add
    two jackknives, in their linear form: one leaves out each person, and the other each pair.
    """

    scores: np.ndarray
    inside: np.ndarray
    person: np.ndarray

    @cached_property
    def roc(self) -> Roc:
        return Roc.of(self.scores.ravel(), self.inside.ravel())

    @cached_property
    def people(self) -> int:
        return len(np.unique(self.person))

    def take(self, rows: np.ndarray) -> "Panel":
        return Panel(self.scores[rows], self.inside[rows], self.person[rows])

    def auc(self, alpha: float) -> Interval:
        value, influence = self.roc.auc, np.zeros(self.scores.shape)
        for side, sign in ((self.inside, 1), (~self.inside, -1)):
            placement = share_below(self.scores[side], self.scores[~side])
            influence[side] = sign * (placement - placement.mean()) / side.sum()
        # A few people who all separate perfectly show no scatter, though the next one may not.
        reach = self._reach(influence, alpha, unseen=0.5 / self.people)
        return Interval(value, max(value - reach, 0.0), min(value + reach, 1.0))

    def tpr(self, fpr: float, alpha: float) -> Interval | None:
        """The true-positive rate at `fpr`, or None where there are too few scores to resolve it."""
        if (~self.inside).sum() * fpr < FEWEST_FALSE_ALARMS:
            return None
        value, flagged = float(self.roc.tpr_at(fpr)), self.scores >= self.roc.threshold_at(fpr)
        # A false alarm more moves the threshold, which costs as many members as the curve is steep.
        slope = float(self.roc.tpr_at(1.5 * fpr) - self.roc.tpr_at(0.5 * fpr)) / fpr
        influence = np.zeros(self.scores.shape)
        for side, weight in ((self.inside, 1), (~self.inside, -slope)):
            influence[side] = weight * (flagged[side] - flagged[side].mean()) / side.sum()
        error = self._reach(influence, alpha) / special.ndtri(1 - alpha / 2)
        trials = value * (1 - value) / max(error**2, 1e-300) or self.people
        return binomial(value, min(trials, self.inside.sum()), alpha)

    def _reach(self, influence: np.ndarray, alpha: float, unseen: float = 0.0) -> float:
        """Half the interval's width, with Satterthwaite's degrees of freedom."""
        person = np.unique(self.person, return_inverse=True)[1]
        sums = (
            np.bincount(person, influence.sum(axis=1)),
            influence.sum(axis=0).reshape(-1, 2).sum(1),
        )
        freedom = np.array([max(len(one) - 1, 1) for one in sums])
        parts = np.array([(one**2).sum() * len(one) for one in sums]) / freedom + 1e-30
        parts[0] += unseen**2
        degrees = parts.sum() ** 2 / (parts**2 / freedom).sum()
        return float(special.stdtrit(degrees, 1 - alpha / 2) * math.sqrt(parts.sum()))


def scaled(rate: float, factor: float, fpr: float = 0.5) -> float:
    """A true-positive rate, or an AUC, if members and others stood `factor` times as far apart."""
    chance = special.ndtri(fpr)
    apart = special.ndtri(np.clip(rate, 1e-6, 1 - 1e-6)) - chance
    return float(special.ndtr(chance + factor * apart)) if apart > 0 else rate
