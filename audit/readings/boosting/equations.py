"""The sums in the leaves, as linear equations in who is a member."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from privaudit.audit.readings.boosting.terms import MOST_OUTPUTS, Replay, Terms
from privaudit.audit.readings.boosting.trees import Sum

ROUNDING = 3e-7  # of sums that were kept in single precision
# A cell is one candidate in one leaf, and takes up to 20 bytes. Small leaves tell most for their
# cells: the largest few in a hundred hold half of all cells.
MOST_CELLS, CHEAP_CELLS = 100_000_000, 200_000
WANTED = 0.96  # of the leaves
PLENTY_LEAVES, PLENTY_CELLS = 2, 200  # for each candidate. Both together can name everyone


@dataclass(frozen=True)
class Equations:
    """A row of each matrix for each leaf. The rows of one leaf are orthonormal, or zero.

    Each kind of sum is made orthogonal to the earlier kinds, so a fault in it does not spoil them.
    """

    matrices: list[sparse.csr_array]  # they share their indexes
    sums: np.ndarray  # by kind and leaf, as are the next three
    rounding: np.ndarray  # the variance of a sum
    sampling: np.ndarray  # its further variance, if every candidate were a member
    last: np.ndarray  # how the last kind, as it was stored, is made up of the rows
    coverage: float  # the share of all the leaves that are here

    @property
    def is_used(self) -> np.ndarray:
        return np.asarray(self.rounding > 0)

    def times(self, members: np.ndarray) -> np.ndarray:
        return np.array([matrix @ members for matrix in self.matrices])

    def overlaps(self, variances: np.ndarray) -> np.ndarray:
        """The covariance of each leaf's sums, if the memberships vary so."""
        kinds, leaves = self.sums.shape
        blocks, variances = np.empty((leaves, kinds, kinds)), variances.astype(np.float32)
        for one, other in combinations_with_replacement(range(kinds), 2):
            product = self._like(self.matrices[one].data * self.matrices[other].data)
            blocks[:, one, other] = blocks[:, other, one] = product @ variances
        return blocks

    def precision(self, inverses: np.ndarray) -> np.ndarray:
        """About how much the leaves say of each candidate, from the inverses of those blocks."""
        own = np.einsum("lkk->kl", inverses).astype(np.float32)
        pairs = zip(self.matrices, own, strict=True)
        return np.asarray(sum(self._like(matrix.data**2).T @ one for matrix, one in pairs))

    def _like(self, data: np.ndarray) -> sparse.csr_array:
        first = self.matrices[0]
        return sparse.csr_array((data, first.indices, first.indptr), first.shape)

    def last_alone(self) -> "Equations":
        """Only the last kind of sum."""
        sizes, data = np.diff(self.matrices[0].indptr), np.zeros_like(self.matrices[0].data)
        for matrix, part in zip(self.matrices, self.last, strict=True):
            data += matrix.data * np.repeat(part.astype(np.float32), sizes)
        sums = (self.sums * self.last).sum(axis=0, keepdims=True)
        rounding, sampling = (
            (one * self.last**2).sum(axis=0, keepdims=True)
            for one in (self.rounding, self.sampling)
        )
        return replace(
            self, matrices=[self._like(data)], sums=sums, rounding=rounding, sampling=sampling
        )


def equations_of(replay: Replay, weights: np.ndarray) -> Equations:
    chosen, cells, coverage = _chosen(replay)
    kinds = replay.kinds
    scales = {kind: replay.scale(kind, weights) for kind in kinds}
    data, indices = [np.zeros(cells, np.float32) for _ in kinds], np.empty(cells, np.int32)
    tables, sizes, done = [np.zeros((4, len(kinds), 0))], [np.zeros(1, int)], 0
    for terms in replay.terms():
        leaves, own = terms.tree.leaves, chosen[id(terms.tree)]
        if not terms.stored or not own.any():
            continue
        rows = np.flatnonzero(own.astype(bool).take(leaves))
        rows = rows[np.argsort(leaves[rows], kind="stable")]
        found, table = _orthonormal(terms, scales, rows, own)
        for place, row in found.items():
            data[place][done : done + len(rows)] = row
        indices[done : done + len(rows)] = rows
        done += len(rows)
        tables.append(table)
        sizes.append(own[own > 0])
    bounds = np.cumsum(np.concatenate(sizes), dtype=np.int32)
    shape = len(bounds) - 1, len(weights)
    matrices = [sparse.csr_array((one[:done], indices[:done], bounds), shape) for one in data]
    sums, rounding, sampling, last = np.concatenate(tables, axis=2)
    return Equations(matrices, sums, rounding, sampling, last, coverage)


