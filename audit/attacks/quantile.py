"""Quantile regression: predict a non-member's margin from the record, and flag what exceeds it."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from privaudit.audit.inference.attack import Attack, Columns, Transform
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.stats.tuning import Range

QUANTILES = (0.5, 0.95)


def _prepare(evidence: Evidence, seed: int) -> Columns:
    return {"margin": evidence.target["margin"], "record": np.nan_to_num(evidence.plain, nan=-1e30)}


def _learn(columns: Columns, member: np.ndarray, seed: int) -> Transform:
    """Fit quantiles of the margin, on known non-members only."""
    record, margin = columns["record"][~member], columns["margin"][~member]

    def fitted(quantile: float) -> Any:
        trees = HistGradientBoostingRegressor(
            loss="quantile",
            quantile=quantile,
            max_leaf_nodes=15,
            early_stopping=False,
            random_state=seed,
        )
        return trees.fit(record, margin)

    models, typical = [fitted(quantile) for quantile in QUANTILES], margin.std() + 1e-6

    def transform(given: Columns) -> Columns:
        median, upper = (model.predict(given["record"]) for model in models)
        spread = np.maximum(upper - median, 0)
        return {"excess": (given["margin"] - upper) / typical, "spread": spread / typical}

    return transform


def _score(columns: Columns, floor: float) -> np.ndarray:
    return np.asarray(columns["excess"] * (1 + floor) / (columns["spread"] + floor))


QUANTILE = Attack(
    "quantile",
    "Quantile regression",
    "Bertran et al. 2023",
    "scores",
    _prepare,
    _learn,
    _score,
    {"floor": Range(0.5, 0.1, 5.0, log=True)},
)
