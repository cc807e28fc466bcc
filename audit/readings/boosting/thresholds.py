"""What thresholds tell: each is a training record's value, or lies midway between two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

NEIGHBOURS = 16  # below a threshold, among which the lower of two values is looked for
SURE = 5.0  # the log-odds for the only candidate with such a value


def threshold_odds(
    inputs: Any, thresholds: Mapping[int, np.ndarray], rows: np.ndarray, prior: float
) -> np.ndarray:
    """For each of these rows, the log-odds that the thresholds add to its being a member."""
    odds = np.zeros(len(rows))
    table = inputs.tocsc() if sparse.issparse(inputs) else inputs
    for place, cuts in thresholds.items():
        column = _column(table, place)[rows]
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if len(values) < 2:
            continue
        marked = _marked(values, cuts[np.abs(cuts) < np.finfo(np.float32).max])
        # One of those who share the value is a member, which says little if they are many.
        gains = -np.log(1 - (1 - prior) ** (counts[marked] - 1.0) + np.exp(-SURE))
        marked, gains = marked[gains > 0.01], gains[gains > 0.01]
        hits = np.flatnonzero(np.isin(column, values[marked]))
        odds[hits] += gains[np.searchsorted(values[marked], column[hits])]
    return odds


def _column(table: Any, place: int) -> np.ndarray:
    """A feature in single precision, in which some libraries compare. NaN if it is no number."""
    if isinstance(table, pd.DataFrame):
        own = table.iloc[:, place]
    else:
        own = table[:, [place]].toarray()[:, 0] if sparse.issparse(table) else table[:, place]
    numbers = pd.to_numeric(pd.Series(own), errors="coerce").to_numpy(float, na_value=np.nan)
    with np.errstate(over="ignore"):
        return np.asarray(numbers.astype(np.float32), float)


def _marked(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The places of the values that are a threshold, or else the nearest pair around one."""
    cuts, last = cuts[:, None], len(values) - 1
    lower = np.searchsorted(values, cuts.astype(np.float32), "right") - 1 - np.arange(NEIGHBOURS)
    lower = np.maximum(lower, 0)
    mirror = 2 * cuts - values[lower]
    error = np.finfo(np.float32).eps * np.maximum(np.abs(mirror), np.abs(values[lower]))
    upper = np.minimum(np.searchsorted(values, mirror - 1.5 * error), last)
    fits = np.abs(values[upper] - mirror) <= 1.5 * error
    found = np.flatnonzero(fits.any(axis=1))
    nearest = fits[found].argmax(axis=1)
    return np.union1d(lower[found, nearest], upper[found, nearest])
