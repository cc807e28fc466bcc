"""Stored numbers that are sums over the training records, as equations in who is a member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

# Within these limits the equations are written out, and solved whole.
MOST_EQUATIONS, MOST_CELLS, MOST_WORK = 700, 40_000_000, 1e10
MOST_TO_WHITEN = 2_000  # features
ROUNDING = 1e-6  # of a sum in single precision, against the sum of its terms' sizes


@dataclass(frozen=True)
class Block:
    """The outer products of each member's `left` and `right` add up to `sums`."""

    left: np.ndarray
    right: Any  # an array or a sparse matrix
    sums: np.ndarray
    used: np.ndarray | None = None  # which of the sums are known, if not all
    averaged: bool = False  # `sums` is for each unit of the members' weight
    is_statistic: bool = False  # answers do not need it
    gain: Any = 1.0  # by which an error in the stored sums has grown, in each column

    @cached_property
    def mask(self) -> np.ndarray:
        return np.ones(self.sums.shape, bool) if self.used is None else self.used

    def times(self, members: np.ndarray) -> np.ndarray:
        return np.asarray((self.right.T @ (self.left * members[:, None])).T[self.mask])

    def back(self, weights: np.ndarray) -> np.ndarray:
        table = np.zeros(self.sums.shape)
        table[self.mask] = weights
        return np.asarray(np.einsum("nk,nk->n", self.left, self.right @ table.T))

    def squared(self) -> "Block":
        right = self.right.power(2) if sparse.issparse(self.right) else self.right**2
        return replace(self, left=self.left**2, right=right)

    def written_out(self) -> np.ndarray:
        outputs, features = np.nonzero(self.mask)
        right = self.right[:, features]
        return np.asarray(
            self.left[:, outputs] * (right.toarray() if sparse.issparse(right) else right)
        )

    def whitened(self) -> "Block":
        """The same equations in uncorrelated features, which an iteration solves faster."""
        right = self.right
        if sparse.issparse(right) or right.shape[1] > MOST_TO_WHITEN or not self.mask.all():
            return self
        scaled = right * np.linalg.norm(self.left, axis=1, keepdims=True)
        moments = scaled.T @ scaled
        scale = _inverse(np.sqrt(np.diag(moments)))
        values, vectors = linalg.eigh(moments * scale * scale[:, None])
        turn = (vectors * scale[:, None])[:, values > 1e-6]
        gain = np.linalg.norm(turn, axis=0)
        return replace(self, right=right @ turn, sums=self.sums @ turn, used=None, gain=gain)


class Sums:
    """Blocks of equations, each scaled so that the candidates' terms have unit length.

    Few equations are written out, in directions in which those terms are uncorrelated.
    """

    def __init__(self, blocks: Sequence[Block], tolerance: float, *, is_exact: bool) -> None:
        """`tolerance` is the error that a solver leaves in a sum, for each unit of weight."""
        size, count = len(blocks[0].left), sum(int(one.mask.sum()) for one in blocks)
        is_few = count <= min(MOST_EQUATIONS, MOST_CELLS / size, np.sqrt(MOST_WORK / size))
        self.blocks = blocks if is_few or not is_exact else [one.whitened() for one in blocks]
        self.squares = [one.squared() for one in self.blocks]
        lengths = np.sqrt(np.concatenate([one.times(np.ones(size)) for one in self.squares]))
        self.scale = np.where(lengths > 0, _inverse(lengths), 1)
        self.terms: np.ndarray | None = None
        self.turn: np.ndarray | None = None
        gains = np.concatenate([(one.gain * one.mask)[one.mask] for one in self.blocks])
        self.tolerance = tolerance * gains * self.scale
        self.rounding = np.full(len(lengths), ROUNDING * np.sqrt(size))
        if not is_few or not lengths.any():
            return
        # A solver's errors lie along the axes of the features as they were given.
        scale = self.scale if is_exact and not tolerance else np.ones(count)
        terms = np.hstack([one.written_out() for one in blocks]) * scale
        terms, values, vectors = linalg.svd(terms, full_matrices=False)
        kept = values > 1e-10 * values[0]
        self.terms, self.turn = terms[:, kept], vectors[kept] * scale / values[kept, None]
        self.tolerance = tolerance * np.linalg.norm(self.turn, axis=1)
        self.rounding = np.linalg.norm(self.turn * self.rounding * lengths, axis=1)

    def stored(self, weight: float) -> np.ndarray:
        """The sums, if the members weigh so much in all."""
        sums = np.concatenate([b.sums[b.mask] * (weight if b.averaged else 1) for b in self.blocks])
        return np.asarray(sums * self.scale if self.turn is None else self.turn @ sums)

    def times(self, members: np.ndarray) -> np.ndarray:
        if self.terms is not None:
            return np.asarray(members @ self.terms)
        return np.asarray(np.hstack([one.times(members) for one in self.blocks]) * self.scale)

    def spreads(self, members: np.ndarray) -> np.ndarray:
        """The squares of these candidates' terms, summed for each equation."""
        if self.terms is not None:
            return np.asarray(members @ self.terms**2)
        return np.asarray(np.hstack([one.times(members) for one in self.squares]) * self.scale**2)

    def back(self, weights: np.ndarray) -> np.ndarray:
        return self._back(self.blocks, weights * self.scale)

    @cached_property
    def reach(self) -> np.ndarray:
        """The squared length of each candidate's terms: how much the sums can say about it."""
        if self.terms is not None:
            return np.asarray(np.einsum("nk,nk->n", self.terms, self.terms))
        return self._back(self.squares, self.scale**2)

    def _back(self, blocks: Sequence[Block], weights: np.ndarray) -> np.ndarray:
        parts = np.split(weights, np.cumsum([one.mask.sum() for one in blocks])[:-1])
        return np.asarray(sum(one.back(part) for one, part in zip(blocks, parts, strict=True)))


def with_ones(matrix: Any) -> Any:
    ones = np.ones((matrix.shape[0], 1))
    return (
        sparse.hstack([matrix, ones], "csr")
        if sparse.issparse(matrix)
        else np.hstack([matrix, ones])
    )


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(1, values, np.zeros_like(values), where=values > 0))
