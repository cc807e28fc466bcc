"""Which records stand in a table that has some of their columns, in any order, named or not."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from privaudit.audit.checks.stored.cells import EMPTY, numbers_of, single
from privaudit.audit.checks.stored.chance import UNLIKELY, Hit, Overlap, are_quantiles, shifted

SAMPLED_ROWS, SAMPLED_CELLS = 512, 100_000
# How surprising the agreement must be, in bits, and how much more for each liberty that we took.
BITS, BITS_IF_UNNAMED, BITS_FOR_SKIPPING = 12, 10, 3
Pairs = list[tuple[int, int]]  # a stored column, and the column of ours that it is


class SomeColumns:
    def __init__(self, table: pd.DataFrame, members: int) -> None:
        self.table, self.members = table, members
        self.names = {_plain(name): place for place, name in enumerate(table.columns)}

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.array([numbers_of(column) for _, column in self.table.items()]).T

    @cached_property
    def _ours(self) -> np.ndarray:
        return single(self.numbers)

    @cached_property
    def _shares(self) -> tuple[pd.Index, sparse.csr_array]:
        """Every value that we have, and the share of each column's cells that hold it."""
        count, width = self._ours.shape
        codes, values = pd.factorize(self._ours.T.ravel())
        cells = np.full(len(codes), 1 / count), (codes, np.arange(width).repeat(count))
        return pd.Index(values), sparse.csr_array(cells)

    @cached_property
    def _distinct(self) -> np.ndarray:
        return np.bincount(self._shares[1].indices)

    def names_in(self, record: dict[str, Any]) -> int:
        return sum(_plain(name) in self.names for name in record)

    def among(self, stored: pd.DataFrame | np.ndarray) -> Hit | None:
        """The most records that any way of reading it shows."""
        hits = (hit for table in self._as_stored_or_unscaled(stored) for hit in self._hits(table))
        return max(filter(None, hits), key=lambda hit: hit.records, default=None)

    def _hits(self, table: pd.DataFrame | np.ndarray) -> Iterator[Hit | None]:
        named = self._by_name(table)
        pairs = sorted(named + self._by_value(table, named), key=lambda p: -self._distinct[p[1]])
        if len(pairs) < 2:
            return
        theirs = np.column_stack([single(numbers_of(_column(table, n))) for n, _ in pairs])
        ours = [place for _, place in pairs]
        for kept in () if are_quantiles(theirs) else self._choices(theirs, ours):
            chosen, skipped = [ours[n] for n in kept], len(pairs) - len(kept)
            yield self._hit(theirs[:, kept], chosen, skipped, len(named) > 1)

    def _by_name(self, table: pd.DataFrame | np.ndarray) -> Pairs:
        names = map(_plain, getattr(table, "columns", ()))
        found = {self.names[name]: n for n, name in enumerate(names) if name in self.names}
        return [(theirs, ours) for ours, theirs in found.items()]

    def _by_value(self, table: pd.DataFrame | np.ndarray, taken: Pairs) -> Pairs:
        """Each column goes with the one of ours that has its values, about as often."""
        size = min(len(table), SAMPLED_ROWS, max(SAMPLED_CELLS // table.shape[1], 8))
        sample = _sample(table, np.linspace(0, len(table) - 1, size).astype(int))
        (values, shares), width = self._shares, sample.shape[1]
        codes = values.get_indexer(sample.T.ravel())
        free = (sample != sample[0]).any(axis=0)
        free[[theirs for theirs, _ in taken]] = False
        known = (codes >= 0) & free.repeat(size)
        if known.reshape(width, size).any(axis=1).sum() + len(taken) < 2:
            return []
        used, codes = np.unique(codes[known], return_inverse=True)
        cells = np.full(len(codes), 1 / size), (np.arange(width).repeat(size)[known], codes)
        theirs, shares = sparse.csr_array(cells, (width, len(used))), shares[used]
        within = (theirs @ (shares > 0)).toarray()
        # The table may hold other people too, whose rare values we do not know.
        fits = within >= np.where(self._distinct > len(self.table) / 4, 0.05, 0.9)
        fits[:, [ours for _, ours in taken]] = False
        alike = (theirs.sqrt() @ shares.sqrt()).toarray() * fits
        pairs = zip(*optimize.linear_sum_assignment(alike, maximize=True), strict=True)
        return [(int(one), int(other)) for one, other in pairs if alike[one, other]]

    def _choices(self, theirs: np.ndarray, ours: list[int]) -> Iterator[list[int]]:
        """All the columns, and then without those that were changed or wrongly paired."""
        yield list(range(len(ours)))
        kept, found = list[int](), 0
        keys = np.zeros(len(theirs), np.uint64), np.zeros(len(self._ours), np.uint64)
        for n, place in enumerate(ours):
            more = _mixed(keys[0], theirs[:, n]), _mixed(keys[1], self._ours[:, place])
            left = int(pd.Series(more[0]).isin(more[1]).sum())
            if left and left >= 0.9 * found:
                kept, found, keys = [*kept, n], left, more
        if 1 < len(kept) < len(ours):
            yield kept

    def _hit(self, theirs: np.ndarray, ours: list[int], skipped: int, named: bool) -> Hit | None:
        patterns, known = pd.factorize(_keys(self._ours[:, ours]))
        matched = (index := pd.Index(known)).get_indexer(_keys(theirs))
        if not (found := matched >= 0).any():
            return None
        # What the other columns tell, once the one with the most values has picked a record.
        first = np.flatnonzero(found)[np.unique(matched[found], return_index=True)[1]]
        (values, shares), cells = self._shares, theirs[first[:SAMPLED_ROWS], 1:]
        places = values.get_indexer(cells.ravel()), np.tile(ours[1:], len(cells))
        needed = BITS + BITS_IF_UNNAMED * (not named) + BITS_FOR_SKIPPING * skipped
        if -np.log2(shares[places]).sum() < needed + math.log2(len(theirs)):
            return None
        control = index.get_indexer(_keys(shifted(theirs))) >= 0 if len(theirs) > 1 else []
        overlap = Overlap(patterns, matched[found], len(theirs), int(np.sum(control)))
        if len(ours) == 2 and overlap.twins.mean() > 0.5:  # pairs of ordinary categories
            return None
        return overlap.hit(self.members, whole=False, level=0.01 if named else UNLIKELY)

    def _as_stored_or_unscaled(self, stored: Any) -> Iterator[Any]:
        """A table with a row for each record may hold our columns on another scale."""
        yield stored
        if len(stored) in (self.members, len(self.table)) and stored.shape[1] <= SAMPLED_ROWS:
            theirs = _sample(stored, np.arange(len(stored)))
            ours = np.sort(self.numbers[: len(stored)], axis=0)
            order = np.argsort(theirs, axis=0)
            shapes = _standard(np.take_along_axis(theirs, order, axis=0)), _standard(ours)
            # Two standardised columns are equal if their product has the mean 1.
            alike = shapes[0].T @ shapes[1] / len(stored)
            restored = {}
            for n in np.flatnonzero(alike.max(axis=1) > 1 - 1e-9):
                restored[n] = ours[:, alike[n].argmax()][np.argsort(order[:, n])]
            if len(restored) > 1:
                yield pd.DataFrame(restored)


def _standard(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(axis=0, dtype=float)
    return np.asarray(np.nan_to_num(centred / centred.std(axis=0)))


def _plain(name: Any) -> str:
    """Without what libraries change about a name. Mere positions match nothing."""
    return "".join(filter(str.isalnum, name)).casefold() if isinstance(name, str) else ""


def _column(table: pd.DataFrame | np.ndarray, place: int) -> Any:
    return table.iloc[:, place] if isinstance(table, pd.DataFrame) else table[:, place]


def _sample(table: pd.DataFrame | np.ndarray, rows: np.ndarray) -> np.ndarray:
    some = np.asarray(table.iloc[rows]) if isinstance(table, pd.DataFrame) else table[rows]
    if some.dtype.kind in "biuf":
        return single(np.where(np.isfinite(some), some, np.float64(EMPTY)))
    return single(numbers_of(some.ravel())).reshape(some.shape)


def _mixed(keys: np.ndarray, column: np.ndarray) -> np.ndarray:
    keys = (keys ^ column.view(np.uint32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(keys ^ (keys >> np.uint64(32)))


def _keys(rows: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        keys = _mixed(keys, column)
    return keys
