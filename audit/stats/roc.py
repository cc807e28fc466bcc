"""ROC curves with exact ties."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Roc:
    """One vertex for each distinct score, from (0, 0) to (1, 1).

    Between vertices the curve is straight: an attacker reaches those points by flagging a random
    share of the tied records.
    """

    fpr: np.ndarray
    tpr: np.ndarray
    thresholds: np.ndarray  # vertex i + 1 flags the scores at or above thresholds[i]

    @classmethod
    def of(cls, scores: np.ndarray, member: np.ndarray) -> "Roc":
        if not np.isfinite(scores).all():
            raise ValueError("scores must be finite")
        if member.all() or not member.any():
            raise ValueError("a ROC curve needs both members and non-members")
        order = np.argsort(-scores)
        ranked = scores[order]
        last = np.append(np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1)
        found = np.cumsum(member[order])[last]
        wrong = last + 1 - found
        return cls(np.append(0, wrong / wrong[-1]), np.append(0, found / found[-1]), ranked[last])

    @property
    def auc(self) -> float:
        return float(np.sum(np.diff(self.fpr) * (self.tpr[1:] + self.tpr[:-1])) / 2)

    @property
    def balanced_threshold(self) -> float:
        """The threshold of the best balanced accuracy."""
        return float(self.thresholds[np.argmax((self.tpr - self.fpr)[:-1])])

    def tpr_at(self, fpr: float | np.ndarray) -> np.ndarray:
        """The best true-positive rate at each false-positive rate."""
        # The slack keeps a rate that is a vertex, such as 20/2000, from rounding to just below it.
        left = np.searchsorted(self.fpr, np.asarray(fpr) + 1e-12, side="right") - 1
        right = np.minimum(left + 1, len(self.fpr) - 1)
        run = np.maximum(self.fpr[right] - self.fpr[left], 1e-300)
        along = np.clip((fpr - self.fpr[left]) / run, 0, 1)
        return np.asarray(self.tpr[left] + along * (self.tpr[right] - self.tpr[left]))

    def threshold_at(self, fpr: float) -> float:
        """The lowest threshold above which at most this share of non-members lies."""
        vertex = int(np.searchsorted(self.fpr, fpr + 1e-12, side="right")) - 1
        return float(self.thresholds[min(vertex, len(self.thresholds) - 1)])


def share_below(scores: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The share of `among` that each score beats, with ties counted as half."""
    ordered = np.sort(among)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(below / (2 * len(ordered)))


def p_values(scores: np.ndarray, non_members: np.ndarray) -> np.ndarray:
    """(1 + k) / (1 + n), where k of n known non-members score at least as high."""
    at_least = len(non_members) - np.searchsorted(np.sort(non_members), scores, "left")
    return np.asarray((1 + at_least) / (1 + len(non_members)))
