"""The sum over a whole tree, which tells how large the training set was."""

from dataclasses import dataclass

import numpy as np

from privaudit.audit.readings.boosting.terms import Replay
from privaudit.audit.readings.boosting.trees import Sum

WATCHED_ROUNDS = 16


@dataclass(frozen=True)
class Total:
    stored: float
    added: np.ndarray  # by each candidate
    error: float  # as a share of it, from a sampling of rows that the files mention
    jumps: float = 0.0  # its standard deviation from tree to tree, as a share of it

    @classmethod
    def of(cls, replay: Replay, weights: np.ndarray) -> "Total | None":
        kind = next(iter(replay.kinds), Sum.BALANCE)
        if kind > Sum.HESSIAN:
            return None
        scale, trees = replay.scale(kind, weights), replay.ensemble.trees
        if kind is not Sum.HESSIAN:
            sums = [np.nansum(one.sums[kind]) / one.sampled for one in trees if kind in one.sums]
            error = np.std(sums) / np.mean(sums) / np.sqrt(len(set(sums)))  # trees may share rows
            return cls(float(np.mean(sums)), scale.astype(float), float(error))
        # Only in the first round are the hessians of members and of others alike.
        watched = (one for one in replay.terms(WATCHED_ROUNDS) if one.tree.output == 0)
        pairs = [(np.nansum(one.stored[kind]), one.added[kind] * scale) for one in watched]
        ratios = np.array([stored / added.sum() for stored, added in pairs])
        # Under noise alone, the median size of a second difference is 1.65 standard deviations.
        jumps = np.median(np.abs(np.diff(ratios / ratios[0], 2))) / 1.65 if len(pairs) > 3 else 0.0
        return cls(*pairs[0], float(jumps) * (trees[0].sampled < 1), float(jumps))

    def is_sampled(self, share: float, members: float) -> bool:
        """Whether it jumps as it would if each tree saw that share of the members."""
        return bool(share < 0.98 and self.jumps > 0.3 * np.sqrt((1 - share) / share / members))