def _chosen(replay: Replay) -> tuple[dict[int, np.ndarray], int, float]:
    """The sizes of each tree's leaves, with 0 for those left out; all cells; and the coverage."""
    trees, count = replay.ensemble.trees, len(replay.candidates)
    each = [np.bincount(tree.leaves, minlength=tree.values.shape[1]) for tree in trees]
    sizes, widths = np.concatenate(each), [len(one) for one in each]
    outputs = np.repeat([len(tree.values) for tree in trees], widths) * (sizes > 0)
    order = np.argsort(sizes, kind="stable")
    turns = np.minimum(outputs, MOST_OUTPUTS)[order]
    leaves, cells = np.cumsum(turns), np.cumsum(turns * sizes[order])
    is_plenty = (leaves > PLENTY_LEAVES * count) & (cells > PLENTY_CELLS * count)
    is_wanted = (leaves - turns < WANTED * leaves[-1]) & ~is_plenty
    is_kept = (is_wanted | (cells <= CHEAP_CELLS)) & (cells <= MOST_CELLS)
    sizes[order[~is_kept]] = 0
    chosen = dict(zip(map(id, trees), np.split(sizes, np.cumsum(widths)[:-1]), strict=True))
    return chosen, int(cells[is_kept].max(initial=0)), float(turns[is_kept].sum() / outputs.sum())


def _orthonormal(
    terms: Terms, scales: dict[Sum, np.ndarray], rows: np.ndarray, sizes: np.ndarray
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """One tree's rows by Gram and Schmidt, and its columns of the four tables of `Equations`."""
    kinds, kept, sizes = [*scales], np.flatnonzero(sizes), sizes[sizes > 0]
    starts, found = np.cumsum(sizes) - sizes, dict[int, np.ndarray]()
    table = np.zeros((4, len(kinds), len(kept)))
    sums, rounding, sampling, last = table
    for place, kind in enumerate(kinds):
        if kind not in terms.stored:
            continue
        weights, total = scales[kind][rows], terms.stored[kind][kept]
        row = terms.added[kind][rows] * weights
        whole = np.sqrt(
            np.add.reduceat((terms.before_cancelling(kind)[rows] * weights) ** 2, starts)
        )
        error, parts = ROUNDING**2 * sizes * whole**2, np.zeros_like(sums)
        if kind is Sum.BALANCE:
            error += np.broadcast_to(terms.slack, len(terms.stored[kind]))[kept] ** 2
        for earlier, other in found.items():
            parts[earlier] = part = np.add.reduceat(row * other, starts)
            row -= np.repeat(part, sizes) * other
            total, error = total - part * sums[earlier], error + part**2 * rounding[earlier]
        length = np.sqrt(np.add.reduceat(row**2, starts))
        is_known = np.isfinite(total) & (whole > 1e-12)
        is_new = is_known & (length > 1e-4 * whole)
        scale = np.divide(1, length, np.zeros(len(kept)), where=is_new)
        found[place] = row = row * np.repeat(scale, sizes)
        sums[place], rounding[place] = np.where(is_new, total, 0) * scale, error * scale**2
        if isinstance(terms.spread, float):
            sampling[place] = terms.spread * is_new
        else:
            sampling[place] = np.add.reduceat(row**2 * terms.spread[rows], starts)
        if kind is kinds[-1]:
            parts[place] = length * is_new
            length = np.linalg.norm(parts, axis=0)
            np.divide(parts, length, last, where=is_known & (length > 1e-4 * whole))
    return found, table
