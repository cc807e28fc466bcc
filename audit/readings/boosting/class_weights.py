"""Class weights that the files do not list, from the sums in the first trees."""

import numpy as np

from privaudit.audit.readings.boosting.terms import Replay
from privaudit.audit.readings.boosting.trees import Sum

FIRST_ROUNDS = 4
RIDGES = (1e-1, 1e-4, 1e-8)  # each fit trusts the finer differences between a leaf's sums more


def class_weights(replay: Replay, share: np.ndarray) -> np.ndarray | None:
    """A further weight for each class, or None if the trees show none.

    `share` is how far each candidate is taken to be a member.
    """
    classes, is_counted = replay.candidates.classes, Sum.COUNT in replay.kinds
    if not classes or replay.candidates.targets.ndim > 1:
        return None
    found = alike = np.ones(classes)
    given, wanted = _whitened(replay, share, alike, RIDGES[-1])
    plain = np.sum((given @ alike - wanted) ** 2)
    if not given.any() or (is_counted and plain <= share.mean() * len(wanted)):
        return None
    for ridge in RIDGES:
        given, wanted = _whitened(replay, share, found, ridge)
        if replay.kinds == [Sum.BALANCE]:
            found = _from_balance(
                given, wanted, np.bincount(replay.candidates.targets.clip(0), share, classes)
            )
        else:
            found = np.linalg.lstsq(given, wanted)[0]
        found = np.maximum(found, 1e-6)
    left = np.sum((given @ found - wanted) ** 2)
    if is_counted:
        return found if 2 * left < plain else None
    # Without counts, a class with a few more members looks the same as one with more weight.
    is_better = left * (1 + 50 * classes / len(wanted)) < plain
    return found if is_better and np.ptp(found) > 0.2 * found.mean() else None


def _from_balance(given: np.ndarray, wanted: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The weights from stripped trees, which give their ratios. A penalty gives their scale."""
    firmly = 1e3 * np.linalg.norm(given)
    rows = np.vstack(
        [np.column_stack([given, -wanted]), np.append(firmly * sizes / sizes.sum(), 0)]
    )
    solved = np.linalg.lstsq(rows, np.append(0 * wanted, firmly))[0]
    return np.asarray(solved[:-1] / (solved[-1] if 0.01 < solved[-1] < 10 else 1))


def _whitened(
    replay: Replay, share: np.ndarray, guess: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Equations in the weights, whose errors are independent and alike if the guess is right."""
    labels, classes = np.maximum(replay.candidates.targets, 0).astype(int), len(guess)
    tables = [np.zeros((0, classes + 1))]
    for terms in replay.terms(FIRST_ROUNDS):
        if not (kinds := [*terms.stored]):
            continue
        leaves, count = terms.tree.leaves.astype(int), terms.tree.values.shape[1]
        table, rows = np.zeros((count, len(kinds), classes + 1)), []
        for place, (kind, stored) in enumerate(terms.stored.items()):
            added = terms.added[kind] * replay.scale(kind, replay.weights)
            added *= np.isfinite(stored)[leaves]
            sums = np.bincount(leaves * classes + labels, added * share, count * classes)
            table[:, place] = np.column_stack([sums.reshape(count, classes), np.nan_to_num(stored)])
            if kind is Sum.COUNT:
                table[:, place, -1] -= table[:, place, :-1].sum(axis=1)
                table[:, place, :-1] = 0
            rows.append(added if kind is Sum.COUNT else added * guess[labels])
        blocks = np.array([[np.bincount(leaves, a * b, count) for a in rows] for b in rows]).T
        own = np.einsum("lkk->lk", blocks).copy()
        extra = ridge * own + (own == 0)
        if Sum.BALANCE in kinds:
            sizes = (terms.before_cancelling(Sum.BALANCE) * replay.weights * guess[labels]) ** 2
            extra[:, -1] += np.square(terms.slack) + ridge * np.bincount(leaves, sizes, count)
        blocks += extra[:, :, None] * np.eye(len(kinds))
        tables.append(np.linalg.solve(np.linalg.cholesky(blocks), table)[own > 0])
    whole = np.vstack(tables)
    return whole[:, :-1], whole[:, -1]
