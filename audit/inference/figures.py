"""An attack's scores as the figures of a result."""

import numpy as np

from privaudit.audit.inference.scoring import AttackOutcome, Truth
from privaudit.audit.schema.result import Estimate
from privaudit.audit.stats.intervals import Interval, Scored, difference, proportion

FPRS = {"tpr_at_fpr_0.01": 0.01, "tpr_at_fpr_0.001": 0.001}


def curve_figures(
    scored: Scored, alpha: float, limits: dict[str, float] | None = None
) -> dict[str, Estimate]:
    """The AUC and the true-positive rates, without any that the sample cannot resolve."""
    intervals = {"auc": scored.auc(alpha)} | {n: scored.tpr(fpr, alpha) for n, fpr in FPRS.items()}
    return {
        name: Estimate.of(interval, (limits or {}).get(name))
        for name, interval in intervals.items()
        if interval is not None
    }


def decision_figures(outcome: AttackOutcome) -> dict[str, Estimate]:
    """The rates at thresholds that were frozen before they met these records."""
    figures = _of_decisions(outcome.flagged, outcome.truth, "threshold_")
    guesses = _of_decisions(outcome.guessed, outcome.truth, "")
    figures["balanced_accuracy"] = guesses["balanced_accuracy"]
    if outcome.attack.own_rule:
        figures |= _of_decisions(outcome.scores > 0, outcome.truth, "own_rule_")
    return figures


def _of_decisions(flags: np.ndarray, truth: Truth, prefix: str) -> dict[str, Estimate]:
    """The rates of these flags. Precision is for equal sides, so the files' sizes do not set it."""
    tpr, fpr = (proportion(flags[side], truth.person[side]) for side in truth.sides)
    accuracy = Interval(*((1 + min(max(x, -1), 1)) / 2 for x in difference(tpr, fpr)))
    found = {"tpr": tpr, "fpr": fpr, "balanced_accuracy": accuracy}
    if tpr.value + fpr.value > 0:
        pairs = ((tpr.value, fpr.value), (tpr.low, fpr.high), (tpr.high, fpr.low))
        found["precision"] = Interval(*(right / (right + wrong) for right, wrong in pairs))
    return {prefix + name: Estimate.of(interval) for name, interval in found.items()}
