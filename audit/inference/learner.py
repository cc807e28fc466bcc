"""The learner behind the learned attack and its blind twin."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from privaudit.audit.inference.attack import Columns, Transform

EXAMPLES_SHOWN, EXAMPLES_SHOWN_BRIEFLY = 400_000, 120_000
WIDE = 100  # columns


def boosted_trees(rows: int, seed: int, *, rounds: int, leaves: int, rate: float = 0.15) -> Any:
    return HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=rate,
        max_leaf_nodes=leaves,
        min_samples_leaf=int(np.clip(rows // 25, 5, 40)),
        l2_regularization=10,
        max_features=0.5,
        max_bins=127,
        early_stopping=False,
        random_state=seed,
    )


def small_network(
    examples: np.ndarray,
    member: np.ndarray,
    seed: int,
    *,
    hidden: tuple[int, ...],
    brief: bool = False,
) -> Callable[[np.ndarray], np.ndarray]:
    """Gives log-odds of membership. Where trees run flat, in the far tail, it still ranks.

    A `brief` training is about half as long, and makes up for that with a lower rate at the end.
    """
    scale, rows = _scaler(examples), len(member)
    stages = {0.01: int(np.clip(EXAMPLES_SHOWN // rows, 4, 20))}
    if brief:
        epochs = int(np.clip(EXAMPLES_SHOWN_BRIEFLY // rows, 2, 10))
        stages = {0.01: epochs, 0.002: max(epochs // 3, 1)}
    batch = int(np.clip(rows // 20, 8, 512))
    network = MLPClassifier(
        hidden, alpha=0.01, batch_size=batch, random_state=seed, warm_start=brief
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rate, epochs in stages.items():
            network.set_params(learning_rate_init=rate, max_iter=epochs).fit(
                scale(examples), member
            )

    def log_odds(given: np.ndarray) -> np.ndarray:
        chance = network.predict_proba(scale(given).astype(float))[:, 1]
        return np.asarray(special.logit(chance.clip(1e-9, 1 - 1e-9)))

    return log_odds


def _scaler(known: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    known = _finite(known)
    centre, spread = known.mean(axis=0), known.std(axis=0) + 1e-9
    return lambda given: np.clip((_finite(given) - centre) / spread, -8, 8)


def _finite(values: np.ndarray) -> np.ndarray:
    return values if np.isfinite(values).all() else np.nan_to_num(values)


def learn(columns: Columns, member: np.ndarray, seed: int) -> Transform:
    """Logistic regression on `smooth`, then trees on its answer and `rough`. Both give log-odds.

    The regression needs few records to find a faint, regular leak; the trees find the irregular.
    """
    scale = _scaler(columns["smooth"])
    # The cost grows with the square of the columns, and single precision halves it.
    kind, tolerance = (np.float32, 1e-3) if columns["smooth"].shape[1] > WIDE else (float, 1e-4)

    def scaled(given: Columns) -> np.ndarray:
        return scale(given["smooth"]).astype(kind, copy=False)

    line = LogisticRegression(C=0.1, solver="newton-cholesky", tol=tolerance)
    line.fit(smooth := scaled(columns), member)
    usable = ~np.isnan(columns["rough"]).all(axis=0)  # the trees refuse a column with no value

    def stacked(given: Columns, smooth: np.ndarray) -> np.ndarray:
        return np.column_stack([given["rough"][:, usable], line.decision_function(smooth)])

    trees = boosted_trees(len(member), seed, rounds=18, leaves=8, rate=0.3)
    trees.fit(stacked(columns, smooth), member)

    def transform(given: Columns) -> Columns:
        features = stacked(given, scaled(given)).astype(float)
        return {"linear": features[:, -1], "trees": trees.decision_function(features)}

    return transform


def blend(columns: Columns, tree_weight: float = 0.5) -> np.ndarray:
    return np.asarray((1 - tree_weight) * columns["linear"] + tree_weight * columns["trees"])
