"""A causal language model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from privaudit.audit.models.language import Scores

SHARES = (0.2, 0.1, 0.3, 0.5, 0.7)  # of a text's tokens, for Min-K%
SMALLEST_LOSS = 1e-3


def lowest(values: np.ndarray, share: float) -> float:
    """The mean of that share of the values, from the lowest, and of at least one."""
    kept = np.sort(values)[: max(int(share * len(values)), 1)]
    return float(kept.mean()) if len(kept) else -20.0


def of_tokens(scores: Sequence["Scores"]) -> dict[str, np.ndarray]:
    """What one model's scores say of each text."""
    loss = np.array([one.loss for one in scores])
    return {
        "loss": np.maximum(loss, SMALLEST_LOSS),
        "total": np.maximum(loss * [max(len(one.log_p), 1) for one in scores], SMALLEST_LOSS),
        "min_k": np.array([[lowest(one.log_p, share) for share in SHARES] for one in scores]),
        "min_k_plus": np.array([[lowest(one.standardised, s) for s in SHARES] for one in scores]),
    }
