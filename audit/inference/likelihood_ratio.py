"""How much likelier the target finds a record's label than the references do."""

import numpy as np
from scipy import special

from privaudit.audit.inference.attack import Columns, over_views
from privaudit.audit.inference.evidence import Evidence, mean_where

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
