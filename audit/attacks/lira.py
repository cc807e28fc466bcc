"""LiRA: is the target's confidence more like the IN or the OUT references'?"""

from dataclasses import replace

import numpy as np
from scipy import special

from privaudit.audit.inference.attack import VIEWS, Attack, Columns, over_views
from privaudit.audit.inference.evidence import Evidence, mean_where
from privaudit.audit.stats.tuning import Choice, Range

SMALLEST_VARIANCE = 1e-8
FLOOR = 0.05  # of the pooled variance, for a record whose few references happen to agree


def _moments(evidence: Evidence, seed: int) -> Columns:
    """For each side: the count, mean and squared deviations by record, and the pooled variance."""
    signals, columns = evidence.references["confidence"], {"signal": evidence.target["confidence"]}
    for side, chosen in (("in", evidence.inside), ("out", ~evidence.inside)):
        mean = mean_where(signals, chosen)
        count = chosen.sum(axis=1, keepdims=True, dtype=np.float32)
        squares = mean_where((signals - mean[:, None]) ** 2, chosen) * count
        if (freedom := (count - 1).sum()) > 0:
            pooled = squares.sum(axis=0) / freedom
        else:  # one reference a side: all that shows the noise is how the two differ
            pooled = ((signals[:, 0] - signals[:, 1]) ** 2).mean(axis=0) / 2
        columns |= {
            f"count_{side}": count,
            f"mean_{side}": mean,
            f"squares_{side}": squares,
            f"pooled_{side}": np.broadcast_to(np.maximum(pooled, SMALLEST_VARIANCE), mean.shape),
        }
    return columns


def _variance(columns: Columns, side: str, per_record: bool) -> np.ndarray:
    count, pooled = columns[f"count_{side}"], columns[f"pooled_{side}"]
    if not per_record:
        return pooled
    own = np.maximum(columns[f"squares_{side}"] / np.maximum(count - 1, 1), FLOOR * pooled)
    return np.where(count > 1, own, pooled)


def online(columns: Columns, per_record: bool, views: bool) -> np.ndarray:
    def log_density(side: str) -> np.ndarray:
        variance = _variance(columns, side, per_record)
        distance = (columns["signal"] - columns[f"mean_{side}"]) ** 2 / variance
        return np.asarray(-(distance + np.log(variance)) / 2)

    return over_views(log_density("in") - log_density("out"), views)


def offline(columns: Columns, per_record: bool, views: bool) -> np.ndarray:
    """A one-sided score: a confidence far below the OUT references' is no sign of membership."""
    spread = np.sqrt(_variance(columns, "out", per_record))
    return over_views((columns["signal"] - columns["mean_out"]) / spread, views)


def shrunken(columns: Columns, prior_strength: float, views: bool) -> np.ndarray:
    """Student's t, with each record's variance drawn towards the pooled one by a gamma prior."""

    def log_density(side: str) -> np.ndarray:
        count = columns[f"count_{side}"]
        shape = prior_strength + (count - 1) / 2
        rate = prior_strength * columns[f"pooled_{side}"] + columns[f"squares_{side}"] / 2
        width = 2 * rate * (1 + 1 / count)
        distance = (columns["signal"] - columns[f"mean_{side}"]) ** 2 / width
        constant = special.gammaln(shape + 0.5) - special.gammaln(shape) - np.log(width) / 2
        return np.asarray(constant - (shape + 0.5) * np.log1p(distance))

    return over_views(log_density("in") - log_density("out"), views)


PAPER = "Carlini et al. 2022"
VARIANCE = {"per_record": Choice((False, True)), **VIEWS}

LIRA_ONLINE = Attack(
    "lira_online", "LiRA, online", PAPER, "scores", _moments, None, online, VARIANCE, references=2
)
LIRA_OFFLINE = replace(LIRA_ONLINE, name="lira_offline", title="LiRA, offline", score=offline)
LIRA_SHRUNKEN = Attack(
    "lira_shrunken",
    "LiRA, shrunken variance",
    "after Brännvall 2026",
    "scores",
    _moments,
    score=shrunken,
    space={"prior_strength": Range(1.0, 0.05, 30.0, log=True), **VIEWS},
    references=4,
)
