"""Matching members to non-members on a score."""

import numpy as np

from privaudit.audit.stats.roc import share_below


def match(score: np.ndarray, member: np.ndarray, seed: int) -> np.ndarray:
    """Which records to keep so that `score` has one distribution on both sides.

    The score is cut into strata, and each keeps members and non-members in one common ratio: the
    one that keeps the most of both. A stratum with only one side is dropped.
    """
    count = int(np.clip(min(member.sum(), (~member).sum()) // 40, 4, 50))
    # Rank among each side equally, so that the smaller side's range is cut as finely.
    rank = (share_below(score, score[member]) + share_below(score, score[~member])) / 2
    stratum = np.minimum((rank * count).astype(int), count - 1)
    inside = np.bincount(stratum[member], minlength=count)
    outside = np.bincount(stratum[~member], minlength=count)

    def quotas(ratio: float) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.minimum(inside / ratio, outside)
        return np.rint(pairs * ratio).astype(int), np.rint(pairs).astype(int)

    ratios = member.sum() / (~member).sum() * np.geomspace(0.1, 10, 81)
    best = max(ratios, key=lambda ratio: np.prod([float(q.sum()) for q in quotas(ratio)]))
    rng = np.random.default_rng(seed)
    keep = np.zeros(len(score), dtype=bool)
    for side, quota in zip((member, ~member), quotas(best), strict=True):
        for level, wanted in enumerate(quota):
            keep[rng.permutation(np.flatnonzero(side & (stratum == level)))[:wanted]] = True
    return keep
