"""The learner behind the learned attack and its blind twin."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from privaudit.audit.checks.membership.attack import Columns, Transform


def boosted_trees(rows: int, seed: int, *, rounds: int, leaves: int) -> Any:
    return HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=0.15,
        max_leaf_nodes=leaves,
        min_samples_leaf=int(np.clip(rows // 25, 5, 40)),
        l2_regularization=10,
        max_features=0.5,
        max_bins=127,
        early_stopping=False,
        random_state=seed,
    )


def learn(columns: Columns, member: np.ndarray, seed: int) -> Transform:
    """Logistic regression on `smooth`, then trees on its answer and `rough`. Both give log-odds.

    The regression needs few records to find a faint, regular leak; the trees find the irregular.
    """
    known = np.nan_to_num(columns["smooth"])
    centre, spread = known.mean(axis=0), known.std(axis=0) + 1e-9

    def scaled(given: Columns) -> np.ndarray:
        return np.clip((np.nan_to_num(given["smooth"]) - centre) / spread, -8, 8).astype(float)

    line = LogisticRegression(C=0.1, solver="newton-cholesky").fit(scaled(columns), member)
    usable = ~np.isnan(columns["rough"]).all(axis=0)  # the trees refuse a column with no value

    def stacked(given: Columns) -> np.ndarray:
        return np.column_stack([given["rough"][:, usable], line.decision_function(scaled(given))])

    trees = boosted_trees(len(member), seed, rounds=36, leaves=8).fit(stacked(columns), member)

    def transform(given: Columns) -> Columns:
        features = stacked(given)
        return {"linear": features[:, -1], "trees": trees.decision_function(features)}

    return transform


def blend(columns: Columns, tree_weight: float = 0.5) -> np.ndarray:
    return np.asarray((1 - tree_weight) * columns["linear"] + tree_weight * columns["trees"])
