"""RMIA: how much likelier the target finds a record's label than the references do.

The paper's score is the share of a population that the record's ratio beats. That is a step
function of the ratio, so ranking by the ratio gives the same curve without the ties.
"""

import numpy as np
from scipy import special

from privaudit.audit.checks.membership.attack import VIEWS, Attack, Columns, over_views
from privaudit.audit.checks.membership.evidence import Evidence, mean_where
from privaudit.audit.tuning import Range, Space

TINY = 1e-30


def columns_of(evidence: Evidence, seed: int = 0) -> Columns:
    return {
        "target": evidence.target["confidence"],
        "references": evidence.references["confidence"],
        "inside": evidence.inside,
    }


def _chance(confidence: np.ndarray, temperature: float) -> np.ndarray:
    return np.asarray(special.expit(confidence.astype(float) / temperature))


def _log_ratio(
    columns: Columns, expected: np.ndarray, temperature: float, views: bool
) -> np.ndarray:
    ratio = (_chance(columns["target"], temperature) + TINY) / (expected + TINY)
    return over_views(np.log(ratio), views)


def online(columns: Columns, temperature: float, views: bool = False) -> np.ndarray:
    chance, inside = _chance(columns["references"], temperature), columns["inside"]
    return _log_ratio(
        columns, (mean_where(chance, inside) + mean_where(chance, ~inside)) / 2, temperature, views
    )


def offline(columns: Columns, temperature: float, a: float, views: bool) -> np.ndarray:
    outside = mean_where(_chance(columns["references"], temperature), ~columns["inside"])
    return _log_ratio(columns, (1 + a) / 2 * outside + (1 - a) / 2, temperature, views)


PAPER = "Zarifzadeh et al. 2024"
TEMPERATURE: Space = {"temperature": Range(2.0, 0.5, 8.0, log=True), **VIEWS}

RMIA_ONLINE = Attack(
    "rmia_online",
    "RMIA, online",
    PAPER,
    "scores",
    columns_of,
    None,
    online,
    TEMPERATURE,
    references=2,
)
RMIA_OFFLINE = Attack(
    "rmia_offline",
    "RMIA, offline",
    PAPER,
    "scores",
    columns_of,
    score=offline,
    space={**TEMPERATURE, "a": Range(0.5, 0.0, 1.0)},
    references=2,
)
