"""Evening out the directions of a layer, so that those which all records share count for little."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from privaudit.audit.readings.networks.focus import Focus

WIDEST_EXACT, RANK = 800, 384  # of a wider layer, only that many directions are evened out


@dataclass(frozen=True)
class Whitening:
    """The inverse root of the second moments of some rows, which may be sparse."""

    steps: np.ndarray  # the factor by which training is taken to have scaled each column
    gains: np.ndarray  # of each column
    basis: np.ndarray | None = None  # directions with a gain of their own
    excess: np.ndarray | None = None  # which is that much higher

    @classmethod
    def of(cls, rows: Any, floor: float, power: float, *, by_column: bool = False) -> "Whitening":
        count, width = rows.shape
        squares = squared_sums(rows, axis=0) / count
        if not squares.any():
            return cls(np.ones(width, np.float32), np.ones(width, np.float32))
        steps = (squares / squares.mean() + 0.01) ** power
        steps /= np.sqrt((squares * steps**2).mean())  # so that the mean variance is 1
        if by_column or sparse.issparse(rows):
            return cls(steps, (squares * steps**2 + floor) ** -0.5)
        scaled = rows * (steps / count**0.5)
        if width <= min(WIDEST_EXACT, count // 2):
            variances, basis = np.linalg.eigh(scaled.T @ scaled)
            rest = 0.0
        else:
            rank = max(min(RANK, count // 4), 1)
            _, roots, axes = randomized_svd(scaled, rank, n_iter=1, transpose=False, random_state=0)
            variances, basis = roots**2, axes.T
            rest = max(width - variances.sum(), 0) / max(width - len(variances), 1)
        gains = np.full(width, (rest + floor) ** -0.5, np.float32)
        return cls(steps, gains, basis, (np.maximum(variances, 0) + floor) ** -0.5 - gains[0])

    def __call__(self, rows: Any) -> Any:
        evened = scaled_by(rows, self.gains)
        if self.basis is not None:
            evened += (rows @ self.basis * self.excess) @ self.basis.T
        return evened

    def of_gradients(self, rows: Any) -> Any:
        return self(scaled_by(rows, self.steps))


def both_sides(
    inputs: Any, errors: np.ndarray, focus: Focus, *, is_grouped: bool = False
) -> tuple[Whitening, Whitening]:
    """The whitening of a layer's inputs, and that of its errors."""
    return (
        Whitening.of(inputs, focus.input_floor, focus.step_power),
        Whitening.of(errors, focus.output_floor, focus.step_power, by_column=is_grouped),
    )


def scaled_by(rows: Any, factors: np.ndarray) -> Any:
    return rows.multiply(factors).tocsr() if sparse.issparse(rows) else rows * factors


def squared_sums(rows: Any, axis: int) -> np.ndarray:
    if sparse.issparse(rows):
        return np.asarray(rows.multiply(rows).sum(axis=axis)).ravel()
    return np.asarray(np.einsum("ij,ij->" + "ji"[axis], rows, rows))
